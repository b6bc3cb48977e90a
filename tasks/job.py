"""What the runner hands to a stage."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from washout.models.source import ModelSource

if TYPE_CHECKING:
    from washout.params.runs import Run
    from washout.records.results import Summary

LogStep = Callable[[int, Mapping[str, float]], None]


class Tracker(Protocol):
    """Where a study's runs are shown. Nothing is ever read back from it."""

    def training(self, run: "Run") -> AbstractContextManager[LogStep]: ...

    def publish(self, summary: "Summary", results: Path) -> None: ...


@dataclass(frozen=True)
class Job:
    """A stage is `run(job, **settings)`. It sees only what the stage table declares for it, and the
    cache key covers exactly that."""

    root: Path
    """The study folder, where relative paths start."""
    out: Path
    """An empty folder to write into. It becomes the stage's output if `run` returns."""
    inputs: Mapping[str, Path]
    """Outputs of earlier stages, by role."""
    models: Mapping[str, ModelSource]
    """The `parent` and the user's `altered` model, where the stage declares them."""
    tracker: Tracker
