"""Applies dropout. On a CPU, torch's own takes a fifth of a training step to draw its random numbers."""

import torch
from torch import Tensor


def dropout(values: Tensor, share: float) -> Tensor:
    if not share:
        return values
    if values.is_cuda:
        return torch.nn.functional.dropout(values, share)
    # Four draws from each random 64-bit number.
    draws = torch.empty(-(-values.numel() // 4), dtype=torch.int64).random_(-(1 << 63), None).view(torch.int16)
    last_dropped = min(int(share * (1 << 16)), (1 << 16) - 2) - (1 << 15)
    kept = draws[: values.numel()].clamp_(last_dropped, last_dropped + 1).sub_(last_dropped)
    return values * kept.view(values.shape).to(values.dtype).div_(1 - share)
