"""Two decoders on one model, each with half of the CPU's threads.

One decoder's threads meet after each of a step's hundreds of small operations, so all wait whenever the system
interrupts one. Two decoders never wait for each other.
"""

from collections.abc import Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

import torch

from rlmt.decoding.decoder import Decoder
from rlmt.decoding.engine import Engine
from rlmt.decoding.request import Hypothesis, Request
from rlmt.models.types import Weights

Ended = list[tuple[Request, list[Hypothesis]]]
# With fewer rows, a step mostly reads weights, and two decoders would read them twice.
_ROWS_WORTH_SHARING = 128


def _cost(request: Request) -> int:
    return len(request.source) * request.search.candidates


class _Half:
    """Its decoder is left alone while a step is under way."""

    def __init__(self, decoder: Decoder) -> None:
        self.decoder, self.free_rows, self.cost = decoder, decoder.free_rows, 0
        self.arrivals: list[Request] = []
        self.stepping: Future[Ended] | None = None

    def hand_over(self) -> None:
        self.decoder.add(self.arrivals)
        self.arrivals = []

    def account_for(self, ended: Ended) -> Ended:
        self.cost -= sum(_cost(request) for request, _ in ended)
        self.free_rows = self.decoder.free_rows - sum(request.search.candidates for request in self.arrivals)
        return ended


class Halves(Engine):
    def __init__(self, decoder: Decoder, pool: ThreadPoolExecutor | None = None) -> None:
        self._halves = [_Half(decoder), _Half(decoder.sibling())]
        self._pool = pool or ThreadPoolExecutor(2, "decoder")

    @property
    def busy(self) -> bool:
        return any(half.cost for half in self._halves)

    @property
    def free_rows(self) -> int:
        return sum(max(0, half.free_rows) for half in self._halves)

    def add(self, requests: Iterable[Request]) -> None:
        requests, fuller = list(requests), max(self._halves, key=lambda half: half.cost)
        rows = fuller.decoder.max_rows - fuller.free_rows + sum(request.search.candidates for request in requests)
        takers = self._halves if rows > _ROWS_WORTH_SHARING else [fuller]
        for request in requests:
            half = min(takers, key=lambda half: (half.free_rows <= 0, half.cost))
            half.arrivals.append(request)
            half.cost += _cost(request)
            half.free_rows -= request.search.candidates

    def step(self) -> Ended:
        """Returns once either half has taken a step. The other goes on meanwhile."""
        busy, threads = [half for half in self._halves if half.cost], torch.get_num_threads()
        for half in busy:
            if half.stepping is None:
                half.hand_over()
                if len(busy) == 1:
                    return half.account_for(half.decoder.step())
                half.stepping = self._pool.submit(_step, half.decoder, max(1, threads // 2))
        wait([half.stepping for half in busy if half.stepping], return_when=FIRST_COMPLETED)
        ended = []
        for half in busy:
            if half.stepping and half.stepping.done():
                stepped, half.stepping = half.stepping, None
                ended += half.account_for(stepped.result())
        return ended

    def clear(self) -> None:
        wait([half.stepping for half in self._halves if half.stepping])
        for half in self._halves:
            half.decoder.clear()
        self._halves = [_Half(half.decoder) for half in self._halves]

    def load(self, weights: Weights) -> None:
        self._halves[0].decoder.load(weights)

    def sibling(self) -> "Halves":
        return Halves(self._halves[0].decoder.sibling(), self._pool)


def _step(decoder: Decoder, threads: int) -> Ended:
    # The count holds for this thread alone, and setting it empties a cache of kernels.
    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)
    return decoder.step()
