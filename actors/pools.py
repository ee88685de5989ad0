"""The stages' protocols, each spread over a role's actors."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import ray

from actors.placement import Allocation
from actors.roles import Factory, ReferenceActor, RewardActor, RolloutActor
from actors.survey import on_node
from rlmt.common.errors import UserError
from rlmt.common.languages import LanguagePair
from rlmt.config.rewards import RewardSpec
from rlmt.config.search import Search
from rlmt.data.batching import even_parts
from rlmt.models.card import Card
from rlmt.models.policy import TokenGroup
from rlmt.models.reference import FrozenReference
from rlmt.models.types import Weights
from rlmt.rewards.base import TextGroup
from rlmt.rewards.build import build_reward
from rlmt.translation.translator import Candidate, Seed, Translator

_CLASSES = {"rollout": RolloutActor, "reward": RewardActor, "reference": ReferenceActor}
_BUCKET_BYTES = 1 << 28


def start_actors(role: str, seats: Allocation, restarts: int) -> list[Any]:
    """They belong to the caller, and end with it."""
    remote = ray.remote(num_cpus=seats.cpus, num_gpus=seats.gpus, max_restarts=restarts, max_task_retries=-1)
    places = [on_node(node, soft=True) for node in seats.nodes] or [None] * seats.count
    actor = remote(_CLASSES[role])
    return [
        actor.options(name=f"{role}-{index}", scheduling_strategy=place).remote(seats.threads)
        for index, place in enumerate(places)
    ]


class _Pool:
    transport_seconds = 0.0
    """What this process has spent on all pools' calls and weights, beyond the actors' own work."""

    def __init__(self, actors: Sequence[Any], build: Callable[[], Any]) -> None:
        self._actors, self._recipe = actors, Factory(build)
        # They load while the trainer starts. A failure here comes again with the first call.
        for actor in actors:
            actor.prepare.remote(self._recipe)

    def _deal(self, items: Sequence[Any], call: Callable[[Any, list[Any]], ray.ObjectRef]) -> list[Any]:
        """Each actor's answer, with the items dealt out in turn, which evens out their lengths."""
        hands = [list(items[index :: len(self._actors)]) for index in range(len(self._actors))]
        started = time.perf_counter()
        try:
            answers = ray.get([call(actor, hand) for actor, hand in zip(self._actors, hands, strict=True) if hand])
        except ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, UserError):
                raise error.cause from None
            if isinstance(error.cause, ray.exceptions.RayError):
                raise
            # Often the user's own reward function, and no restart of the ranks would mend it.
            raise UserError(f"an actor failed:\n{error.traceback_str}") from None
        _Pool.transport_seconds += time.perf_counter() - started - max((busy for _, busy in answers), default=0)
        return [answer for answer, _ in answers]


def transport_clock() -> float:
    return _Pool.transport_seconds


def _in_order(hands: Sequence[Sequence[Any]]) -> list[Any]:
    return [hands[index % len(hands)][index // len(hands)] for index in range(sum(map(len, hands)))]


class RolloutPool(_Pool):
    def __init__(self, actors: Sequence[Any], build: Callable[[], Translator]) -> None:
        super().__init__(actors, build)
        self._buckets: list[ray.ObjectRef] = []

    def load(self, weights: Weights) -> None:
        """Through the object store, from which each node fetches them once."""
        started = time.perf_counter()
        arrays = [(name, tensor.numpy()) for name, tensor in weights.items()]
        sizes = [array.nbytes for _, array in arrays]
        self._buckets = [ray.put(dict(arrays[part])) for part in even_parts(sizes, 1 + sum(sizes) // _BUCKET_BYTES)]
        _Pool.transport_seconds += time.perf_counter() - started

    def candidates(
        self, sentences: Sequence[str], search: Search, seeds: Sequence[Seed] | None = None
    ) -> list[list[Candidate]]:
        items, buckets = list(zip(sentences, seeds or [(0,)] * len(sentences), strict=True)), self._buckets
        return _in_order(
            self._deal(items, lambda actor, hand: actor.candidates.remote(self._recipe, buckets, hand, search))
        )


class GpuRolloutPool(RolloutPool):
    """An actor that Ray restarts has left its NCCL group, so the run stops and has to be resumed."""

    def __init__(self, actors: Sequence[Any], build: Callable[[], Translator], gpus_each: int) -> None:
        super().__init__(actors, build)
        self._gpus_each = gpus_each

    @cached_property
    def _transfer(self) -> Any:
        from actors.vllm_engine import GpuTransfer

        def call(actor: Any, method: str, **arguments: Any) -> None:
            ray.get(actor.transfer.options(max_task_retries=0).remote(self._recipe, method, arguments))

        return GpuTransfer([partial(call, actor) for actor in self._actors], self._gpus_each)

    def load(self, weights: Weights) -> None:
        self._transfer.send(weights)


class RewardPool(_Pool):
    def __init__(self, actors: Sequence[Any], spec: RewardSpec, languages: LanguagePair, reward_model: Path) -> None:
        super().__init__(actors, partial(build_reward, spec, languages, reward_model))
        self.counts: Counter[str] = Counter()

    def score(self, groups: Sequence[TextGroup]) -> list[list[float]]:
        answers = self._deal(groups, lambda actor, hand: actor.score.remote(self._recipe, hand))
        for _, counts in answers:
            self.counts += counts
        return _in_order([scores for scores, _ in answers])


class ReferencePool(_Pool):
    def __init__(self, actors: Sequence[Any], card: Card, precision: str) -> None:
        super().__init__(actors, partial(FrozenReference, card, precision))

    def logprobs(self, groups: Sequence[TokenGroup], temperature: float) -> list[np.ndarray]:
        return _in_order(self._deal(groups, lambda actor, hand: actor.logprobs.remote(self._recipe, hand, temperature)))
