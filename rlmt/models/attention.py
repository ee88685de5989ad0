"""Attention over blocks of queries, shared by scoring and decoding."""

import torch
from torch import Tensor
from torch.nn import functional

# Finite, so that a padding query that sees no key gives no NaN.
HIDDEN = -1e30


def attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor, dropout: float = 0.0) -> Tensor:
    """[blocks, heads, queries or keys, head size] in and out. The query is already scaled."""
    if query.is_cuda:
        return functional.scaled_dot_product_attention(query, key, value, bias, dropout_p=dropout, scale=1.0)
    # On a CPU, plain batched products are 2 to 6 times faster than the fused kernel for blocks this small.
    weights = torch.matmul(query, key.mT).add_(bias).softmax(-1)
    return torch.matmul(functional.dropout(weights, dropout), value)


def round_up(count: int, multiple: int) -> int:
    """Few distinct shapes: the CPU's matrix library compiles a kernel for each."""
    return -(-count // multiple) * multiple
