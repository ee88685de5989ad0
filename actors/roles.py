"""The rollout, reward and reference actors.

They keep nothing that a call does not bring: each call says what to build and which weights to hold. So an actor that
Ray has restarted catches up by itself, and the call that it was making is simply made again.
"""

import time
import uuid
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import ray

from actors.worker import set_threads
from rlmt.common.errors import UserError, describe_error

if TYPE_CHECKING:
    from torch import Tensor


def to_array(tensor: "Tensor") -> np.ndarray:
    """Views a tensor as an array, which Ray shares without a copy. numpy has no bf16, so int16 stands for it."""
    import torch

    return (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


def from_array(array: np.ndarray) -> "Tensor":
    import torch

    with warnings.catch_warnings(action="ignore"):  # The array is read-only, and is only read.
        tensor = torch.from_numpy(array)
    return tensor.view(torch.bfloat16) if tensor.dtype == torch.int16 else tensor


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
        # The ids, because holding the references would pin old weights in the object store.
        wanted = self._factory_id, [bucket.hex() for bucket in buckets]
        if buckets and wanted != self._holding:
            self._built.load({name: from_array(array) for part in ray.get(buckets) for name, array in part.items()})
            # Loading counts as transport.
            self._holding, self._busy_since = wanted, time.perf_counter()
        return self._built.candidates([sentence for sentence, _ in items], search, [seed for _, seed in items])

    def bf16_names(self, _: object) -> set[str]:
        return self._built.bf16_names

    def transfer(self, method: str, arguments: dict[str, Any]) -> None:
        self._holding = None
        self._built.decoder.transfer(method, arguments)


class RewardActor(RoleActor):
    def score(self, groups: list[Any]) -> Any:
        self._built.counts.clear()
        return self._built.score(groups), self._built.counts


class ReferenceActor(RoleActor):
    def logprobs(self, groups: list[Any], temperature: float) -> Any:
        return self._built.logprobs(groups, temperature)
