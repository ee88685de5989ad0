"""The one decode loop.

Requests that are admitted together form a cohort, which advances in step and has its own cache. All cohorts share
each step's matrix products, and a new one is admitted as rows end, so the batch stays full.
"""

from collections import deque
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rlmt.decoding.beam import BeamSearch
from rlmt.decoding.cache import TreeCache
from rlmt.decoding.engine import Engine
from rlmt.decoding.prefixes import Prefixes, Strategy
from rlmt.decoding.request import Hypothesis, Request
from rlmt.decoding.sampling import Sampling
from rlmt.models.attention import round_up
from rlmt.models.frozen import FrozenModel
from rlmt.models.loading import Weights

_DEFAULT_ROWS = {"cpu": 512, "cuda": 2048}
_MAX_COHORTS = 4
# Long sources get fewer rows, which bounds the caches.
_SOURCE_TOKENS_PER_ROW = 64


class _Cohort:
    def __init__(self, model: FrozenModel, requests: Sequence[Request]) -> None:
        self.requests = requests
        self.prefixes = Prefixes(len(requests), model.family.specials)
        strategy = Sampling if requests[0].search.method == "sample" else BeamSearch
        self.strategy: Strategy = strategy(requests, self.prefixes)
        longest = max(request.max_tokens for request in requests)
        self.cache = TreeCache(model, [request.source for request in requests], longest)

    def advance(self, logits: Tensor) -> list[tuple[Request, list[Hypothesis]]]:
        before = set(self.prefixes.owners.tolist())
        self.strategy.advance(logits)
        ended = sorted(before.difference(self.prefixes.owners.tolist()))
        return [(self.requests[index], self.strategy.results(index)) for index in ended]

    @property
    def load(self) -> int:
        """Young prefixes have yet to fork."""
        return (
            len(self.prefixes) if self.prefixes.length > 4 else len(self.requests) * self.requests[0].search.candidates
        )


class _Step:
    """The rows of all cohorts, end to end."""

    def __init__(self, model: FrozenModel, cohorts: Sequence[_Cohort]) -> None:
        self._caches = [cohort.cache for cohort in cohorts]
        stops = np.cumsum([len(cohort.prefixes) for cohort in cohorts]).tolist()
        self.spans = [slice(start, stop) for start, stop in zip([0, *stops], stops, strict=False)]
        rows = round_up(stops[-1], 1 << max(0, stops[-1].bit_length() - 4))
        self._spare = rows - stops[-1]
        tokens, positions = np.zeros((2, rows), dtype=np.int64)
        for cohort, span in zip(cohorts, self.spans, strict=True):
            cache, prefixes = cohort.cache, cohort.prefixes
            cache.begin_step(prefixes)
            tokens[span] = prefixes.tokens[:, -1] if prefixes.length else cache.first_tokens
            positions[span] = cache.first_positions[prefixes.owners] + prefixes.length
        self.dtype = model.dtype
        self.tokens = torch.as_tensor(tokens, device=model.device)
        self.positions = torch.as_tensor(positions, device=model.device)

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return self._join(lambda cache, span: cache.attend(layer, query[span], key[span], value[span]))

    def attend_source(self, layer: int, query: Tensor) -> Tensor:
        return self._join(lambda cache, span: cache.attend_source(layer, query[span]))

    def _join(self, part: Callable[[TreeCache, slice], Tensor]) -> Tensor:
        parts = [part(cache, span) for cache, span in zip(self._caches, self.spans, strict=True)]
        joined = parts[0] if len(parts) == 1 else torch.cat(parts)
        return functional.pad(joined, (0, 0, 0, self._spare)) if self._spare else joined


class Decoder(Engine):
    def __init__(self, model: FrozenModel, max_rows: int | None = None) -> None:
        self.model = model
        self.max_rows = max_rows or _DEFAULT_ROWS[model.device.type]
        self._waiting: deque[Request] = deque()
        self._cohorts: list[_Cohort] = []

    @property
    def busy(self) -> bool:
        return bool(self._waiting or self._cohorts)

    @property
    def free_rows(self) -> int:
        return max(0, self._room() - sum(request.search.candidates for request in self._waiting))

    def add(self, requests: Iterable[Request]) -> None:
        self._waiting.extend(requests)

    def load(self, weights: Weights) -> None:
        self.model.load(weights)

    def sibling(self) -> "Decoder":
        return Decoder(self.model, self.max_rows)

    def clear(self) -> None:
        self._waiting.clear()
        self._cohorts.clear()

    @torch.inference_mode()
    def step(self) -> list[tuple[Request, list[Hypothesis]]]:
        while self._waiting and (room := self._room()) and (requests := self._admit(room)):
            self._cohorts.append(_Cohort(self.model, requests))
        if not self._cohorts:
            return []
        step = _Step(self.model, self._cohorts)
        logits = self.model.logits(self.model.family.decode(step))
        ended = [
            done
            for cohort, span in zip(self._cohorts, step.spans, strict=True)
            for done in cohort.advance(logits[span])
        ]
        self._cohorts = [cohort for cohort in self._cohorts if len(cohort.prefixes)]
        return ended

    def _room(self) -> int:
        """Each cohort adds attention calls to every step, so one is admitted only when it can be large."""
        room = self.max_rows - sum(cohort.load for cohort in self._cohorts)
        return room if len(self._cohorts) < _MAX_COHORTS and room * 2 >= self.max_rows else 0

    def _admit(self, room: int) -> list[Request]:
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
