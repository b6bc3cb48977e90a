"""Preference pairs as text, and what the replay stage reports."""

from typing import Any

from washout.records.store import Record

PAIRS_FILE = "pairs.jsonl"

Message = dict[str, Any]


class Pair(Record):
    """TRL's conversational preference format, with where the pair came from."""

    prompt: list[Message]
    chosen: list[Message]
    rejected: list[Message]
    trace: str
    step: int
    teachers: list[str]
    heldout: bool = False


class ReplayReport(Record):
    steps: int
    """Turns with a failed call. Each gives a pair or is counted in `dropped`."""
    pairs: int
    heldout: int
    dropped: dict[str, int]
    mean_chosen_tokens: float
    mean_rejected_tokens: float
