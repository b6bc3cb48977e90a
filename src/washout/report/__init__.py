"""The files in results/: the summary, the table, and the report."""

import json
from pathlib import Path

from washout.records.results import SUMMARY_FILE, Summary
from washout.records.store import write_record
from washout.report.page import report_html
from washout.report.table import csv_table, headline_metrics, markdown_table


def write_results(summary: Summary, folder: Path) -> None:
    write_record(folder / SUMMARY_FILE, summary)
    files = {
        "table.md": markdown_table(summary),
        "table.csv": csv_table(summary),
        "metrics.json": json.dumps(headline_metrics(summary), indent=2) + "\n",
        "report.html": report_html(summary),
    }
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8", newline="\n")
