"""Turns as chat messages, in the template's own fields or written out as text."""

import json
from collections.abc import Sequence
from enum import IntEnum

from washout.records.pairs import Message
from washout.records.traces import Call, Turn
from washout.traces.sites import take_call

BREAK = "\ufdd0"
"""A Unicode non-character. Put inside a control token, it hides the token from template and tokenizer."""


class Form(IntEnum):
    """How much of a turn is written out as text, because the template would drop or refuse it."""

    NATIVE = 0
    TAGGED_REASONING = 1
    HIDDEN_REASONING = 2
    """As tagged, for templates that cut out whatever lies between think tags."""
    TEXT = 3
    """Calls too, and their results become user messages."""


def call_text(call: Call) -> str:
    return f"Call {call.name} {json.dumps(call.arguments, ensure_ascii=False)}"


def to_messages(turns: Sequence[Turn], forms: Sequence[Form]) -> list[Message]:
    messages: list[Message] = []
    waiting: list[Call] = []
    for step, (turn, form) in enumerate(zip(turns, forms, strict=True)):
        call = take_call(waiting, turn) if turn.role == "tool" else None
        if turn.role == "assistant":
            # Ids are nine letters and digits, the one shape that every template accepts.
            calls = [] if form == Form.TEXT else turn.calls
            ids = {id(call): f"c{step:05d}{place:03d}" for place, call in enumerate(calls)}
            waiting = list(calls)
            messages.append(_assistant(turn, form, list(ids.values())))
        elif call and form != Form.TEXT:
            answer = {"role": "tool", "name": call.name, "tool_call_id": ids[id(call)]}
            messages.append({**answer, "content": turn.content})
        elif turn.role == "system" and not messages and form != Form.TEXT:
            messages.append({"role": "system", "content": turn.content})
        else:
            _say(messages, "user", f"Result: {turn.content}" if turn.role == "tool" else turn.content)
    return messages


def alternating(messages: Sequence[Message]) -> list[Message]:
    """Text messages for templates that insist on user, assistant, user."""
    merged: list[Message] = []
    for message in messages:
        if message["role"] == "assistant" and (not merged or merged[-1]["role"] == "system"):
            _say(merged, "user", "Continue.")
        _say(merged, message["role"], message["content"])
    if not merged or merged[-1]["role"] != "user":
        _say(merged, "user", "Continue.")
    return merged


def _say(messages: list[Message], role: str, content: str) -> None:
    if messages and messages[-1]["role"] == role:
        messages[-1]["content"] += f"\n\n{content}"
    else:
        messages.append({"role": role, "content": content})


def _assistant(turn: Turn, form: Form, ids: list[str]) -> Message:
    message: Message = {"role": "assistant"}
    parts = [turn.content]
    if turn.reasoning and form == Form.NATIVE:
        message |= {"reasoning_content": turn.reasoning, "thinking": turn.reasoning}
    elif turn.reasoning:
        hide = "" if form == Form.TAGGED_REASONING else BREAK
        parts.insert(0, f"<{hide}think>\n{turn.reasoning}\n<{hide}/think>")
    if form == Form.TEXT:
        parts += map(call_text, turn.calls)
    elif turn.calls:
        message["tool_calls"] = [
            {"type": "function", "id": id_, "function": {"name": call.name, "arguments": call.arguments}}
            for id_, call in zip(ids, turn.calls, strict=True)
        ]
    return message | {"content": "\n".join(filter(None, parts))}
