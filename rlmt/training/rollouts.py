"""Generates and scores translations with the policy that is being trained."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from rlmt.common.errors import UserError
from rlmt.config.search import Search
from rlmt.models.adapters import adapters_off, translator_weights
from rlmt.models.policy import TokenGroup, by_group
from rlmt.models.types import Weights
from rlmt.rewards.base import TextGroup
from rlmt.rewards.parts import with_part_means
from rlmt.training.examples import Example
from rlmt.training.protocols import Generator, Metrics, Trainer, Workers
from rlmt.translation.translator import Candidate

# The mean of exp(|rollout - trainer log-prob|). Rounding in bf16 stays below it; weights that did not arrive do not.
_BROKEN_SYNC = 1.05
# With overlap, every so many steps are generated in turn, as only those show whether the weights arrive. Fewer would
# find a broken sync sooner, and leave the hardware idle more often.
_CHECK_EVERY = 8


@dataclass(frozen=True)
class Rollout:
    """Some sources, each with its translations and their rewards."""

    examples: Sequence[Example]
    candidates: list[list[Candidate]]
    rewards: list[list[float]]
    metrics: Metrics


class Rollouts:
    """Keeps the generator's weights current, overlaps it with updates where that pays, and times it."""

    def __init__(self, trainer: Trainer, workers: Workers, seed: int) -> None:
        self.trainer, self._workers, self._seed = trainer, workers, seed
        self.is_stale = False
        """Whether the latest rollout came from the weights of the step before."""
        self._gathered: tuple[int, Weights] | None = None
        self._loaded: Weights | None = None
        self._ahead: Future[Rollout] | None = None
        self._metrics: Metrics = defaultdict(float)

    def weights(self) -> Weights:
        """Gives the current values of what the policy trains."""
        if self._gathered is None or self._gathered[0] != self.trainer.updates:
            self._gathered = self.trainer.updates, translator_weights(self.trainer.weights(), self.trainer.module)
        return self._gathered[1]

    def load(self, weights: Weights) -> Generator:
        """Gives the generator, idle and holding `weights`."""
        assert self._workers.generator
        wait([self._ahead] if self._ahead else [])
        if weights is not self._loaded:
            self._workers.generator.load(weights)
            self._loaded = weights
        return self._workers.generator

    def generate(self, examples: Sequence[Example], search: Search, step: int) -> Rollout:
        """Translates the examples with the current weights, and scores the translations."""
        return self._counted(self._roll_out(self.load(self.weights()), examples, search, step))

    def for_step(self, step: int, steps: int, batch: Callable[[int], Sequence[Example]], search: Search) -> Rollout:
        """Gives the rollout of `batch(step)`. With overlap, the next step's is made during this step's update."""
        generator, ahead, self._ahead = self.load(self.weights()), self._ahead, None
        rollout = self._counted(ahead.result()) if ahead else self.generate(batch(step), search, step)
        self.is_stale = ahead is not None
        self._metrics["stale_steps"] = int(self.is_stale)
        if self._workers.overlap and (step + 1) % _CHECK_EVERY and step + 2 < steps:
            self._ahead = ThreadPoolExecutor(1).submit(self._roll_out, generator, batch(step + 1), search, step + 1)
        return rollout

    def reference_logprobs(self, groups: Sequence[TokenGroup], temperature: float = 1) -> list[np.ndarray]:
        """Gives, for each group, the base model's log-probabilities of its targets' tokens, end to end."""
        started, plain = time.perf_counter(), [TokenGroup(group.source, group.targets) for group in groups]
        if self._workers.reference:
            logprobs = self._workers.reference.logprobs(plain, temperature)
        else:
            logprobs = self.trainer.map(plain, partial(_logprobs_without_adapters, temperature=temperature))
        self._metrics["reference_seconds"] += time.perf_counter() - started
        return logprobs

    def review(self, metrics: Metrics) -> Metrics:
        """Adds the step's times and reward counts. Stops the run if a loss's "rollout_mismatch" shows a broken sync."""
        if metrics.get("rollout_mismatch", 1) > _BROKEN_SYNC and not self.is_stale:
            raise UserError(
                "the rollout actors do not have the trainer's weights: their token probabilities differ by a mean"
                f" factor of {metrics['rollout_mismatch']:.2f}."
                " If rounding is the cause, set resources.precision=fp32; the same command then resumes."
            )
        own, self._metrics = self._metrics, defaultdict(float)
        return {**metrics, **with_part_means(own)}

    def _counted(self, rollout: Rollout) -> Rollout:
        for name, value in rollout.metrics.items():
            self._metrics[name] += value
        return rollout

    def _roll_out(self, generator: Generator, examples: Sequence[Example], search: Search, step: int) -> Rollout:
        reward, started = self._workers.reward, time.perf_counter()
        assert reward, "the stage's Needs name no reward"
        seeds = [(self._seed, step, example.index) for example in examples]
        groups = generator.candidates([example.source for example in examples], search, seeds)
        generated = time.perf_counter()
        reward.counts.clear()
        rewards = reward.score(
            [
                TextGroup(example.source, example.references, [c.text for c in group], [c.finished for c in group])
                for example, group in zip(examples, groups, strict=True)
            ]
        )
        seconds = {"rollout_seconds": generated - started, "reward_seconds": time.perf_counter() - generated}
        return Rollout(examples, groups, rewards, {**reward.counts, **seconds})


def _logprobs_without_adapters(policy: Any, groups: Sequence[TokenGroup], temperature: float) -> list[np.ndarray]:
    """Under LoRA, the policy without its adapters is the base model."""
    with adapters_off(policy):
        return by_group(policy(groups, temperature).logprobs, groups)
