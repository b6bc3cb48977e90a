"""Tokenised training examples: what collate and replay hand to train."""

from pydantic import Field

from washout.records.store import Record

SITES_FILE = "sites.jsonl"
PAIR_TOKENS_FILE = "pair_tokens.jsonl"


class AlignedSite(Record):
    """One turn in two contexts. The target token `student_ids[student_index[i]]` is also
    `teacher_ids[teacher_index[i]]`, where the teacher's context holds a hint."""

    student_ids: list[int]
    teacher_ids: list[int]
    student_index: list[int]
    teacher_index: list[int]
    trace: str = ""
    step: int = 0
    heldout: bool = False
    error_kind: str = ""
    hint_layer: str = ""
    recovered: bool | None = None
    """Whether the attempt after the failure worked. None where there was none, or it has no answer."""


class CollateReport(Record):
    sites: int = 0
    """Recovery sites before any filtering. Each is aligned or counted in `dropped`."""
    aligned: int = 0
    heldout: int = 0
    dropped: dict[str, int] = Field(default_factory=dict)
    hint_layers: dict[str, int] = Field(default_factory=dict)
    error_kinds: dict[str, int] = Field(default_factory=dict)
    changes: dict[str, int] = Field(default_factory=dict)
    """Aligned sites that had to be shortened or rewritten for the template, by what was done."""


class TokenPair(Record):
    """Two answers to one prompt."""

    prompt_ids: list[int]
    chosen_ids: list[int]
    rejected_ids: list[int]
    trace: str = ""
    step: int = 0
    heldout: bool = False
