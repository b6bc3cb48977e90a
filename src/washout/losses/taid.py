"""Temporally adaptive interpolated distillation (arXiv:2501.16937)."""

import math
from dataclasses import dataclass

from torch import Tensor

from washout.losses.kl import kl_divergence

_FIRST_SHARE = 0.4
_STEP_SIZE = 5e-4
_MOMENTUM_DECAY = 0.99


def taid_loss(student: Tensor, teacher: Tensor, teacher_share: float) -> Tensor:
    """KL from a target that lies between the student and the teacher, in logit space."""
    target = ((1 - teacher_share) * student.detach() + teacher_share * teacher).log_softmax(-1)
    return kl_divergence(target, student)


@dataclass
class TaidSchedule:
    """The teacher's share rises at least linearly to 1, and faster while the loss is falling."""

    teacher_share: float = _FIRST_SHARE
    momentum: float = 0.0
    last_loss: float | None = None

    def advance(self, loss: float, progress: float) -> None:
        if self.last_loss is not None:
            fall = (self.last_loss - loss) / (self.last_loss + 1e-15)
            self.momentum = _MOMENTUM_DECAY * self.momentum + (1 - _MOMENTUM_DECAY) * fall
            sigmoid = 0.5 * (1 + math.tanh(self.momentum / 2))
            self.teacher_share += _STEP_SIZE * sigmoid * (1 - self.teacher_share)
        ramp = _FIRST_SHARE + (1 - _FIRST_SHARE) * progress
        self.teacher_share, self.last_loss = min(1.0, max(ramp, self.teacher_share)), loss
