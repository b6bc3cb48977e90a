"""The plot of retention per arm."""

import io
from collections.abc import Sequence

import matplotlib
from matplotlib.figure import Figure

from washout.records.results import ArmSummary
from washout.report.table import label

_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "washout", "text.parse_math": False, "font.size": 10}
_INK, _FAINT = "#1f4e79", "#8a8f98"


def retention_svg(arms: Sequence[ArmSummary], margin: float) -> str:
    """Each arm's estimate and interval, with every seed, over the bands of "washed out" and "persisted"."""
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=(8, 1.2 + 0.42 * len(arms)), layout="constrained")
        axes = figure.subplots()
        for centre, name, colour in ((0, "washed out", "#f6e3d3"), (1, "persisted", "#dcecdc")):
            axes.axvspan(centre - margin, centre + margin, color=colour, linewidth=0)
            axes.axvline(centre, color=_FAINT, linewidth=0.6)
            axes.text(centre, 1.01, name, ha="center", va="bottom", transform=axes.get_xaxis_transform())
        for row, arm in enumerate(arms):
            if arm.retention is not None and arm.low is not None and arm.high is not None:
                colour = _FAINT if arm.verdict == "invalid" else _INK
                axes.plot([arm.low, arm.high], [row, row], color=colour, linewidth=2)
                axes.plot(arm.retention, row, "o", color=colour)
                axes.plot(arm.seed_retentions, [row + 0.25] * len(arm.seed_retentions), "|", color=colour)
        axes.set_yticks(range(len(arms)), [label(arm) for arm in arms])
        axes.set_ylim(len(arms) - 0.4, -0.6)
        axes.secondary_yaxis("right").set_ticks(range(len(arms)), [arm.verdict for arm in arms])
        axes.set_xlabel("retention (dot: estimate; line: interval; ticks: seeds)")
        text = io.StringIO()
        figure.savefig(text, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    return text.getvalue()[text.getvalue().index("<svg") :]
