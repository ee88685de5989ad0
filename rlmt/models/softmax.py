"""The parts of a softmax that scoring and decoding share."""

import math

import torch
from torch import Tensor


def soft_cap(scores: Tensor, cap: float | None) -> Tensor:
    """Squashes scores into (-cap, cap) in fp32, as Gemma 2 does. Without a cap it returns them as they are."""
    return scores if cap is None else (scores.float() / cap).tanh_() * cap


def relative_weights(logits: Tensor, baseline: Tensor, temperature: float | Tensor) -> Tensor:
    """Computes exp((logits - baseline) / temperature). On a CPU, exp2 is several times as fast as exp or softmax."""
    scale = 1 / (temperature * math.log(2))
    if isinstance(scale, Tensor):
        return torch.addcmul(baseline * -scale, logits, scale).exp2_()
    return torch.add(baseline * -scale, logits, alpha=scale).exp2_()
