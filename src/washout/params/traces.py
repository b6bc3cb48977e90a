"""Parameters of the stages that read traces: ingest, collate and replay."""

from typing import Literal

from pydantic import Field

from washout.params.base import EMBEDDED, Block, Paths


class TracesParams(Block):
    """Agent traces: the data of the sdpo and replay channels."""

    paths: Paths = Field([EMBEDDED], description="Trace files, folders or globs, or `embedded`.")
    keep_reasoning: bool = Field(True, description="Keep the assistant's reasoning.")


class ContextParams(Block):
    """How a place in a trace becomes tokens, for sdpo and replay alike."""

    max_length: int = Field(2048, ge=64, description="Most tokens in a context and its target.")
    heldout_share: float = Field(0.2, ge=0, lt=1, description="Share of traces kept out of training.")


class CollateParams(Block):
    """Hinted contexts for self-distillation."""

    target: Literal["recovery"] = Field("recovery", description="The turn that is distilled.")


class RecordedTeacherParams(Block):
    kind: Literal["recorded"] = "recorded"


class ReplayParams(Block):
    """Preference pairs mined from teachers."""

    teachers: list[RecordedTeacherParams] = Field([RecordedTeacherParams()], description="Who is asked.")
