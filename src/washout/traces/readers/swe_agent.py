"""SWE-agent's .traj files: one JSON object with a `trajectory` of thought, action and observation."""

from collections.abc import Iterable, Iterator
from itertools import takewhile
from typing import Any

from washout.records.traces import Call, Trace, Turn
from washout.traces.readers import fields

ONE_SESSION = False


def detect(row: Any) -> bool:
    steps = row.get("trajectory") if isinstance(row, dict) else None
    # Datasets also use the name for plain chat messages and for OpenHands events.
    return isinstance(steps, list) and all(map(_is_step, fields.mappings(steps[:1])))


def read(rows: Iterable[Any]) -> Iterator[Trace]:
    for row in filter(detect, rows):
        steps = fields.mappings(row["trajectory"])
        first = steps[0] if steps else {}
        turns = _opening(row.get("history") or first.get("query") or first.get("messages"))
        for step in steps:
            turns += _turns(step)
        yield Trace(turns=turns)


def _is_step(step: dict[str, Any]) -> bool:
    return "role" not in step and "args" not in step and any(key in step for key in ("action", "observation"))


def _opening(history: Any) -> list[Turn]:
    """The system prompt and the task. The rest of `history` can disagree with the steps."""
    messages = (message for message in fields.mappings(history) if not message.get("is_demo"))
    return [
        Turn("system" if message["role"] == "system" else "user", fields.text(message.get("content")))
        for message in takewhile(lambda message: message.get("role") in ("system", "user"), messages)
    ]


def _turns(step: dict[str, Any]) -> list[Turn]:
    command, observation = fields.string(step.get("action")).strip(), fields.output(step.get("observation"))
    thought = fields.string(step.get("thought")).strip()
    blocks = fields.mappings(step.get("thinking_blocks"))
    reasoning = fields.string(step.get("reasoning_content")) or fields.thinking(blocks)
    if not command:
        complaint = [Turn("user", observation, injected=True)] if observation else []
        return [Turn("assistant", thought or fields.string(step.get("response")), reasoning), *complaint]
    answer = [] if step.get("observation") is None else [Turn("tool", observation)]
    return [Turn("assistant", thought, reasoning, [Call("bash", {"command": command})]), *answer]
