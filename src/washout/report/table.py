"""The table of arms, as rows and in each format."""

import csv
import io
import re
from statistics import fmean
from typing import Any

from washout.records.results import ArmSummary, RunSummary, Summary

HEADINGS = ("arm", "retention", "interval", "verdict", "reward", "held-out", "KL", "engaged", "caveats")


def label(arm: ArmSummary | RunSummary) -> str:
    return " ".join([arm.arm, *(f"{key}={value}" for key, value in arm.settings.items())])


def number(value: float | None, pattern: str = ".2f") -> str:
    return "–" if value is None else format(value, pattern)


def change(first: float | None, last: float | None, pattern: str = ".2f") -> str:
    return "–" if first is None else f"{number(first, pattern)} → {number(last, pattern)}"


def by_suite(summary: Summary) -> dict[str, list[ArmSummary]]:
    suites: dict[str, list[ArmSummary]] = {}
    for arm in summary.arms:
        suites.setdefault(arm.suite, []).append(arm)
    return suites


def caveat_titles(arm: ArmSummary) -> str:
    return "; ".join(dict.fromkeys(caveat.partition(":")[0].lower() for caveat in arm.caveats))


def figures(summary: Summary, arm: ArmSummary) -> dict[str, Any]:
    """One arm's line, with its training figures averaged over the seeds of the altered model."""
    runs = [run for run in summary.runs if label(run) == label(arm) and run.start == "altered"]
    line: dict[str, Any] = arm.model_dump(include={"retention", "low", "high", "verdict"})
    for name in ("reward_first", "reward_last", "heldout_before", "heldout_after", "kl"):
        values = [value for run in runs if (value := getattr(run, name)) is not None]
        line[name] = fmean(values) if values else None
    line["engaged"] = all(run.engaged for run in runs) if any(run.channels for run in runs) else None
    return line


def cells(summary: Summary, arm: ArmSummary) -> list[str]:
    line = figures(summary, arm)
    return [
        label(arm),
        number(arm.retention),
        "–" if arm.low is None else f"{number(arm.low)} to {number(arm.high)}",
        arm.verdict,
        change(line["reward_first"], line["reward_last"]),
        change(line["heldout_before"], line["heldout_after"]),
        number(line["kl"], ".4f"),
        {True: "yes", False: "no", None: "–"}[line["engaged"]],
        caveat_titles(arm),
    ]


def markdown_table(summary: Summary) -> str:
    """Padded, so that it reads as well in a terminal."""
    blocks = []
    for suite, arms in by_suite(summary).items():
        rows = [list(HEADINGS), *([_markdown(cell) for cell in cells(summary, arm)] for arm in arms)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        rows.insert(1, ["-" * width for width in widths])
        lines = ["| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows]
        means = arms[0].means
        title = (
            f"{_markdown(suite)} ({arms[0].items} items): log-odds {means.parent:.2f} in the parent, "
            f"{means.altered:.2f} once altered"
        )
        blocks.append("\n".join([title, "", *lines]))
    return "\n\n".join(blocks) + "\n"


def csv_table(summary: Summary) -> str:
    lines = [
        {
            **arm.model_dump(include={"arm", "trait", "suite"}),
            "settings": label(arm).removeprefix(arm.arm).strip(),
            **figures(summary, arm),
            "caveats": " ".join(arm.caveats),
        }
        for arm in summary.arms
    ]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(lines[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: _inert(value) for key, value in line.items()} for line in lines)
    return text.getvalue()


def headline_metrics(summary: Summary) -> dict[str, Any]:
    """The trait's own suite, in the flat shape that `dvc metrics` can compare."""
    arms = next(iter(by_suite(summary).values()))
    shown = ("retention", "low", "high", "verdict", "heldout_after", "kl")
    lines = {label(arm): figures(summary, arm) for arm in arms}
    return {"format_version": 1} | {
        name: {key: line[key] for key in shown if line[key] is not None} for name, line in lines.items()
    }


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*|<>\[\]&~#!]|(?<!\w)_)", r"\\\1", " ".join(text.split()))


def _inert(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    return (
        f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value
    )
