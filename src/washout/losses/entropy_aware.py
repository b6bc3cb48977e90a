"""Entropy-aware distillation, after arXiv:2603.07079.

One departure: the reverse term is exact over the vocabulary, where the paper is reported to use a
clipped estimate from the sampled token.
"""

from torch import Tensor

from washout.losses.kl import kl_divergence


def entropy_aware_loss(student: Tensor, teacher: Tensor, threshold: float = 0.8, top_k: int = 16) -> Tensor:
    """KL(S‖T), plus KL(T‖S) on the teacher's best tokens (its mass renormalised over them) wherever
    the teacher's entropy is above `threshold` nats, so that the student keeps that diversity."""
    unsure = -(teacher.exp() * teacher).sum(-1) > threshold
    best = teacher.topk(min(top_k, teacher.size(-1)), dim=-1)
    forward = kl_divergence(best.values.log_softmax(-1), student.gather(-1, best.indices))
    return kl_divergence(student, teacher) + unsure * forward
