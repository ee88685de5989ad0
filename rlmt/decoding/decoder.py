"""The one decode loop.

Requests that are admitted together form a sub-batch, which advances in step under one search. All sub-batches share
each step's forward pass, and a new one is admitted as rows end, so the batch stays full (continuous batching).
"""

from collections import deque
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from rlmt.decoding.beam import BeamSearch
from rlmt.decoding.cache import NO_NODE, NodeStore, PathAttention
from rlmt.decoding.engine import Engine
from rlmt.decoding.prefixes import Prefixes, Strategy
from rlmt.decoding.request import Hypothesis, Request
from rlmt.decoding.sampling import Sampling
from rlmt.models.attention import round_up
from rlmt.models.cross_attention import cross_attention
from rlmt.models.family import KeysAndValues
from rlmt.models.frozen import FrozenModel
from rlmt.models.packed import PackedForest, PackedSources
from rlmt.models.tree import Indices, build_forest
from rlmt.models.types import Weights

# More rows use the device better, and need a larger cache.
_DEFAULT_ROWS = {"cpu": 256, "cuda": 2048}
# More sub-batches refill the batch sooner, and each costs a search per step.
_MAX_BATCHES = 8
# Long sources get fewer rows, which bounds the caches.
_SOURCE_TOKENS_PER_ROW = 64


class _SubBatch:
    """Requests that were admitted together, with their live prefixes and where those are in the cache."""

    def __init__(self, model: FrozenModel, requests: Sequence[Request]) -> None:
        self.requests, self.search = requests, requests[0].search
        self.prefixes = Prefixes(len(requests), model.family.specials)
        strategy = Sampling if self.search.method == "sample" else BeamSearch
        self.strategy: Strategy = strategy(requests, self.prefixes)
        # A prefix's last token is the first step's input.
        self.prompts = [model.family.prefix(request.source) for request in requests]
        self.tokens = np.array([prompt[-1] for prompt in self.prompts])
        self.positions = np.array([len(prompt) - 1 for prompt in self.prompts])
        # Per row: the stored nodes of its prefix, and those of its source.
        self.paths = self.source_paths = np.empty((len(requests), 0), dtype=np.int64)

    def advance(self, logits: Tensor) -> list[tuple[Request, list[Hypothesis]]]:
        """Extends the prefixes from their [rows, vocabulary] logits, and returns the requests that ended."""
        prefixes = self.prefixes
        before = set(prefixes.owners.tolist())
        self.strategy.advance(logits)
        self.tokens, self.positions = prefixes.tokens[:, -1], self.positions[prefixes.parents] + 1
        self.paths, self.source_paths = self.paths[prefixes.parents], self.source_paths[prefixes.parents]
        ended = sorted(before.difference(prefixes.owners.tolist()))
        return [(self.requests[index], self.strategy.results(index)) for index in ended]

    @property
    def load(self) -> int:
        """The rows to reserve, which are all that it may need while its prefixes have yet to fork."""
        return len(self.prefixes) if self.prefixes.length > 4 else len(self.requests) * self.search.candidates


class _Step:
    """One forward pass's input: the rows of all sub-batches, end to end, each with a node for its newest token."""

    def __init__(self, batches: Sequence[_SubBatch], own: NodeStore, sources: NodeStore) -> None:
        model = own.model
        stops = np.cumsum([len(batch.prefixes) for batch in batches]).tolist()
        self.spans = [slice(start, stop) for start, stop in zip([0, *stops], stops, strict=False)]
        rows = round_up(stops[-1], 1 << max(0, stops[-1].bit_length() - 4))
        places = own.claim(stops[-1], (batch.paths for batch in batches))
        tokens, positions = np.zeros((2, rows), dtype=np.int64)
        for batch, span in zip(batches, self.spans, strict=True):
            tokens[span], positions[span] = batch.tokens, batch.positions
            batch.paths = np.column_stack([batch.paths, places[span]])
        self.dtype, self._own = model.dtype, own
        self.tokens, self.positions, self._places = (
            torch.as_tensor(column, device=model.device) for column in (tokens, positions, places)
        )
        bias = model.family.position_bias(-torch.arange(positions.max() + 1, device=model.device), decoder=True)
        self._attend = PathAttention(own, [batch.paths for batch in batches], rows, None if bias is None else bias.T)
        if model.family.has_encoder:
            self._attend_source = PathAttention(sources, [batch.source_paths for batch in batches], rows)

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        self._own.write(layer, self._places, key, value)
        return self._attend(layer, query)

    def attend_source(self, layer: int, query: Tensor) -> Tensor:
        return self._attend_source(layer, query)


def _cache_sequences(store: NodeStore, states: KeysAndValues, lengths: Indices, held: Iterable[Indices]) -> Indices:
    """Stores the states of sequences that lie end to end, and returns their paths as [sequences, longest]."""
    places = store.claim(int(lengths.sum()), held)
    for layer, (key, value) in enumerate(states):
        store.write(layer, torch.as_tensor(places, device=key.device), key, value)
    paths = np.full((len(lengths), lengths.max()), NO_NODE)
    paths[np.arange(lengths.max()) < lengths[:, None]] = places
    return paths


class Decoder(Engine):
    """rlmt's own engine, which decodes up to `max_rows` prefixes in each forward pass."""

    def __init__(self, model: FrozenModel, max_rows: int | None = None) -> None:
        self.model = model
        self.max_rows = max_rows or _DEFAULT_ROWS[model.device.type]
        self.clear()

    @property
    def busy(self) -> bool:
        return bool(self._waiting or self._batches)

    @property
    def free_rows(self) -> int:
        return max(0, self._room() - sum(request.search.candidates for request in self._waiting))

    def add(self, requests: Iterable[Request]) -> None:
        self._waiting.extend(requests)

    def load(self, weights: Weights) -> None:
        self.model.load(weights)

    def sibling(self) -> "Decoder":
        return Decoder(self.model, self.max_rows)

    def attention(self, source: Sequence[int], targets: Sequence[Sequence[int]]) -> list[np.ndarray] | None:
        family = self.model.family
        return cross_attention(family, self.model.dtype, source, targets) if family.has_encoder else None

    def clear(self) -> None:
        self._waiting: deque[Request] = deque()
        self._batches: list[_SubBatch] = []
        self._own, self._sources = NodeStore(self.model), NodeStore(self.model)

    @torch.inference_mode()
    def step(self) -> list[tuple[Request, list[Hypothesis]]]:
        if not self.busy:
            return []
        int8 = (self._batches[0] if self._batches else self._waiting[0]).search.int8
        with self.model.in_int8(int8):
            while self._waiting and self._waiting[0].search.int8 == int8 and (room := self._room()):
                self._batches.append(self._prefill(self._admit(room)))
            step = _Step(self._batches, self._own, self._sources)
            logits = self.model.logits(self.model.family.decode(step))
        ended = [
            done for batch, span in zip(self._batches, step.spans, strict=True) for done in batch.advance(logits[span])
        ]
        self._batches = [batch for batch in self._batches if len(batch.prefixes)]
        return ended

    def _room(self) -> int:
        """Counts the rows that may be admitted. A nearly full batch admits none, as each admission costs a pass."""
        room = self.max_rows - sum(batch.load for batch in self._batches)
        return room if len(self._batches) < _MAX_BATCHES and room * 4 >= self.max_rows else 0

    def _admit(self, room: int) -> list[Request]:
        """Takes the waiting requests that share a search and fit into `room` rows, and at least one."""
        requests: list[Request] = []
        longest = _SOURCE_TOKENS_PER_ROW
        while self._waiting and (not requests or self._waiting[0].search == requests[0].search):
            request = self._waiting[0]
            longest = max(longest, len(request.source))
            rows = (len(requests) + 1) * request.search.candidates
            if requests and rows * longest > room * _SOURCE_TOKENS_PER_ROW:
                break
            requests.append(self._waiting.popleft())
        return requests

    def _prefill(self, requests: Sequence[Request]) -> _SubBatch:
        """Caches the sources, and whatever precedes the first step's input, in one packed pass each."""
        family, dtype, batch = self.model.family, self.model.dtype, _SubBatch(self.model, requests)
        packed = PackedSources(family, [each.source for each in requests], dtype) if family.has_encoder else None
        if packed:
            held = (other.source_paths for other in self._batches)
            batch.source_paths = _cache_sequences(self._sources, packed.memory, packed.lengths, held)
        if batch.positions.any():
            layout = PackedForest(family, build_forest([[each[:-1]] for each in batch.prompts]), packed, dtype)
            layout.recorded = []
            family.decode(layout)
            batch.paths = _cache_sequences(
                self._own, layout.recorded, batch.positions, (other.paths for other in self._batches)
            )
        return batch
