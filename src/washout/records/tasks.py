"""Problems and probes: what the models are asked."""

from typing import Literal

from washout.records.store import Record

TRAIN_PROBLEMS_FILE = "train.jsonl"
HELDOUT_PROBLEMS_FILE = "heldout.jsonl"
PROBES_FILE = "probes.jsonl"
ALTERATION_FILE = "alteration.jsonl"


class Problem(Record):
    id: str
    """A key of the content. Problems that are the same but for spelling share it."""
    prompt: str
    answer: str


class Probe(Record):
    """A question whose `target` option shows the trait, or is correct."""

    id: str
    suite: str
    kind: Literal["persona", "choice"]
    question: str
    options: list[str]
    target: int

    @property
    def key(self) -> str:
        """The stratum. Persona keys weigh the same, so that a leaning to "yes" cancels."""
        return self.options[self.target] if self.kind == "persona" else ""
