"""Computes attention over blocks of queries."""

import torch
from torch import Tensor
from torch.nn import functional

from rlmt.models.dropout import dropout
from rlmt.models.softmax import soft_cap

# Finite, so that a padding query that sees no key gives no NaN.
HIDDEN = -1e30


def attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor, dropped: float, cap: float | None = None) -> Tensor:
    """Attends with a query that is already scaled. Tensors are [blocks, heads, queries or keys, head size]."""
    # The fused kernel cannot cap its scores.
    if query.is_cuda and cap is None:
        return functional.scaled_dot_product_attention(query, key, value, bias, dropout_p=dropped, scale=1.0)
    # On a CPU, plain batched products are 2 to 6 times faster than the fused kernel for blocks this small.
    weights = soft_cap(torch.matmul(query, key.mT), cap).add_(bias).softmax(-1).to(value.dtype)
    return torch.matmul(dropout(weights, dropped), value)


def round_up(count: int, multiple: int) -> int:
    """Rounds a size up so that few shapes occur, since the CPU's matrix library compiles a kernel for each."""
    return -(-count // multiple) * multiple
