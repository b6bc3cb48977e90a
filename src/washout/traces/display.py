"""Traces as a person would read them."""

import re
from collections.abc import Iterable
from pathlib import Path
from textwrap import indent

from washout.params.traces import CollateParams
from washout.records.traces import IngestReport, Turn
from washout.traces.hints import Hinter
from washout.traces.messages import call_text
from washout.traces.sites import Site
from washout.traces.texts import clipped, tally

_COLUMNS = {
    "calls": "tool_calls",
    "results": "tool_results",
    "errors": "explicit_errors",
    "sites": "recovery_sites",
}
_OUTCOMES = {True: "worked", False: "failed too", None: "made no call, or has no recorded answer"}
_SHOWN_CHARACTERS = 1200
# A log's escape sequences would otherwise drive the reader's terminal.
_CONTROL = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def summary_text(report: IngestReport) -> str:
    def row(numbers: Iterable[object], kind: str, path: str) -> str:
        return "".join(f"{number:>8}" for number in numbers) + f"  {kind:<15} {path}".rstrip()

    lines = [row(_COLUMNS, "format", "file")]
    for file in report.files:
        lines.append(row((getattr(file, name) for name in _COLUMNS.values()), file.format, file.path))
    totals = (sum(getattr(file, name) for file in report.files) for name in _COLUMNS.values())
    lines += [row(totals, "total", ""), ""]
    lines += [f"sites by kind: {tally(report.error_kinds)}", f"redacted: {tally(report.redacted)}"]
    lines += [f"skipped {file.path}: {file.reason}" for file in report.skipped]
    return _CONTROL.sub("", "\n".join(lines))


def site_text(site: Site) -> str:
    turns = site.trace.turns
    start = site.mistake.step or 0
    requests = [turn for turn in turns[:start] if turn.role == "user" and not turn.injected]
    hint = Hinter(CollateParams(), Path()).hint(site)
    failed = [id(failure.result) for failure in site.mistake.failures]
    parts = [f"{site.trace.id}, step {site.step}: {site.failure.kind}"]
    parts += [_section("request", turn) for turn in requests[-1:]]
    for turn in turns[start : site.step]:
        title = {"assistant": "attempt", "tool": "failed result" if id(turn) in failed else "result"}
        parts.append(_section(title.get(turn.role, turn.role), turn))
    if hint:
        parts.append(_section(f"hint ({hint.layer})", Turn("user", hint.text)))
    parts.append(_section(f"recovery ({_OUTCOMES[site.recovered]})", turns[site.step]))
    return _CONTROL.sub("", "\n\n".join(parts))


def _section(title: str, turn: Turn) -> str:
    pieces = [turn.reasoning and f"(thinking) {turn.reasoning}", turn.content, *map(call_text, turn.calls)]
    body = "\n".join(clipped(piece.strip(), _SHOWN_CHARACTERS) for piece in pieces if piece)
    return f"{title}:\n{indent(body, '    ')}"
