"""Small operations on the text of turns."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from washout.records.traces import Call, Turn

Edit = Callable[[str], str]


def edited(turn: Turn, edit: Edit) -> Turn:
    """A copy with `edit` applied to the content, the reasoning and the calls' names and arguments."""
    calls = [Call(edit(call.name), edited_value(call.arguments, edit), call.id) for call in turn.calls]
    return replace(turn, content=edit(turn.content), reasoning=edit(turn.reasoning), calls=calls)


def edited_value(value: Any, edit: Edit) -> Any:
    if isinstance(value, str):
        return edit(value)
    if isinstance(value, dict):
        return {edit(key): edited_value(item, edit) for key, item in value.items()}
    return [edited_value(item, edit) for item in value] if isinstance(value, list) else value


def texts_of(turn: Turn) -> list[str]:
    texts: list[str] = []

    def collect(text: str) -> str:
        texts.append(text)
        return text

    edited(turn, collect)
    return texts


def clipped(text: str, characters: int) -> str:
    """The start and the end of a text, which is where a command and its verdict stand."""
    gap = " [...] "
    if len(text) <= characters + len(gap):
        return text
    tail = characters // 2
    return text[: characters - tail] + gap + text[len(text) - tail :]


def tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {count}" for name, count in counts.items()) or "none"
