"""The rollout, reward and reference actors.

They keep nothing that a call does not bring: each call says what to build and which weights to hold. So an actor that
Ray has restarted catches up by itself, and the call that it was making is simply made again.
"""

import time
import uuid
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import ray

from actors.worker import set_threads


@dataclass(frozen=True)
class Factory:
    build: Callable[[], Any]
    id: uuid.UUID = field(default_factory=uuid.uuid4)


def _timed(work: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    started = time.perf_counter()
    return work(*arguments), time.perf_counter() - started


class _Role:
    def __init__(self, threads: int) -> None:
        set_threads(threads)
        self._built: Any = None
        self._recipe_id: uuid.UUID | None = None

    def prepare(self, recipe: Factory) -> None:
        if recipe.id != self._recipe_id:
            # The old one goes first: both may not fit.
            self._built = self._recipe_id = None
            self._built, self._recipe_id = recipe.build(), recipe.id


class RolloutActor(_Role):
    _holding: object = None

    def candidates(self, recipe: Factory, buckets: list[ray.ObjectRef], items: list[Any], search: Any) -> Any:
        import torch

        self.prepare(recipe)
        # The ids, because holding the references would pin old weights in the object store.
        wanted = recipe.id, [bucket.hex() for bucket in buckets]
        if buckets and wanted != self._holding:
            with warnings.catch_warnings(action="ignore"):  # The arrays are read-only, and are only read.
                weights = {name: torch.from_numpy(array) for part in ray.get(buckets) for name, array in part.items()}
            self._built.load(weights)
            self._holding = wanted
        return _timed(self._built.candidates, [sentence for sentence, _ in items], search, [seed for _, seed in items])

    def transfer(self, recipe: Factory, method: str, arguments: dict[str, Any]) -> None:
        self.prepare(recipe)
        self._built.decoder.transfer(method, arguments)


class RewardActor(_Role):
    def score(self, recipe: Factory, groups: list[Any]) -> Any:
        self.prepare(recipe)
        self._built.counts.clear()
        return _timed(lambda: (self._built.score(groups), self._built.counts))


class ReferenceActor(_Role):
    def logprobs(self, recipe: Factory, groups: list[Any], temperature: float) -> Any:
        self.prepare(recipe)
        return _timed(self._built.logprobs, groups, temperature)
