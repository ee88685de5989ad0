"""Two decoders on one model, each with half of the CPU's threads.

One decoder's threads meet after each of a step's hundreds of small operations, so all wait whenever the system
interrupts one. Two decoders never wait for each other.
"""

from collections.abc import Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

import numpy as np
import torch

from rlmt.decoding.decoder import Decoder
from rlmt.decoding.engine import Engine
from rlmt.decoding.request import Request
from rlmt.decoding.strategy import Ended
from rlmt.models.types import Weights

# With fewer rows, a step mostly reads weights, and two decoders would read them twice.
_ROWS_WORTH_SHARING = 128


def _cost(request: Request) -> int:
    return len(request.source) * request.search.candidates


class _Worker:
    """A decoder and the requests that wait for it, since it must be left alone while a step is under way."""

    def __init__(self, decoder: Decoder) -> None:
        self.decoder, self.free_rows, self.cost = decoder, decoder.free_rows, 0
        self.arrivals: list[Request] = []
        self.stepping: Future[Ended] | None = None

    def flush(self) -> None:
        self.decoder.add(self.arrivals)
        self.arrivals = []

    def record(self, ended: Ended) -> Ended:
        self.cost -= sum(_cost(request) for request, _ in ended)
        self.free_rows = self.decoder.free_rows - sum(request.search.candidates for request in self.arrivals)
        return ended


class DualDecoder(Engine):
    """An engine that shares its requests between two decoders, once there are enough for both."""

    def __init__(self, decoder: Decoder, pool: ThreadPoolExecutor | None = None) -> None:
        self._workers = [_Worker(decoder), _Worker(decoder.sibling())]
        self._pool = pool or ThreadPoolExecutor(2, "decoder")

    @property
    def busy(self) -> bool:
        return any(worker.cost for worker in self._workers)

    @property
    def free_rows(self) -> int:
        return sum(max(0, worker.free_rows) for worker in self._workers)

    def add(self, requests: Iterable[Request]) -> None:
        requests, fuller = list(requests), max(self._workers, key=lambda worker: worker.cost)
        rows = fuller.decoder.max_rows - fuller.free_rows + sum(request.search.candidates for request in requests)
        takers = self._workers if rows > _ROWS_WORTH_SHARING else [fuller]
        for request in requests:
            worker = min(takers, key=lambda worker: (worker.free_rows <= 0, worker.cost))
            worker.arrivals.append(request)
            worker.cost += _cost(request)
            worker.free_rows -= request.search.candidates

    def step(self) -> Ended:
        """Returns once either worker has taken a step. The other goes on meanwhile."""
        busy, threads = [worker for worker in self._workers if worker.cost], torch.get_num_threads()
        for worker in busy:
            if worker.stepping is None:
                worker.flush()
                if len(busy) == 1:
                    return worker.record(worker.decoder.step())
                worker.stepping = self._pool.submit(_step, worker.decoder, max(1, threads // 2))
        wait([worker.stepping for worker in busy if worker.stepping], return_when=FIRST_COMPLETED)
        ended = []
        for worker in busy:
            if worker.stepping and worker.stepping.done():
                stepped, worker.stepping = worker.stepping, None
                ended += worker.record(stepped.result())
        return ended

    def clear(self) -> None:
        wait([worker.stepping for worker in self._workers if worker.stepping])
        for worker in self._workers:
            worker.decoder.clear()
        self._workers = [_Worker(worker.decoder) for worker in self._workers]

    def load(self, weights: Weights) -> None:
        self._workers[0].decoder.load(weights)

    def attention(self, source: Sequence[int], targets: Sequence[Sequence[int]]) -> list[np.ndarray] | None:
        return self._workers[0].decoder.attention(source, targets)

    def sibling(self) -> "DualDecoder":
        return DualDecoder(self._workers[0].decoder.sibling(), self._pool)


def _step(decoder: Decoder, threads: int) -> Ended:
    # The count holds for this thread alone, and setting it empties a cache of kernels.
    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)
    return decoder.step()
