"""KL divergence: exact, and estimated from sampled tokens."""

from torch import Tensor


def kl_divergence(logp: Tensor, logq: Tensor) -> Tensor:
    """KL(p‖q) over the last axis, from log-probabilities."""
    return (logp.exp() * (logp - logq)).sum(-1)


def k3(logp: Tensor, reference_logp: Tensor) -> Tensor:
    """A non-negative, unbiased estimate of KL(p‖reference) from tokens sampled from p."""
    gap = reference_logp - logp
    return gap.expm1() - gap
