"""Lays out many sentences or trees for one pass, with no padding between them.

Queries are cut into tiles. A tile attends only to the keys that its own queries can see, so the cost is linear in the
number of tokens, however large a group is.
"""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rlmt.models.attention import HIDDEN, attend, round_up
from rlmt.models.family import Family, KeysAndValues
from rlmt.models.tree import Forest, Indices

# Larger tiles multiply more efficiently, and compute more scores that are then masked.
TILE = 64
# A larger multiple gives fewer kernel shapes, and more padding.
_KEY_MULTIPLE = 16


def _tiled(column: Indices) -> Indices:
    """Reshapes [tokens] to [tiles, TILE]. The last token repeats to fill the last tile; nothing reads those copies."""
    return np.pad(column, (0, -len(column) % TILE), mode="edge").reshape(-1, TILE)


class _Tiles:
    def __init__(
        self, family: Family, heads: int, keys: Indices, visible: NDArray[np.bool_], dtype: torch.dtype
    ) -> None:
        """Takes the keys of each tile, [tiles, keys], and which of them each query sees, [tiles, TILE, keys]."""
        self._family, self._heads, self._keys = family, heads, keys
        self._device = family.model.device
        self._flat_keys = torch.as_tensor(keys.ravel(), device=self._device)
        self._bias = torch.where(torch.as_tensor(visible, device=self._device), 0.0, HIDDEN).to(dtype)[:, None]
        self._windowed: dict[int | None, Tensor] = {}

    def add_position_bias(self, positions: Indices, decoder: bool) -> None:
        reach = int(positions.max())
        table = self._family.position_bias(torch.arange(-reach, reach + 1, device=self._device), decoder)
        if table is not None:
            offsets = positions[self._keys][:, None, :] - _tiled(positions)[:, :, None]
            bias = table.T.index_select(1, torch.as_tensor(offsets.ravel() + reach, device=self._device))
            self._bias = self._bias + bias.view(-1, *offsets.shape).transpose(0, 1).to(self._bias.dtype).contiguous()

    def add_windows(self, positions: Indices) -> None:
        """Makes a bias for each of the family's sliding windows that some query reaches beyond."""
        for window in set(self._family.windows.values()):
            if window <= positions.max():
                too_old = _tiled(positions)[:, :, None] - positions[self._keys][:, None, :] >= window
                hidden = torch.as_tensor(too_old, device=self._device)[:, None]
                self._windowed[window] = self._bias.masked_fill(hidden, HIDDEN)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, window: int | None = None) -> Tensor:
        family, tiles, heads = self._family, len(self._keys), self._heads
        blocks = query, key.index_select(0, self._flat_keys), value.index_select(0, self._flat_keys)
        query, key, value = (
            block.to(self._bias.dtype).view(tiles, -1, heads, block.shape[-1] // heads).transpose(1, 2).contiguous()
            for block in blocks
        )
        mixed = attend(query, key, value, self._windowed.get(window, self._bias), family.dropout, family.attention_cap)
        return mixed.transpose(1, 2).reshape(tiles * TILE, -1)


class PackedSources:
    """Encodes sentences end to end, each token seeing its whole sentence."""

    def __init__(self, family: Family, sources: Sequence[Sequence[int]], dtype: torch.dtype) -> None:
        self._family, self._dtype = family, dtype
        self.lengths = np.array([len(source) for source in sources])
        self.starts = self.lengths.cumsum() - self.lengths
        owners = np.repeat(np.arange(len(sources)), self.lengths)
        positions = np.arange(len(owners)) - self.starts[owners]
        self.tokens = _on_device(np.fromiter(chain.from_iterable(sources), np.int64), family)
        self.positions = _on_device(positions, family)
        self._tiles = self.seen_by(owners, family.encoder_heads)
        self._tiles.add_position_bias(positions, decoder=False)
        self.memory = family.encode(self)

    def seen_by(self, owners: Indices, heads: int) -> _Tiles:
        """Returns the tiles for queries that each see the sentence of their owner."""
        first, stop = _tiled(self.starts[owners]), _tiled((self.starts + self.lengths)[owners])
        keys = first[:, :1] + np.arange(round_up(int((stop[:, -1] - first[:, 0]).max()), _KEY_MULTIPLE))
        visible = (first[:, :, None] <= keys[:, None, :]) & (keys[:, None, :] < stop[:, :, None])
        return _Tiles(self._family, heads, keys.clip(max=self.lengths.sum() - 1), visible, self._dtype)

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return self._tiles.attend(query, key, value)


class PackedForest:
    """Lays out the nodes of a forest, each seeing its ancestors and its group's source."""

    def __init__(self, family: Family, forest: Forest, sources: PackedSources | None, dtype: torch.dtype) -> None:
        self.tokens, self.positions = _on_device(forest.tokens, family), _on_device(forest.depths, family)
        self.dtype, self._windows = dtype, family.windows
        self.recorded: KeysAndValues | None = None
        """Set it to a list, to keep each layer's keys and values."""
        if sources:
            self._memory, self._source_tiles = sources.memory, sources.seen_by(forest.groups, family.heads)

        # In depth-first order, whatever a tile sees outside itself is an ancestor of its first node.
        queries = _tiled(np.arange(len(forest.tokens)))
        firsts = queries[:, 0]
        keys = np.full((len(queries), TILE + round_up(int(forest.depths[firsts].max()), _KEY_MULTIPLE)), -1)
        for row, first in zip(keys, firsts, strict=True):
            seen = np.flatnonzero(forest.subtree_end[: first + TILE] > first)
            row[: len(seen)] = seen
        real, keys = keys >= 0, keys.clip(min=0)
        ends = np.where(real, forest.subtree_end[keys], 0)
        visible = (keys[:, None, :] <= queries[:, :, None]) & (queries[:, :, None] < ends[:, None, :])
        self._tiles = _Tiles(family, family.heads, keys, visible, dtype)
        self._tiles.add_position_bias(forest.depths, decoder=True)
        self._tiles.add_windows(forest.depths)

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        if self.recorded is not None:
            self.recorded.append((key, value))
        return self._tiles.attend(query, key, value, self._windows.get(layer))

    def attend_source(self, layer: int, query: Tensor) -> Tensor:
        return self._source_tiles.attend(query, *self._memory[layer])


def _on_device(column: Indices, family: Family) -> Tensor:
    return torch.as_tensor(_tiled(column).ravel(), device=family.model.device)
