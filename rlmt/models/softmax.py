"""The exponentials of a softmax over the vocabulary."""

import math

import torch
from torch import Tensor


def relative_weights(logits: Tensor, baseline: Tensor, temperature: float | Tensor) -> Tensor:
    """Computes exp((logits - baseline) / temperature). On a CPU, exp2 is several times as fast as exp or softmax."""
    scale = 1 / (temperature * math.log(2))
    if isinstance(scale, Tensor):
        return torch.addcmul(baseline * -scale, logits, scale).exp2_()
    return torch.add(baseline * -scale, logits, alpha=scale).exp2_()
