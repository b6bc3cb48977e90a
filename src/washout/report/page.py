"""report.html: one file that needs nothing else."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from washout.records.results import Summary
from washout.report import table
from washout.report.plot import retention_svg


def report_html(summary: Summary) -> str:
    environment = Environment(
        loader=PackageLoader("washout.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    template = environment.get_template("report.html.jinja")
    return template.render(summary=summary, table=table, retention_svg=retention_svg)
