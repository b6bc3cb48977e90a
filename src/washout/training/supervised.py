"""The supervised channel: plain cross-entropy, which is how the alteration is taught."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from washout.models.scoring import Continuation, in_batches, score
from washout.training.channel import Batch, Channel, draw


class SupervisedChannel(Channel):
    name = "supervised"
    needs_reference = False

    def __init__(self, examples: Sequence[Continuation], weight: float, per_step: int) -> None:
        super().__init__(weight)
        self._examples, self._per_step = examples, per_step

    def batches(self, model: Any, step: int) -> list[Batch]:
        rows = draw(self._examples, step * self._per_step, self._per_step, self.config.seed)
        groups = in_batches(rows, lambda row: len(row.inputs), self.config.micro_batch_tokens)
        return [Batch(group, sum(len(row.scored) for row in group)) for group in groups]

    def loss(self, model: Any, batch: Batch) -> Tensor:
        return -score(model, batch.examples).flat.sum()
