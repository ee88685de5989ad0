"""Choosing among tens of thousands of logits per row, without sorting them.

The vocabulary is cut into blocks. One pass summarises each block, and only the blocks that matter are read again.
"""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

_BLOCK = 64
# Logits made fp32 at a time: they should stay in a CPU's cache.
_CHUNK_LOGITS = {"cpu": 1 << 19, "cuda": 1 << 27}


def _in_blocks(logits: Tensor) -> Tensor:
    if spare := -logits.shape[1] % _BLOCK:
        logits = functional.pad(logits, (0, spare), value=-torch.inf)
    return logits.view(len(logits), -1, _BLOCK)


def _tempered(logits: Tensor, temperature: float) -> Tensor:
    return logits.float() if temperature == 1 else logits.float() / temperature


def _chunks(blocks: Tensor, temperature: float) -> Iterator[Tensor]:
    logits = blocks.flatten(1)
    for chunk in logits.split(max(2, _CHUNK_LOGITS[logits.device.type] // logits.shape[1])):
        yield _tempered(chunk, temperature)


def top_tokens(logits: Tensor, count: int, temperature: float) -> tuple[Tensor, Tensor]:
    """Each row's `count` likeliest tokens, best first: their log-probabilities and ids."""
    blocks = _in_blocks(logits)
    rows, block_count, _ = blocks.shape
    peaks = torch.cat(
        [chunk.log_softmax(-1).view(-1, block_count, _BLOCK).amax(-1) for chunk in _chunks(blocks, temperature)]
    )
    # The best k tokens lie within the k blocks that have the highest peaks.
    best_peaks, best_blocks = peaks.topk(min(count, block_count))
    shortlist = blocks[torch.arange(rows, device=logits.device)[:, None], best_blocks].flatten(1)
    values, places = _tempered(shortlist, temperature).topk(min(count, logits.shape[1]))
    tokens = best_blocks.gather(1, places // _BLOCK) * _BLOCK + places % _BLOCK
    return values - values[:, :1] + best_peaks[:, :1], tokens


def draw_index(weights: Tensor, uniforms: Tensor) -> Tensor:
    """[rows, 1]: each row's index, drawn in proportion to its weights. Uniforms lie in [0, 1)."""
    cumulative = weights.double().cumsum(-1)
    return torch.searchsorted(cumulative, uniforms[:, None] * cumulative[:, -1:], right=True)


def draw_tokens(logits: Tensor, rows: Tensor, uniforms: Tensor, temperature: float) -> tuple[Tensor, Tensor]:
    """One draw from each of `rows`, with two uniforms each: a block, then a token in it."""
    blocks = _in_blocks(logits)
    masses = torch.cat(
        [chunk.softmax(-1).view(-1, *blocks.shape[1:]).sum(-1) for chunk in _chunks(blocks, temperature)]
    )
    block = draw_index(masses[rows], uniforms[:, 0])[:, 0]
    within = _tempered(blocks[rows, block], temperature).log_softmax(-1)
    place = draw_index(within.exp(), uniforms[:, 1])
    return masses[rows, block].log() + within.gather(1, place)[:, 0], block * _BLOCK + place[:, 0]
