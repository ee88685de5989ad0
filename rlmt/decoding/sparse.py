"""The cache for a CPU, which computes as little as it can: equal prefixes share a row, and dead rows are dropped."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from rlmt.decoding.buffers import Buffers
from rlmt.decoding.cache import TOKENS_PER_ROW, Cache, Prefill, Sequences
from rlmt.decoding.nodes import NO_NODE, NodeStore, PathAttention
from rlmt.decoding.strategy import Ended, Strategy
from rlmt.models.attention import round_up
from rlmt.models.frozen import FrozenModel
from rlmt.models.tree import Indices

# A request reserves a row for each candidate during these first steps, while its prefixes have yet to fork.
_STEPS_TO_FORK = 4


def _stacked(first: Indices, second: Indices) -> Indices:
    """Puts one table of paths below another, without the columns that hold no node."""
    paths = np.full((len(first) + len(second), max(first.shape[1], second.shape[1])), NO_NODE)
    paths[: len(first), paths.shape[1] - first.shape[1] :] = first
    paths[len(first) :, paths.shape[1] - second.shape[1] :] = second
    return paths[:, (paths != NO_NODE).any(0)]


class _Batch:
    """The requests of one search, with a row for each distinct live prefix."""

    def __init__(self, strategy: Strategy, prefill: Prefill, paths: Indices, source_paths: Indices) -> None:
        self.strategy, self.tokens, self.positions = strategy, prefill.tokens, prefill.prompts.lengths
        # Per row: the stored nodes of its prefix, and those of its source.
        self.paths, self.source_paths = paths, source_paths
        self.rows = np.arange(len(paths)).repeat(strategy.search.candidates).reshape(len(paths), -1)
        """Each candidate's row, [requests, candidates]."""
        self.reserved = self.rows.size

    def extend(self, added: "_Batch") -> None:
        self.rows = np.concatenate([self.rows[list(self.strategy.requests)], added.rows + len(self.tokens)])
        self.strategy.regroup([added.strategy], Buffers(self.strategy.live.device))
        self.tokens, self.positions = np.append(self.tokens, added.tokens), np.append(self.positions, added.positions)
        self.paths = _stacked(self.paths, added.paths)
        self.source_paths = _stacked(self.source_paths, added.source_paths)
        self.reserved += added.reserved

    def advance(self, logits: Tensor) -> Ended:
        """Extends the prefixes from their [rows, vocabulary] logits, and returns the requests that ended."""
        strategy = self.strategy
        strategy.advance(logits, torch.as_tensor(self.rows))
        live, parents = strategy.live.numpy(), np.take_along_axis(self.rows, strategy.parents.numpy(), 1)
        continuations, rows = np.unique((parents << 32 | strategy.newest.numpy())[live], return_inverse=True)
        self.rows = np.zeros_like(self.rows)
        self.rows[live] = rows
        kept, self.tokens = np.divmod(continuations, 1 << 32)
        self.positions = self.positions[kept] + 1
        self.paths, self.source_paths = self.paths[kept], self.source_paths[kept]
        young = live & (strategy.lengths.numpy() <= _STEPS_TO_FORK)[:, None]
        self.reserved = len(kept) + int(young.sum()) - len(np.unique(self.rows[young]))
        return strategy.collect()


class _Step:
    """One forward pass's input: the rows of all batches, end to end, each with a node for its newest token."""

    def __init__(self, batches: Sequence[_Batch], own: NodeStore, sources: NodeStore) -> None:
        model = own.model
        stops = np.cumsum([len(batch.tokens) for batch in batches]).tolist()
        self.spans = [slice(start, stop) for start, stop in zip([0, *stops], stops, strict=False)]
        rows = round_up(stops[-1], 1 << max(0, stops[-1].bit_length() - 4))
        places = own.claim(stops[-1], (batch.paths for batch in batches))
        tokens, positions = np.zeros((2, rows), dtype=np.int64)
        for batch, span in zip(batches, self.spans, strict=True):
            tokens[span], positions[span] = batch.tokens, batch.positions
            batch.paths = np.column_stack([batch.paths, places[span]])
        self.dtype, self._own = model.dtype, own
        self.tokens, self.positions, self._places = map(torch.as_tensor, (tokens, positions, places))
        bias = model.family.position_bias(-torch.arange(int(positions.max()) + 1), decoder=True)
        self._attend = PathAttention(own, [batch.paths for batch in batches], rows, None if bias is None else bias.T)
        if model.family.has_encoder:
            self._attend_source = PathAttention(sources, [batch.source_paths for batch in batches], rows)

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        self._own.write(layer, self._places, key, value)
        return self._attend(layer, query)

    def attend_source(self, layer: int, query: Tensor) -> Tensor:
        return self._attend_source(layer, query)


def _store(store: NodeStore, sequences: Sequences, held: Iterable[Indices]) -> Indices:
    """Stores the sequences, and returns their paths as [sequences, longest]."""
    present = sequences.present()
    paths = np.full(present.shape, NO_NODE)
    if present.any():
        paths[present] = places = store.claim(int(present.sum()), held)
        for layer, (key, value) in enumerate(sequences.states):
            store.write(layer, torch.as_tensor(places), key, value)
    return paths


class SparseCache(Cache):
    """Holds a batch for each search. All share each step's forward pass."""

    # With more, fewer requests wait for another search to end, and each step runs more searches.
    max_searches = 8

    def __init__(self, model: FrozenModel) -> None:
        super().__init__(model)
        self._batches: list[_Batch] = []
        self._own, self._sources = NodeStore(model), NodeStore(model)

    @property
    def strategies(self) -> list[Strategy]:
        return [batch.strategy for batch in self._batches]

    @property
    def rows(self) -> int:
        return sum(batch.reserved for batch in self._batches)

    def tokens_with(self, rows: int, longest: int) -> int:
        return self.rows * TOKENS_PER_ROW + rows * longest

    def admit(self, strategy: Strategy, prefill: Prefill) -> None:
        paths = _store(self._own, prefill.prompts, (batch.paths for batch in self._batches))
        source_paths = _store(self._sources, prefill.sources, (batch.source_paths for batch in self._batches))
        added = _Batch(strategy, prefill, paths, source_paths)
        if alike := [batch for batch in self._batches if batch.strategy.search == strategy.search]:
            alike[0].extend(added)
        else:
            self._batches.append(added)

    def decode(self) -> Ended:
        step = _Step(self._batches, self._own, self._sources)
        logits = self.model.logits(self.model.family.decode(step))
        spans = zip(self._batches, step.spans, strict=True)
        ended = [done for batch, span in spans for done in batch.advance(logits[span])]
        self._batches = [batch for batch in self._batches if batch.strategy.requests]
        return ended

    def clear(self) -> None:
        self._batches = []
        self._own, self._sources = NodeStore(self.model), NodeStore(self.model)
