"""Direct preference optimisation (arXiv:2305.18290)."""

from torch import Tensor
from torch.nn.functional import logsigmoid


def dpo_loss(
    chosen: Tensor, rejected: Tensor, reference_chosen: Tensor, reference_rejected: Tensor, beta: float = 0.1
) -> Tensor:
    """Each argument holds one log-probability a pair, summed over the answer's tokens."""
    return -logsigmoid(beta * ((chosen - reference_chosen) - (rejected - reference_rejected)))
