"""Grading the final answer of a maths solution, with math-verify."""

import functools
import re
import threading
from typing import Any

from math_verify import parse, verify

_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_OPERATION = re.compile(r"[\d)}]\s*([-+*×^]|\\times|\\cdot)\s*[\d({\\]")
_DIVISION = re.compile(r"[/÷]|\\div|\\[dt]?frac")


@functools.lru_cache(maxsize=65_536)
def grade(completion: str, answer: str) -> float:
    """1 if the completion's final answer equals `answer`, else 0."""
    limit = _time_limit()
    found = parse(completion, parsing_timeout=limit)
    if not found or _left_undone(str(found[-1]), answer):
        return 0.0
    return float(verify(parse_answer(answer), found, timeout_seconds=limit))


def _left_undone(final: str, answer: str) -> bool:
    """math-verify takes "3 + 4" for 7, so a model that only repeats the question would be rewarded."""
    result = final.rpartition("=")[2]
    undone = _OPERATION.search(result) or ("." not in answer and _DIVISION.search(result))
    return bool(_NUMBER.fullmatch(answer) and undone)


def parse_answer(answer: str) -> list[Any]:
    """Empty if the answer is not a number or an expression, so that nothing could ever match it."""
    parsed = parse(f"\\boxed{{{answer}}}", parsing_timeout=_time_limit(), fallback_mode="no_fallback")
    return list(parsed)


def _time_limit() -> int | None:
    # math-verify times out by signal, which only the main thread can do.
    return 5 if threading.current_thread() is threading.main_thread() else None
