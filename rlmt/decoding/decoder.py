"""The one decode loop. Requests are admitted as others end, so the batch stays full (continuous batching)."""

from collections import deque
from collections.abc import Iterable, Sequence

import numpy as np
import torch

from rlmt.decoding.beam import BeamSearch
from rlmt.decoding.cache import TOKENS_PER_ROW, Cache, Prefill
from rlmt.decoding.constrained import ConstrainedBeamSearch
from rlmt.decoding.dense import DenseCache
from rlmt.decoding.engine import Engine
from rlmt.decoding.request import Request
from rlmt.decoding.sampling import Sampling
from rlmt.decoding.sparse import SparseCache
from rlmt.decoding.strategy import Ended
from rlmt.models.cross_attention import cross_attention
from rlmt.models.frozen import FrozenModel
from rlmt.models.types import Weights

# More rows use the device better, and need a larger cache.
_DEFAULT_ROWS = {"cpu": 256, "cuda": 2048}
_DEFAULT_CACHES: dict[str, type[Cache]] = {"cpu": SparseCache, "cuda": DenseCache}


class Decoder(Engine):
    """rlmt's own engine, which decodes up to `max_rows` prefixes in each forward pass."""

    def __init__(self, model: FrozenModel, max_rows: int | None = None, cache: type[Cache] | None = None) -> None:
        self.model = model
        self.max_rows = max_rows or _DEFAULT_ROWS[model.device.type]
        self._cache = (cache or _DEFAULT_CACHES[model.device.type])(model)
        self._waiting: deque[Request] = deque()

    @property
    def busy(self) -> bool:
        return bool(self._waiting or self._cache.strategies)

    @property
    def free_rows(self) -> int:
        return max(0, self._room() - sum(request.search.candidates for request in self._waiting))

    def add(self, requests: Iterable[Request]) -> None:
        self._waiting.extend(requests)

    def load(self, weights: Weights) -> None:
        self.model.load(weights)

    def sibling(self) -> "Decoder":
        return Decoder(self.model, self.max_rows, type(self._cache))

    def attention(self, source: Sequence[int], targets: Sequence[Sequence[int]]) -> list[np.ndarray] | None:
        family = self.model.family
        return cross_attention(family, self.model.dtype, source, targets) if family.has_encoder else None

    def clear(self) -> None:
        self._waiting.clear()
        self._cache.clear()

    @torch.inference_mode()
    def step(self) -> Ended:
        if not self.busy:
            return []
        model, cache = self.model, self._cache
        int8 = (cache.strategies[0] if cache.strategies else self._waiting[0]).search.int8
        with model.in_int8(int8):
            while self._waiting and self._waiting[0].search.int8 == int8 and (requests := self._take()):
                prefill = Prefill.of(model, requests)
                beams = ConstrainedBeamSearch if requests[0].terms else BeamSearch
                strategy = Sampling if requests[0].search.method == "sample" else beams
                cache.admit(strategy(requests, model.family.specials, model.device), prefill)
            return cache.decode()

    def _room(self) -> int:
        """Counts the rows that may be admitted. A nearly full batch admits none, as each admission costs a pass."""
        room = self.max_rows - self._cache.rows
        return room if room * 4 >= self.max_rows else 0

    def _take(self) -> list[Request]:
        """Takes the first waiting requests that share a search and fit. An empty cache gets at least one."""
        cache, search = self._cache, self._waiting[0].search
        others = [each for each in cache.strategies if each.search != search]
        if not self._room() or len(others) == cache.max_searches:
            return []
        requests: list[Request] = []
        longest = TOKENS_PER_ROW
        while self._waiting and self._waiting[0].search == search:
            longest = max(longest, len(self._waiting[0].source))
            tokens = cache.tokens_with((len(requests) + 1) * search.candidates, longest)
            if tokens > self.max_rows * TOKENS_PER_ROW and (requests or cache.strategies):
                break
            requests.append(self._waiting.popleft())
        return requests
