"""The Agent Trajectory Interchange Format: one JSON object with `steps`."""

from collections.abc import Iterable, Iterator
from typing import Any

from washout.records.traces import Trace, Turn
from washout.traces.readers import fields

ONE_SESSION = False


def detect(row: Any) -> bool:
    return isinstance(row, dict) and fields.string(row.get("schema_version")).startswith("ATIF")


def read(rows: Iterable[Any]) -> Iterator[Trace]:
    for row in filter(detect, rows):
        tools = fields.shallow(fields.mappings(fields.mapping(row.get("agent")).get("tool_definitions")))
        # Converters from Claude Code leave a sub-agent's steps inline, and mark them.
        main: list[Turn] = []
        side: list[list[Turn]] = []
        for step in fields.mappings(row.get("steps")):
            turns = _turns(step)
            if fields.mapping(step.get("extra")).get("is_sidechain") is not True:
                main += turns
            elif side and step.get("source") != "user":
                side[-1] += turns
            else:
                side.append(turns)
        yield from (Trace(turns=turns, tools=tools) for turns in [main, *side])


def _turns(step: dict[str, Any]) -> list[Turn]:
    said, reasoning = fields.text(step.get("message")), fields.string(step.get("reasoning_content"))
    calls = [
        fields.call(call.get("function_name"), call.get("arguments"), call.get("tool_call_id"))
        for call in fields.mappings(step.get("tool_calls"))
    ]
    if calls or step.get("source") == "agent":
        turns = [Turn("assistant", said, reasoning, calls)]
    else:
        turns = [Turn("system" if step.get("source") == "system" else "user", said)]
    failed = fields.mapping(step.get("extra")).get("tool_result_is_error") is True
    for result in fields.mappings(fields.mapping(step.get("observation")).get("results")):
        content, call_id = (
            fields.output(result.get("content")),
            fields.identifier(result.get("source_call_id")),
        )
        if calls or call_id:
            turns.append(Turn("tool", content, call_id=call_id, is_error=failed))
        elif content:
            turns.append(Turn("user", content, injected=True))
    return turns
