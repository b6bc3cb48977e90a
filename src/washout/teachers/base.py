"""What every teacher is asked, and how it answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from washout.records.traces import Call, Turn


@dataclass(frozen=True)
class Hindsight:
    """What the log says happened next. Only the recorded teacher reads it; a model is never shown it."""

    failed: Sequence[Call]
    """The calls that failed through a fault of their own."""
    worked_next: Sequence[Call]
    """The calls that worked in the turn after."""


@dataclass(frozen=True)
class Question:
    """What would you do next?"""

    context: Sequence[Turn]
    tools: Sequence[dict[str, Any]] = ()
    hindsight: Hindsight | None = None


@dataclass(frozen=True)
class Reply:
    turn: Turn | None
    why_not: str = ""
    """Where there is no turn: a short fixed phrase, which is counted."""


class Teacher(Protocol):
    name: str

    def answer(self, question: Question) -> Reply: ...
