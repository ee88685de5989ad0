"""The keys and values of a cohort's prefix trees.

Each request has one pool of nodes, which all its rows read through a mask, so a fork copies nothing. When a pool
fills up, the nodes that a live row still sees move to fresh pools, and finished requests are left behind.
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

_STEPS_OF_ROOM = 8


class TreeCache:
    """Pools are [requests, heads, nodes, head size]."""

    def __init__(self, model: FrozenModel, sources: Sequence[Sequence[int]], max_length: int) -> None:
        family = model.family
        self._model, self._heads = model, family.heads
        self._requests = np.arange(len(sources))
        packed = PackedSources(family, sources, model.dtype) if family.has_encoder else None
        self._memory: KeysAndValues = []
        self._source_bias = torch.empty(len(sources), device=model.device)
        if packed:
            self._memory, visible = self._by_request(packed.memory, packed.lengths)
            self._source_bias = self._as_bias(visible)[:, None, None, :]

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
        self._depths = np.arange(self._visible.shape[1]) * self._visible
        self._filled = np.full(len(sources), self._visible.shape[1])
        reach = max_length + int(self.first_positions.max())
        distances = family.position_bias(-torch.arange(reach, device=model.device), decoder=True)
        self._distance_bias = None if distances is None else distances.to(model.dtype)

    def begin_step(self, prefixes: Prefixes) -> None:
        """Gives each row a node for its newest token."""
        self._visible = self._visible[prefixes.parents]
        pools = self._requests.searchsorted(prefixes.owners)
        counts = np.bincount(pools, minlength=len(self._requests))
        if (self._filled + counts).max() > self._depths.shape[1] or np.count_nonzero(counts) * 2 <= len(counts):
            self._compact(pools, counts)
            pools, counts = self._requests.searchsorted(prefixes.owners), counts[counts > 0]
        lanes = np.arange(len(pools)) - (counts.cumsum() - counts)[pools]
        nodes = self._filled[pools] + lanes
        self._filled += counts
        self._depths[pools, nodes] = self.first_positions[prefixes.owners] + prefixes.length
        self._visible[np.arange(len(pools)), nodes] = True

        widest = int(counts.max())
        self._lanes = widest if widest <= 4 else round_up(widest, 4)
        self._node_cells = self._cells(pools, nodes, self._depths.shape[1])
        self._lane_cells = self._cells(pools, lanes, self._lanes)
        # A lane without a row computes with row 0, and nothing reads its result.
        lane_rows = np.zeros((len(counts), self._lanes), dtype=np.int64)
        lane_rows[pools, lanes] = np.arange(len(pools))
        self._query_cells = self._tensor(lane_rows[:, None, :] * self._heads + np.arange(self._heads)[:, None]).view(-1)
        self._bias = self._as_bias(self._visible[lane_rows])[:, None]
        if self._distance_bias is not None:
            positions = self.first_positions[self._requests, None] + prefixes.length
            by_distance = self._distance_bias[self._tensor(positions - self._depths)]
            self._bias = self._bias + by_distance.transpose(1, 2).contiguous()[:, :, None, :]

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        for pool, new in zip(self._pools[layer], (key, value), strict=True):
            pool.view(-1, pool.shape[-1]).index_put_((self._node_cells,), new.reshape(-1, pool.shape[-1]))
        return self._attend(query, *self._pools[layer], self._bias)

    def attend_source(self, layer: int, query: Tensor) -> Tensor:
        return self._attend(query, *self._memory[layer], self._source_bias)

    def _attend(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor) -> Tensor:
        size = key.shape[-1]
        lanes = query.reshape(-1, size).index_select(0, self._query_cells).view(len(key), self._heads, -1, size)
        return attend(lanes, key, value, bias).reshape(-1, size).index_select(0, self._lane_cells).view(len(query), -1)

    def _compact(self, pools: Indices, counts: Indices) -> None:
        kept = np.flatnonzero(counts)
        seen = np.logical_or.reduceat(self._visible, (counts.cumsum() - counts)[kept])
        self._filled = seen.sum(1)
        capacity = round_up(int(self._filled.max() + _STEPS_OF_ROOM * counts.max()), 16)
        # Seen nodes come first. What fills the rest stays hidden until it is written over.
        order = (~seen).argsort(kind="stable")[:, np.arange(capacity).clip(max=seen.shape[1] - 1)]
        cells = (kept[:, None, None] * self._heads + np.arange(self._heads)[:, None]) * seen.shape[1] + order[:, None]
        flat_cells = self._tensor(cells).view(-1)

        def move(pool: Tensor) -> Tensor:
            return pool.reshape(-1, pool.shape[-1]).index_select(0, flat_cells).view(*cells.shape, -1)

        for layer, (key, value) in enumerate(self._pools):
            self._pools[layer] = move(key), move(value)
        self._depths = np.take_along_axis(self._depths[kept], order, 1)
        new_pools = kept.searchsorted(pools)
        self._visible = np.take_along_axis(self._visible, order[new_pools], 1)
        self._visible &= np.arange(capacity) < self._filled[new_pools, None]
        if len(kept) < len(counts):
            index = self._tensor(kept)
            self._memory = [(key.index_select(0, index), value.index_select(0, index)) for key, value in self._memory]
            self._source_bias, self._requests = self._source_bias[index], self._requests[kept]

    def _cells(self, pools: Indices, places: Indices, width: int) -> Tensor:
        """Where each (row, head) lies in a [requests, heads, width] block."""
        return self._tensor((pools[:, None] * self._heads + np.arange(self._heads)) * width + places[:, None]).view(-1)

    def _by_request(self, packed: KeysAndValues, lengths: Indices) -> tuple[KeysAndValues, np.ndarray]:
        """Pools from states that lie end to end, and which of their nodes are real."""
        places = np.arange(round_up(int(lengths.max()), 8))
        tokens = self._tensor((lengths.cumsum() - lengths)[:, None] + np.minimum(places, lengths[:, None] - 1))

        def pool(states: Tensor) -> Tensor:
            return states[tokens].unflatten(-1, (self._heads, -1)).transpose(1, 2).contiguous()

        return [(pool(key), pool(value)) for key, value in packed], places < lengths[:, None]

    def _as_bias(self, visible: np.ndarray) -> Tensor:
        return self._tensor(~visible).to(self._model.dtype).mul_(HIDDEN)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(np.ascontiguousarray(array), device=self._model.device)
