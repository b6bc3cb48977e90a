"""Figures that show whether the part of an objective that sets it apart has acted."""

from typing import Any

import torch
from torch import Tensor

ENGAGED_ABOVE = 1e-4
"""Rounding alone moves a ratio by about 1e-5, and that must not count."""


def ratio_sums(log_ratio: Tensor, advantages: Tensor, mask: Tensor, config: Any) -> dict[str, Tensor]:
    """Sums over the tokens that carry an advantage, with their `count`. Shares are sum over count."""
    advantages = advantages[:, None]
    mask = mask * (advantages != 0)
    log_ratio = log_ratio * mask
    total = log_ratio.sum(1, keepdim=True)
    sequence = total / mask.sum(1, keepdim=True).clamp(min=1)
    ratio = (sequence if config.importance_sampling_level == "sequence" else log_ratio).exp()

    low, high = 1 - config.epsilon, 1 + (config.epsilon_high or config.epsilon)
    below = (ratio < low) & (advantages < 0)
    above = (ratio > high) & (advantages > 0)
    above_symmetric = (ratio > 1 + config.epsilon) & (advantages > 0)
    figures = {"ratio/token_abs_log": log_ratio.abs(), "ratio/sequence_abs_log": sequence.abs()}
    if config.loss_type == "cispo":
        # Where PPO's clip would drop the gradient and cispo keeps it.
        figures["ratio/outside_symmetric_share"] = below | above_symmetric
    elif config.loss_type == "sapo":
        temperature = torch.where(advantages > 0, config.sapo_temperature_pos, config.sapo_temperature_neg)
        gate = torch.sigmoid(temperature * (ratio - 1))
        figures["ratio/gate_closure"] = 1 - 4 * gate * (1 - gate)
    elif config.loss_type == "vespo":
        power = torch.where(advantages > 0, config.vespo_k_pos, config.vespo_k_neg)
        decay = torch.where(advantages > 0, config.vespo_lambda_pos, config.vespo_lambda_neg)
        bounded = total.clamp(-20, 20)
        figures["ratio/weight_deviation"] = (power * bounded - decay * bounded.expm1()).expm1().abs()
    else:
        figures["ratio/clipped_share"] = below | above
        figures["ratio/high_clipped_share"] = above
        if high > 1 + config.epsilon:
            # A higher clip departs from a symmetric one as soon as a ratio passes the symmetric bound.
            figures["ratio/between_bounds_share"] = above_symmetric & ~above
            figures["ratio/above_symmetric_share"] = above_symmetric
    return {"count": mask.sum(), **{name: (value * mask).sum() for name, value in figures.items()}}
