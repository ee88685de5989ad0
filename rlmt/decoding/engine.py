"""What decodes requests: rlmt's own decoder, or vLLM."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

import numpy as np

from rlmt.decoding.request import Hypothesis, Request
from rlmt.models.types import Weights


class Engine(ABC):
    """A queue of requests, token ids in and out. Not thread-safe: one thread adds and steps."""

    @property
    @abstractmethod
    def busy(self) -> bool:
        """Whether any request has yet to be returned."""

    @property
    @abstractmethod
    def free_rows(self) -> int:
        """How many more candidates the next step would admit, for callers that keep a queue of their own."""

    @abstractmethod
    def add(self, requests: Iterable[Request]) -> None:
        """Queues requests, to be admitted in order. Neighbours of similar length waste the least."""

    @abstractmethod
    def step(self) -> list[tuple[Request, list[Hypothesis]]]:
        """Decodes one more token of every live prefix, or a few, and returns the requests that ended."""

    @abstractmethod
    def clear(self) -> None:
        """Drops every request."""

    @abstractmethod
    def load(self, weights: Weights) -> None:
        """Replaces the model's weights, for its siblings too."""

    @abstractmethod
    def sibling(self) -> "Engine":
        """Returns another queue on the same weights."""

    def attention(self, source: Sequence[int], targets: Sequence[Sequence[int]]) -> list[np.ndarray] | None:
        """Gives each target's attention to the source, [target tokens, source tokens], if the model has an encoder."""
        return None

    def generate(self, requests: Sequence[Request]) -> list[list[Hypothesis]]:
        """Returns each request's hypotheses: samples in the order drawn, beams best first."""
        results: dict[Request, list[Hypothesis]] = {}
        # Longest first, so that the stragglers end while short sentences still fill the batch.
        self.add(sorted(requests, key=lambda request: -len(request.source)))
        try:
            while self.busy:
                results.update(self.step())
        finally:
            self.clear()
        return [results[request] for request in requests]
