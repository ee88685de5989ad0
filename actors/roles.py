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
from rlmt.common.errors import UserError, describe_error


@dataclass(frozen=True)
class Factory:
    """Builds what an actor holds. An actor builds anew when a call brings another `id`."""

    build: Callable[[], Any]
    id: uuid.UUID = field(default_factory=uuid.uuid4)


class RoleActor:
    def __init__(self, threads: int) -> None:
        set_threads(threads)
        self._built: Any = None
        self._factory_id: uuid.UUID | None = None

    def call(self, factory: Factory, method: str | None = None, *arguments: Any) -> tuple[Any, float]:
        """Builds if need be, and calls one of the methods below. Returns its result, and the seconds that it took."""
        try:
            if factory.id != self._factory_id:
                # The old one goes first: both may not fit.
                self._built = self._factory_id = None
                self._built, self._factory_id = factory.build(), factory.id
            self._busy_since = time.perf_counter()
            return method and getattr(self, method)(*arguments), time.perf_counter() - self._busy_since
        except ray.exceptions.RayError:
            raise
        except Exception as error:
            # No restart would mend it.
            raise UserError(describe_error(error)) from None


class RolloutActor(RoleActor):
    _holding: object = None

    def candidates(self, items: list[Any], buckets: list[ray.ObjectRef], search: Any) -> Any:
        import torch

        # The ids, because holding the references would pin old weights in the object store.
        wanted = self._factory_id, [bucket.hex() for bucket in buckets]
        if buckets and wanted != self._holding:
            with warnings.catch_warnings(action="ignore"):  # The arrays are read-only, and are only read.
                weights = {name: torch.from_numpy(array) for part in ray.get(buckets) for name, array in part.items()}
            self._built.load(weights)
            # Loading counts as transport.
            self._holding, self._busy_since = wanted, time.perf_counter()
        return self._built.candidates([sentence for sentence, _ in items], search, [seed for _, seed in items])

    def transfer(self, method: str, arguments: dict[str, Any]) -> None:
        self._built.decoder.transfer(method, arguments)


class RewardActor(RoleActor):
    def score(self, groups: list[Any]) -> Any:
        self._built.counts.clear()
        return self._built.score(groups), self._built.counts


class ReferenceActor(RoleActor):
    def logprobs(self, groups: list[Any], temperature: float) -> Any:
        return self._built.logprobs(groups, temperature)
