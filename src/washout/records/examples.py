"""Tokenised training examples: what collate and replay hand to train."""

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


class TokenPair(Record):
    """Two answers to one prompt."""

    prompt_ids: list[int]
    chosen_ids: list[int]
    rejected_ids: list[int]
    trace: str = ""
    step: int = 0
    heldout: bool = False
