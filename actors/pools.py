"""The generator, reward and reference protocols, each spread over a role's actors."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import ray

from actors.placement import Allocation
from actors.roles import Factory, ReferenceActor, RewardActor, RolloutActor, to_array
from actors.survey import OWN_GPUS_ONLY, on_node
from rlmt.common.errors import UserError
from rlmt.common.progress import Progress
from rlmt.config.search import Search
from rlmt.models.adapters import UP
from rlmt.models.policy import TokenGroup
from rlmt.models.types import Weights
from rlmt.models.weights import in_bf16, in_buckets
from rlmt.rewards.base import TextGroup
from rlmt.translation.translator import Candidate, Seed

_CLASSES = {"rollout": RolloutActor, "reward": RewardActor, "reference": ReferenceActor}
# Weights travel in objects of this size. Larger ones are fewer, and need more free room in the object store.
_BUCKET_BYTES = 1 << 28


def start_actors(role: str, allocation: Allocation, restarts: int) -> list[Any]:
    """Starts a role's actors, which belong to the caller and end with it."""
    remote = ray.remote(num_cpus=allocation.cpus, num_gpus=allocation.gpus, max_restarts=restarts, max_task_retries=-1)
    places = [on_node(node, soft=True) for node in allocation.nodes] or [None] * allocation.count
    actor, runtime_env = remote(_CLASSES[role]), {"env_vars": OWN_GPUS_ONLY}
    return [
        actor.options(name=f"{role}-{index}", scheduling_strategy=place, runtime_env=runtime_env).remote(
            allocation.threads
        )
        for index, place in enumerate(places)
    ]


class _Pool:
    role: str
    patience = 300.0
    """Seconds until the user hears what a call waits for. With fewer, healthy runs on a CPU would say it too."""
    transport_seconds = 0.0
    """What this process has spent on all pools' calls and weights, beyond the actors' own work."""

    def __init__(self, actors: Sequence[Any], build: Callable[[], Any], progress: Progress, what: str) -> None:
        """`what` names the work of the thing that `build` makes, for messages."""
        self._actors, self._factory, self._progress, self._what = actors, Factory(build), progress, what
        # They load while the trainer starts. A failure here comes again with the first call.
        for actor in actors:
            actor.call.remote(self._factory)

    def _scatter(self, method: str, items: Sequence[Any], *arguments: Any) -> list[Any]:
        """Gives each actor's answer for its share. Items are dealt out in turn, which evens out their lengths."""
        shares = [list(items[index :: len(self._actors)]) for index in range(min(len(items), len(self._actors)))]
        started, patience = time.perf_counter(), self.patience
        calls = [
            self._actors[index].call.remote(self._factory, method, share, *arguments)
            for index, share in enumerate(shares)
        ]
        while True:
            try:
                answers = ray.get(calls, timeout=patience)
                break
            except ray.exceptions.GetTimeoutError:
                self._progress.note(f"waiting for {self._what}, for {time.perf_counter() - started:.0f} s so far")
                patience *= 2
            except ray.exceptions.RayTaskError as error:
                raise error.cause from None
            except ray.exceptions.ActorDiedError:
                raise UserError(
                    f"a {self.role} actor keeps dying in {self._what}: it crashes, exits or runs out of memory"
                ) from None
        _Pool.transport_seconds += time.perf_counter() - started - max((busy for _, busy in answers), default=0)
        return [answer for answer, _ in answers]


def transport_clock() -> float:
    return _Pool.transport_seconds


def _in_order(shares: Sequence[Sequence[Any]]) -> list[Any]:
    return [shares[index % len(shares)][index // len(shares)] for index in range(sum(map(len, shares)))]


class RolloutPool(_Pool):
    role = "rollout"
    _buckets: Sequence[ray.ObjectRef] = ()

    @cached_property
    def _bf16_names(self) -> set[str]:
        """What every actor rounds anyway. The answer comes once all have loaded their model."""
        return set.intersection(*self._scatter("bf16_names", range(len(self._actors))))

    def load(self, weights: Weights) -> None:
        rounded, started = in_bf16(weights, self._bf16_names), time.perf_counter()
        self._buckets = ()
        self._send(rounded)
        _Pool.transport_seconds += time.perf_counter() - started

    def _send(self, weights: Weights) -> None:
        """Puts the weights into the object store, from which each node fetches them once."""
        self._buckets = [
            ray.put({name: to_array(tensor) for name, tensor in bucket.items()})
            for bucket in in_buckets(weights, _BUCKET_BYTES)
        ]

    def candidates(
        self, sentences: Sequence[str], search: Search, seeds: Sequence[Seed] | None = None
    ) -> list[list[Candidate]]:
        items = list(zip(sentences, seeds or [(0,)] * len(sentences), strict=True))
        return _in_order(self._scatter("candidates", items, list(self._buckets), search))


class GpuRolloutPool(RolloutPool):
    """Sends weights over NCCL. An actor that Ray restarts has left its group, so the run stops, to be resumed."""

    def __init__(self, *arguments: Any, gpus_each: int) -> None:
        super().__init__(*arguments)
        self._gpus_each = gpus_each

    @cached_property
    def _transfer(self) -> Any:
        from actors.vllm_engine import GpuTransfer

        def call(actor: Any, method: str, **arguments: Any) -> None:
            ray.get(actor.call.options(max_task_retries=0).remote(self._factory, "transfer", method, arguments))

        return GpuTransfer([partial(call, actor) for actor in self._actors], self._gpus_each)

    def _send(self, weights: Weights) -> None:
        # vLLM's transfer takes only whole matrices. The actors merge adapters themselves.
        if weights and not any(name.endswith(UP) for name in weights):
            self._transfer.send(weights)
        else:
            super()._send(weights)


class RewardPool(_Pool):
    # A user's own function can hang.
    role, patience = "reward", 30.0

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.counts: Counter[str] = Counter()

    def score(self, groups: Sequence[TextGroup]) -> list[list[float]]:
        answers = self._scatter("score", groups)
        for _, counts in answers:
            self.counts.update(counts)
        return _in_order([scores for scores, _ in answers])


class ReferencePool(_Pool):
    role = "reference"

    def logprobs(self, groups: Sequence[TokenGroup], temperature: float) -> list[np.ndarray]:
        return _in_order(self._scatter("logprobs", groups, temperature))
