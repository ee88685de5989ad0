"""The keys and values of live prefix trees, and attention along their paths.

Each node is stored once, wherever there is room, and a row is a list of nodes: a fork copies nothing. Attention is two
sparse products over exactly the nodes that each row sees.
"""

import warnings
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rlmt.models.attention import HIDDEN, round_up
from rlmt.models.frozen import FrozenModel
from rlmt.models.softmax import soft_cap
from rlmt.models.tree import Indices

NO_NODE = -1

# torch warns once in a process that sparse tensors are in beta. Here no decoding thread is running yet.
with warnings.catch_warnings(action="ignore"):
    torch.zeros(1, 1).to_sparse_csr()


class NodeStore:
    """The key-value cache: per layer, [heads, nodes, head size]. Keys are fp32, as torch's sampled product needs."""

    def __init__(self, model: FrozenModel) -> None:
        self.model, self.capacity = model, 0
        self.layers: dict[int, tuple[Tensor, Tensor]] = {}

    def claim(self, count: int, held: Iterable[Indices]) -> Indices:
        """Returns [count] places for new nodes. Whatever is on none of the `held` paths is forgotten."""
        # The extra last place takes the marks of NO_NODE.
        taken = np.zeros(self.capacity + count + 1, dtype=bool)
        for paths in held:
            taken[paths] = True
        places = np.flatnonzero(~taken[:-1])[:count]
        if places[-1] >= self.capacity:
            self.capacity = round_up(int(places[-1] + 1) * 3 // 2, 64)
        return places

    def write(self, layer: int, places: Tensor, key: Tensor, value: Tensor) -> None:
        """Stores `key` and `value`, which are [tokens, heads x head size] and may have spare tokens at the end."""
        heads = self.model.family.heads
        old = self.layers.get(layer)
        if old is None or old[0].shape[1] < self.capacity:
            shape = heads, self.capacity, key.shape[1] // heads
            self.layers[layer] = key.new_empty(shape, dtype=torch.float32), key.new_empty(shape, dtype=self.model.dtype)
            for larger, smaller in zip(self.layers[layer], old or (), strict=False):
                larger[:, : smaller.shape[1]] = smaller
        for store, states in zip(self.layers[layer], (key, value), strict=True):
            store.index_copy_(
                1, places, states[: len(places)].to(store.dtype).unflatten(1, (heads, -1)).transpose(0, 1)
            )


class PathAttention:
    """One step's attention over stored nodes, laid out once for all layers."""

    def __init__(self, store: NodeStore, paths: list[Indices], rows: int, distance_bias: Tensor | None = None) -> None:
        """`paths` are [rows, nodes], oldest node first. `distance_bias` is [heads, distance from the newest node]."""
        self._store, self._heads = store, store.model.family.heads
        heads, device = self._heads, store.model.device
        nodes = np.concatenate([each[each != NO_NODE] for each in paths])
        counts = np.concatenate([(each != NO_NODE).sum(1) for each in paths])
        counts = np.pad(counts, (0, rows - len(counts)))
        stops = counts.cumsum()
        distances = np.repeat(stops - 1, counts) - np.arange(len(nodes))
        width = round_up(int(counts.max()), 16)
        self._cells = torch.as_tensor(np.repeat(np.arange(rows) * width, counts) + distances, device=device)
        self._padded = torch.full((heads, rows * width), HIDDEN, device=device)

        by_head = np.arange(heads, dtype=np.int32)[:, None]
        starts = np.append(stops - counts + by_head * len(nodes), heads * len(nodes)).astype(np.int32)
        columns = (nodes.astype(np.int32) + by_head * store.capacity).ravel()
        if distance_bias is None:
            bias = torch.zeros(len(columns), device=device)
        else:
            bias = distance_bias.gather(1, torch.as_tensor(distances, device=device).expand(heads, -1)).view(-1)
        self._starts, self._columns = torch.as_tensor(starts, device=device), torch.as_tensor(columns, device=device)
        shape = heads * rows, heads * store.capacity
        self._bias = torch.sparse_csr_tensor(self._starts, self._columns, bias, shape, check_invariants=False)

    def __call__(self, layer: int, query: Tensor) -> Tensor:
        """Attends from `query`, [rows, heads x head size], and returns the same shape."""
        keys, values = (states.flatten(0, 1) for states in self._store.layers[layer])
        heads, rows, cells = self._heads, len(query), self._cells.expand(self._heads, -1)
        queries = query.unflatten(1, (heads, -1)).transpose(0, 1).reshape(heads * rows, -1).float()
        family = self._store.model.family
        # No family has both a cap and a distance bias.
        scores = soft_cap(torch.sparse.sampled_addmm(self._bias, queries, keys.T).values(), family.attention_cap)
        padded = self._padded.scatter_(1, cells, scores.view(heads, -1)).view(heads * rows, -1)
        if layer in family.windows:
            padded[:, family.windows[layer] :] = HIDDEN
        weights = padded.softmax(-1).view(heads, -1).gather(1, cells).view(-1).to(values.dtype)
        mixed = functional.embedding_bag(
            self._columns, values, self._starts, mode="sum", per_sample_weights=weights, include_last_offset=True
        )
        return mixed.view(heads, rows, -1).transpose(0, 1).reshape(rows, -1)
