"""Runs a frozen encoder quickly."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from rlmt.common.hardware import default_device, uses_onednn

# A larger batch keeps a GPU busier and takes more memory. A CPU is fastest with one that fits its cache.
_BATCH_TOKENS = {"cpu": 1024, "cuda": 8192}


def _onednn_linear(layer: nn.Linear, inputs: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs.to(layer.weight.dtype), layer.weight, layer.bias, "none", [], "")


def prepare_for_inference(model: nn.Module) -> torch.device:
    """Moves the model to the best device, which it returns, and freezes it."""
    device = default_device()
    model.eval().requires_grad_(False).to(device)
    for layer in model.modules():
        if isinstance(layer, nn.Linear) and uses_onednn(layer.weight.dtype, device):
            layer.forward = partial(_onednn_linear, layer)  # type: ignore[method-assign]
    return device


@torch.inference_mode()
def map_by_length(compute: Callable[[list[int]], Tensor], lengths: Sequence[int], device: torch.device) -> Tensor:
    """Calls `compute` with batches of indices whose lengths are alike, and gives its rows in the original order."""
    order = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    results, start = [], 0
    while start < len(order):
        width = lengths[order[start]]
        batch = order[start : start + max(_BATCH_TOKENS[device.type] // width, 1)]
        if device.type == "cpu":
            # A CPU pays in full for padding, and gains little from large batches.
            batch = [index for rank, index in enumerate(batch) if rank < 4 or lengths[index] >= 0.85 * width]
        results.append(compute(batch))
        start += len(batch)
    return torch.cat(results)[torch.tensor(order).argsort()]
