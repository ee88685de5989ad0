"""Choosing among tens of thousands of logits per row, without sorting them.

The vocabulary is cut into blocks. One pass summarises each block, and only the blocks that matter are read again.
"""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from rlmt.models.softmax import relative_weights

# Larger blocks leave fewer summaries to rank, and more logits to read again.
_BLOCK = 64
# Logits made fp32 at a time. More take fewer calls, and no longer fit a CPU's cache.
_CHUNK_LOGITS = {"cpu": 1 << 18, "cuda": 1 << 27}


def _in_blocks(logits: Tensor) -> Tensor:
    if spare := -logits.shape[1] % _BLOCK:
        logits = functional.pad(logits, (0, spare), value=-torch.inf)
    return logits.view(len(logits), -1, _BLOCK)


def _tempered(logits: Tensor, temperature: float) -> Tensor:
    return logits.float() if temperature == 1 else logits.float() / temperature


def _chunks(blocks: Tensor) -> Iterator[Tensor]:
    rows = max(2, _CHUNK_LOGITS[blocks.device.type] // blocks[0].numel())
    # A CPU is several times as fast in fp32. A GPU converts as it reads, and a copy would triple what it moves.
    return (chunk if chunk.is_cuda else chunk.float() for chunk in blocks.split(rows))


def top_tokens(logits: Tensor, count: int, temperature: float, among_all: bool = True) -> tuple[Tensor, Tensor]:
    """Returns the log-probabilities and ids of each row's likeliest tokens, as [rows, count], best first.

    `logits` are [rows, vocabulary]. Unless `among_all`, the probabilities are normalised over these tokens alone.
    """
    blocks = _in_blocks(logits)
    peaks, totals = [], []
    for chunk in _chunks(blocks):
        peaks.append(chunk.amax(-1))
        if among_all:
            highest = peaks[-1].amax(-1, keepdim=True).float()
            totals.append(relative_weights(chunk.flatten(1), highest, temperature).sum(-1))
    # The best k tokens lie within the k blocks that have the highest peaks.
    best_blocks = torch.cat(peaks).topk(min(count, blocks.shape[1]), sorted=False).indices
    shortlist = blocks[torch.arange(len(blocks), device=logits.device)[:, None], best_blocks].flatten(1)
    values, places = _tempered(shortlist, temperature).topk(min(count, logits.shape[1]))
    tokens = best_blocks.gather(1, places // _BLOCK) * _BLOCK + places % _BLOCK
    if among_all:
        return values - values[:, :1] - torch.cat(totals).log()[:, None], tokens
    return values.log_softmax(-1), tokens


def draw_index(weights: Tensor, uniforms: Tensor) -> Tensor:
    """Draws [rows, 1] indices in proportion to [rows, choices] weights, from [rows] uniforms in [0, 1)."""
    cumulative = weights.double().cumsum(-1)
    return torch.searchsorted(cumulative, uniforms[:, None] * cumulative[:, -1:], right=True)


def draw_tokens(logits: Tensor, rows: Tensor, uniforms: Tensor, temperature: float) -> tuple[Tensor, Tensor]:
    """Draws a token for each of `rows`, and returns the log-probabilities and ids as [samples].

    `logits` are [rows, vocabulary], and `uniforms` are [samples, 2]: one picks a block, and one a token in it.
    """
    blocks = _in_blocks(logits)
    weights = (relative_weights(chunk, chunk.amax((1, 2), True).float(), temperature) for chunk in _chunks(blocks))
    masses = torch.cat([each.sum(-1) for each in weights])
    masses /= masses.sum(-1, keepdim=True)
    block = draw_index(masses[rows], uniforms[:, 0])[:, 0]
    within = _tempered(blocks[rows, block], temperature).log_softmax(-1)
    place = draw_index(within.exp(), uniforms[:, 1])
    return masses[rows, block].log() + within.gather(1, place)[:, 0], block * _BLOCK + place[:, 0]
