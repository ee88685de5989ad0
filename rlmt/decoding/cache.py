"""The keys and values of a cohort's prefix trees.

A few related rows share a pool of nodes, which each reads through a mask, so a fork copies nothing. When a pool fills
up or gets crowded, the rows are dealt into fresh pools, and take along only the nodes that they still see.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rlmt.decoding.prefixes import Prefixes
from rlmt.models.attention import HIDDEN, attend, round_up
from rlmt.models.family import KeysAndValues
from rlmt.models.frozen import FrozenModel
from rlmt.models.packed import PackedForest, PackedSources
from rlmt.models.tree import Indices, build_forest

# Every row pays for its whole pool, and every pool for a matrix product per head.
_ROWS_PER_POOL = 4
_STEPS_OF_ROOM = 8


def _tensor(array: np.ndarray, model: FrozenModel) -> Tensor:
    return torch.as_tensor(np.ascontiguousarray(array), device=model.device)


def _as_bias(visible: np.ndarray, model: FrozenModel) -> Tensor:
    return _tensor(~visible, model).to(model.dtype).mul_(HIDDEN)


def _places(blocks: Indices) -> Indices:
    """Each row's place among those of its block. `blocks` is sorted."""
    return np.arange(len(blocks)) - blocks.searchsorted(blocks)


class _Lanes:
    """Lays rows out by the block of keys that they read: [blocks, heads, lanes, head size]."""

    def __init__(self, blocks: Indices, block_count: int, model: FrozenModel) -> None:
        self._model, self._blocks, self._heads = model, blocks, np.arange(model.family.heads)
        self.places = _places(blocks)
        widest = int(self.places.max()) + 1
        # A lane without a row computes with row 0, and nothing reads its result.
        self.rows = np.zeros((block_count, widest if widest <= 4 else round_up(widest, 4)), dtype=np.int64)
        self.rows[blocks, self.places] = np.arange(len(blocks))
        self._gather = _tensor(self.rows[:, None, :] * len(self._heads) + self._heads[:, None], model).view(-1)
        self._scatter = self.cells(self.places, self.rows.shape[1])

    def cells(self, places: Indices, width: int) -> Tensor:
        """Where each (row, head) lies in a [blocks, heads, width] array."""
        cells = (self._blocks[:, None] * len(self._heads) + self._heads) * width + places[:, None]
        return _tensor(cells, self._model).view(-1)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor) -> Tensor:
        size = key.shape[-1]
        lanes = query.reshape(-1, size).index_select(0, self._gather).view(*key.shape[:2], -1, size)
        return attend(lanes, key, value, bias).reshape(-1, size).index_select(0, self._scatter).view(len(query), -1)


class TreeCache:
    """Pools are [pools, heads, nodes, head size], and the sources' memory is [requests, heads, tokens, head size]."""

    def __init__(self, model: FrozenModel, sources: Sequence[Sequence[int]], max_length: int) -> None:
        family = model.family
        self._model, self._heads = model, family.heads
        self._requests = self._pool_of_row = np.arange(len(sources))
        packed = PackedSources(family, sources, model.dtype) if family.has_encoder else None
        self._memory: KeysAndValues = []
        if packed:
            self._memory, visible = self._by_request(packed.memory, packed.lengths)
            self._source_bias = _as_bias(visible, model)[:, None, None, :]

        # A prefix's last token is the first step's input. Those before it take one packed pass.
        prefixes = [family.prefix(source) for source in sources]
        self.first_tokens = np.array([prefix[-1] for prefix in prefixes])
        self.first_positions = np.array([len(prefix) - 1 for prefix in prefixes])
        if self.first_positions.any():
            layout = PackedForest(family, build_forest([[prefix[:-1]] for prefix in prefixes]), packed, model.dtype)
            layout.recorded = []
            family.decode(layout)
            self._pools, self._visible = self._by_request(layout.recorded, self.first_positions)
        else:
            self._pools = [(key[:, :, :1], value[:, :, :1]) for key, value in self._memory]
            self._visible = np.zeros((len(sources), 1), dtype=bool)
        # By how many steps each node's position follows that of its request's first input.
        self._steps = (np.arange(self._visible.shape[1]) - self.first_positions[:, None]) * self._visible
        self._filled = np.full(len(sources), self._visible.shape[1])
        reach = max_length + int(self.first_positions.max())
        distances = family.position_bias(-torch.arange(reach, device=model.device), decoder=True)
        self._distance_bias = None if distances is None else distances.to(model.dtype)

    def begin_step(self, prefixes: Prefixes) -> None:
        """Gives each row a node for its newest token."""
        self._visible, self._pool_of_row = self._visible[prefixes.parents], self._pool_of_row[prefixes.parents]
        counts = np.bincount(self._pool_of_row, minlength=len(self._filled))
        is_full = (self._filled + counts).max() > self._steps.shape[1]
        if is_full or counts.max() > 2 * _ROWS_PER_POOL or np.count_nonzero(counts) * 2 <= len(counts):
            self._deal_again()
        pools = self._pool_of_row
        self._lanes = _Lanes(pools, len(self._filled), self._model)
        nodes = self._filled[pools] + self._lanes.places
        self._filled += np.bincount(pools, minlength=len(self._filled))
        self._steps[pools, nodes] = prefixes.length
        self._visible[np.arange(len(pools)), nodes] = True
        self._node_cells = self._lanes.cells(nodes, self._steps.shape[1])
        self._bias = _as_bias(self._visible[self._lanes.rows], self._model)[:, None]
        if self._distance_bias is not None:
            by_distance = self._distance_bias[_tensor(prefixes.length - self._steps, self._model)]
            self._bias = self._bias + by_distance.transpose(1, 2).contiguous()[:, :, None, :]
        if self._memory:
            self._forget_ended_sources(np.unique(prefixes.owners))
            self._source_lanes = _Lanes(self._requests.searchsorted(prefixes.owners), len(self._requests), self._model)

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        for pool, new in zip(self._pools[layer], (key, value), strict=True):
            pool.view(-1, pool.shape[-1]).index_put_((self._node_cells,), new.reshape(-1, pool.shape[-1]))
        return self._lanes.attend(query, *self._pools[layer], self._bias)

    def attend_source(self, layer: int, query: Tensor) -> Tensor:
        return self._source_lanes.attend(query, *self._memory[layer], self._source_bias)

    def _deal_again(self) -> None:
        opens_pool = _places(self._pool_of_row) % _ROWS_PER_POOL == 0
        first_rows = np.flatnonzero(opens_pool)
        old_pools, self._pool_of_row = self._pool_of_row[first_rows], opens_pool.cumsum() - 1
        seen = np.logical_or.reduceat(self._visible, first_rows)
        self._filled = seen.sum(1)
        capacity = round_up(int(self._filled.max() + _STEPS_OF_ROOM * np.bincount(self._pool_of_row).max()), 16)
        # Seen nodes come first. What fills the rest stays hidden until it is written over.
        order = (~seen).argsort(kind="stable")[:, np.arange(capacity).clip(max=seen.shape[1] - 1)]
        cells = (old_pools[:, None, None] * self._heads + np.arange(self._heads)[:, None]) * seen.shape[1] + order[
            :, None
        ]
        flat_cells = _tensor(cells, self._model).view(-1)

        def move(pool: Tensor) -> Tensor:
            return pool.reshape(-1, pool.shape[-1]).index_select(0, flat_cells).view(*cells.shape, -1)

        for layer, (key, value) in enumerate(self._pools):
            self._pools[layer] = move(key), move(value)
        self._steps = np.take_along_axis(self._steps[old_pools], order, 1)
        self._visible = np.take_along_axis(self._visible, order[self._pool_of_row], 1)
        self._visible &= np.arange(capacity) < self._filled[self._pool_of_row, None]

    def _forget_ended_sources(self, live: Indices) -> None:
        if len(live) <= 0.75 * len(self._requests):
            kept = _tensor(self._requests.searchsorted(live), self._model)
            self._memory = [(key.index_select(0, kept), value.index_select(0, kept)) for key, value in self._memory]
            self._source_bias, self._requests = self._source_bias[kept], live

    def _by_request(self, packed: KeysAndValues, lengths: Indices) -> tuple[KeysAndValues, np.ndarray]:
        """Blocks from states that lie end to end, and which of their nodes are real."""
        places = np.arange(round_up(int(lengths.max()), 8))
        tokens = _tensor((lengths.cumsum() - lengths)[:, None] + np.minimum(places, lengths[:, None] - 1), self._model)

        def block(states: Tensor) -> Tensor:
            return states[tokens].unflatten(-1, (self._heads, -1)).transpose(1, 2).contiguous()

        return [(block(key), block(value)) for key, value in packed], places < lengths[:, None]
