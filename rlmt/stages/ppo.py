"""PPO with a per-token KL penalty and the pretraining-loss mix, on several samples per source."""

import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlmt.common.errors import UserError
from rlmt.config.search import Search
from rlmt.config.stages import Ppo
from rlmt.losses import ppo
from rlmt.models.policy import Policy, TokenGroup, by_group
from rlmt.training.experience import Experience, column, estimate_advantages, fill
from rlmt.training.policy_stage import StageContext, TuningStage, batches_of_sources
from rlmt.training.protocols import Metrics, Trainer

# Mean exp(|rollout - trainer log-prob|). Rounding in bf16 stays below this; weights that did not arrive do not.
_BROKEN_SYNC = 1.05


def _sampled(episodes: Sequence[Experience]) -> list[Experience]:
    return [episode for episode in episodes if episode.targets]


def _without_ties(episodes: list[Experience]) -> list[Experience]:
    """Samples that all score alike have no advantage over their group. Their reference still counts."""
    kept = [
        episode if len(set(episode.scores)) > 1 else replace(episode, targets=[], columns={}) for episode in episodes
    ]
    return [episode for episode in kept if episode.targets or episode.reference_ids] if _sampled(kept) else episodes


class PpoStage(TuningStage):
    name = "ppo"
    settings: Ppo

    def __init__(self, settings: Ppo, bench: StageContext) -> None:
        batches = batches_of_sources(bench, settings.batch_sources, bench.reward_needs_references)
        super().__init__(settings, bench, batches)
        self.state["kl_weight"] = settings.kl_weight
        self._ahead: Future[tuple[list[Experience], Metrics]] | None = None
        self._has_critic = settings.baseline == "critic"
        # Otherwise the one update's own forward pass gives the old log-probs.
        self._scores_first = self._has_critic or settings.passes * settings.minibatches > 1

    def _policy(self, family: Any, dtype: torch.dtype) -> Policy:
        policy = Policy(family, dtype, with_value=self._has_critic)
        policy.rate_factors = {"value.": self.settings.value_learning_rate / self.settings.peak_rate}
        return policy

    def _step(self, trainer: Trainer, index: int) -> Metrics:
        settings = self.settings
        self.push_weights(trainer)
        episodes, figures = trainer.from_leader(partial(self._next_rollout, index))

        started, sampled = time.perf_counter(), _sampled(episodes)
        if self._scores_first:
            self._score(trainer, sampled)
        if settings.kl_weight and not self.bench.reference:
            fill(sampled, "reference", self.reference_logprobs(trainer, sampled, settings.temperature))
        divergences = estimate_advantages(sampled, settings, self.state["kl_weight"])

        updates = []
        order = np.random.default_rng([self.bench.seed, index])
        for _ in range(settings.passes):
            for rows in np.array_split(order.permutation(len(episodes)), min(settings.minibatches, len(episodes))):
                minibatch = [episodes[row] for row in rows]
                tokens = max(1, sum(sum(episode.lengths) for episode in minibatch))
                reference_tokens = max(1, sum(len(episode.reference_ids) for episode in minibatch))
                updates.append(trainer.update(minibatch, partial(self._loss, tokens, reference_tokens)))
        figures |= {name: fmean(update[name] for update in updates) for name in updates[0]}

        figures["rollout_mismatch"] = 1 + figures.pop("rollout_error")
        if figures["rollout_mismatch"] > _BROKEN_SYNC and not figures["stale_steps"]:
            raise UserError(
                f"ppo, step {index + 1}: the rollout actors do not have the trainer's weights: their token"
                f" probabilities differ by a mean factor of {figures['rollout_mismatch']:.2f}."
                " If rounding is the cause, set resources.precision=fp32; the same command then resumes."
            )
        if settings.kl_weight:
            figures |= {"kl": divergences.mean().item(), "kl_weight": self.state["kl_weight"]}
        if settings.kl_target:
            self.state["kl_weight"] = ppo.adapted_kl_weight(figures["kl_weight"], figures["kl"], settings.kl_target)
        return figures | {"update_seconds": time.perf_counter() - started}

    def _next_rollout(self, index: int) -> tuple[list[Experience], Metrics]:
        stale = self._ahead is not None
        episodes, figures = self._ahead.result() if self._ahead else self._roll_out(index, self.batches[index])
        if self.bench.overlap and index + 1 < self.steps:
            self._ahead = ThreadPoolExecutor(1).submit(self._roll_out, index + 1, self.batches[index + 1])
        return episodes, figures | {"stale_steps": int(stale)}

    def _roll_out(self, index: int, rows: np.ndarray) -> tuple[list[Experience], Metrics]:
        settings, examples = self.settings, self.bench.examples.take(rows)
        search = Search(
            method="sample",
            candidates=settings.samples,
            temperature=settings.temperature,
            max_length_ratio=self.bench.start.search.max_length_ratio,
        )
        started = time.perf_counter()
        groups = self.generate(examples, search, index)
        generated = time.perf_counter()
        episodes = [
            Experience(
                example.source_ids,
                [sample.tokens for sample in samples],
                example.target_ids if settings.pretrain_weight else [],
                scores,
                {"rollout": np.concatenate([sample.logprobs for sample in samples], dtype=np.float32)},
            )
            for example, samples, scores in zip(examples, groups, self.rewards(examples, groups), strict=True)
        ]
        rewarded = time.perf_counter()
        lengths = [length for episode in episodes for length in episode.lengths]
        reward = fmean(score for episode in episodes for score in episode.scores)
        episodes = episodes if self._has_critic else _without_ties(episodes)
        if self.bench.reference:
            plain = [TokenGroup(episode.source, episode.targets) for episode in _sampled(episodes)]
            fill(_sampled(episodes), "reference", self.bench.reference.logprobs(plain, settings.temperature))
        return episodes, {
            **self.reward_counts(),
            "reward": reward,
            "length": fmean(lengths),
            "tokens": sum(lengths),
            "rollout_seconds": generated - started,
            "reward_seconds": rewarded - generated,
            "reference_seconds": time.perf_counter() - rewarded,
        }

    def _score(self, trainer: Trainer, episodes: list[Experience]) -> None:
        """Adds the trainer's own log-probs and values, before any update."""

        def score(policy: Any, batch: Sequence[Experience]) -> list[tuple[np.ndarray, np.ndarray]]:
            scores = policy(batch, self.settings.temperature)
            return list(zip(by_group(scores.logprobs, batch), by_group(scores.values, batch), strict=True))

        logprobs, values = zip(*trainer.map(episodes, score), strict=True)
        fill(episodes, "old", logprobs)
        fill(episodes, "values", values)

    def _loss(self, tokens: int, reference_tokens: int, policy: Any, batch: Sequence[Experience]) -> dict[str, Tensor]:
        settings = self.settings
        # The reference joins its source's tree, so the mix costs no second pass.
        groups = [
            replace(each, targets=[*each.targets, each.reference_ids]) if each.reference_ids else each for each in batch
        ]
        scores = policy(groups, settings.temperature)
        counts = [count for episode in batch for count in (sum(episode.lengths), len(episode.reference_ids))]
        device = scores.logprobs.device
        sampled = torch.as_tensor(np.repeat([True, False] * len(batch), counts), device=device)
        stored = partial(column, batch, device=device)
        logprobs, rollout = scores.logprobs[sampled], stored("rollout")
        old = stored("old") if self._scores_first else logprobs.detach()
        advantages = stored("advantages") * ppo.importance_weights(old, rollout, settings.importance_cap)
        ratios = (logprobs.detach() - old).exp()
        figures = {
            "policy_loss": ppo.clipped_policy_loss(logprobs, old, advantages, settings.clip).sum() / tokens,
            "pretrain_loss": -scores.logprobs[~sampled].sum() / reference_tokens,
            "ratio": ratios.sum() / tokens,
            "clipped": ((ratios - 1).abs() > settings.clip).sum() / tokens,
            "rollout_error": (old - rollout).abs().expm1().sum() / tokens,
        }
        loss = figures["policy_loss"] + settings.pretrain_weight * figures["pretrain_loss"]
        if self._has_critic:
            values = scores.values[sampled], stored("values"), stored("returns")
            figures["value_loss"] = ppo.clipped_value_loss(*values, settings.value_clip).sum() / tokens
            loss = loss + settings.value_weight * figures["value_loss"]
        return {"loss": loss, **figures}
