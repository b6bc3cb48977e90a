"""The generalised Jensen-Shannon divergence of SDPO (arXiv:2601.20802)."""

import math

import torch
from torch import Tensor

from washout.losses.kl import kl_divergence


def generalized_jsd(student: Tensor, teacher: Tensor, alpha: float = 0.5, top_k: int | None = None) -> Tensor:
    """alpha·KL(T‖M) + (1 − alpha)·KL(S‖M) with M = (1 − alpha)·S + alpha·T, from log-probabilities.

    The ends are special cases and not limits: alpha 0 is KL(T‖S), and alpha 1 is KL(S‖T). With
    `top_k`, both sides keep the student's k best tokens and one bucket for the rest.
    """
    if top_k is not None and top_k < student.size(-1):
        best = student.topk(top_k, dim=-1).indices
        student, teacher = _with_tail(student.gather(-1, best)), _with_tail(teacher.gather(-1, best))
    if alpha == 0:
        return kl_divergence(teacher, student)
    if alpha == 1:
        return kl_divergence(student, teacher)
    mixture = torch.logaddexp(student + math.log1p(-alpha), teacher + math.log(alpha))
    return alpha * kl_divergence(teacher, mixture) + (1 - alpha) * kl_divergence(student, mixture)


def _with_tail(logps: Tensor) -> Tensor:
    # Rounding can leave the kept tokens with all the mass, and the tail with the log of zero.
    kept = logps.logsumexp(-1, keepdim=True).clamp(max=-1e-7)
    return torch.cat([logps, (-kept.expm1()).log()], dim=-1)
