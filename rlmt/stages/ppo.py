"""PPO with a per-token KL penalty and the pretraining-loss mix, on several samples per source."""

import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from rlmt.config.search import Search
from rlmt.config.stages import Ppo
from rlmt.errors import UserError
from rlmt.losses import ppo
from rlmt.models.adapters import adapters_off
from rlmt.models.policy import Policy, TokenGroup
from rlmt.stages.protocols import Figures, Trainer
from rlmt.stages.tuning import TuningStage, Workbench, batches_of_sources

# Mean exp(|rollout - trainer log-prob|). Rounding in bf16 stays below this; weights that did not arrive do not.
_BROKEN_SYNC = 1.05


@dataclass(frozen=True)
class _Episode(TokenGroup):
    """A source and its samples. Each column has an entry per sampled token."""

    reference_ids: Sequence[int]
    scores: Sequence[float]
    columns: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return super().size + len(self.reference_ids)


def _column(episodes: Sequence[_Episode], name: str, device: torch.device | None = None) -> Tensor:
    return torch.as_tensor(np.concatenate([episode.columns[name] for episode in episodes]), device=device)


def _by_episode(episodes: Sequence[_Episode], column: Tensor) -> list[np.ndarray]:
    return [part.numpy() for part in column.cpu().split([sum(episode.lengths) for episode in episodes])]


def _fill(episodes: Sequence[_Episode], name: str, parts: Sequence[np.ndarray]) -> None:
    for episode, part in zip(episodes, parts, strict=True):
        episode.columns[name] = part


class PpoStage(TuningStage):
    name = "ppo"
    settings: Ppo

    def __init__(self, settings: Ppo, bench: Workbench) -> None:
        batches = batches_of_sources(bench, settings.batch_sources, bench.reward_needs_references)
        super().__init__(settings, bench, batches)
        self.state["kl_weight"] = settings.kl_weight
        self._ahead: Future[tuple[list[_Episode], Figures]] | None = None

    def _policy(self, family: Any, dtype: torch.dtype) -> Policy:
        policy = Policy(family, dtype, with_value=True)
        policy.rate_factors = {"value.": self.settings.value_learning_rate / self.settings.learning_rate}
        return policy

    def _step(self, trainer: Trainer, index: int) -> Figures:
        settings, started = self.settings, time.perf_counter()
        self.push_weights(trainer)
        sync_seconds = time.perf_counter() - started
        episodes, figures = trainer.from_leader(partial(self._next_rollout, index))

        started = time.perf_counter()
        self._score(trainer, episodes)
        figures |= self._estimate_advantages(episodes)
        if figures["rollout_mismatch"] > _BROKEN_SYNC and not figures["stale_steps"]:
            raise UserError(
                f"ppo, step {index + 1}: the rollout actors do not have the trainer's weights: their token"
                f" probabilities differ by a mean factor of {figures['rollout_mismatch']:.2f}."
                " If rounding is the cause, set resources.precision=fp32; the same command then resumes."
            )

        updates = []
        order = np.random.default_rng([self.bench.seed, index])
        for _ in range(settings.passes):
            for rows in np.array_split(order.permutation(len(episodes)), min(settings.minibatches, len(episodes))):
                minibatch = [episodes[row] for row in rows]
                tokens = sum(sum(episode.lengths) for episode in minibatch)
                reference_tokens = max(1, sum(len(episode.reference_ids) for episode in minibatch))
                updates.append(trainer.update(minibatch, partial(self._loss, tokens, reference_tokens)))
        figures |= {name: fmean(update[name] for update in updates) for name in updates[0]}

        figures["kl_weight"] = self.state["kl_weight"]
        if settings.kl_target:
            self.state["kl_weight"] = ppo.adapted_kl_weight(figures["kl_weight"], figures["kl"], settings.kl_target)
        return figures | {"sync_seconds": sync_seconds, "update_seconds": time.perf_counter() - started}

    def _next_rollout(self, index: int) -> tuple[list[_Episode], Figures]:
        stale = self._ahead is not None
        episodes, figures = self._ahead.result() if self._ahead else self._roll_out(index, self.batches[index])
        if self.bench.overlap and index + 1 < self.steps:
            self._ahead = ThreadPoolExecutor(1).submit(self._roll_out, index + 1, self.batches[index + 1])
        return episodes, figures | {"stale_steps": int(stale)}

    def _roll_out(self, index: int, rows: np.ndarray) -> tuple[list[_Episode], Figures]:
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
            _Episode(
                example.source_ids,
                [sample.tokens for sample in samples],
                example.target_ids if settings.pretrain_weight else [],
                scores,
                {"rollout": np.concatenate([sample.logprobs for sample in samples], dtype=np.float32)},
            )
            for example, samples, scores in zip(examples, groups, self.rewards(examples, groups), strict=True)
        ]
        rewarded = time.perf_counter()
        if self.bench.reference:
            plain = [TokenGroup(episode.source, episode.targets) for episode in episodes]
            _fill(episodes, "reference", self.bench.reference.logprobs(plain, settings.temperature))
        return episodes, {
            **self.reward_counts(),
            "rollout_seconds": generated - started,
            "reward_seconds": rewarded - generated,
            "reference_seconds": time.perf_counter() - rewarded,
        }

    def _score(self, trainer: Trainer, episodes: list[_Episode]) -> None:
        """Adds the trainer's own log-probs and values, before any update."""

        def score(policy: Any, batch: Sequence[_Episode]) -> list[tuple[np.ndarray, np.ndarray]]:
            scores = policy(batch, self.settings.temperature)
            return list(zip(_by_episode(batch, scores.logprobs), _by_episode(batch, scores.values), strict=True))

        logprobs, values = zip(*trainer.map(episodes, score), strict=True)
        _fill(episodes, "old", logprobs)
        _fill(episodes, "values", values)
        if not self.bench.reference:
            # Without its adapters the policy is the start model.
            with adapters_off(self.policy.model):
                _fill(episodes, "reference", [logprobs for logprobs, _ in trainer.map(episodes, score)])

    def _estimate_advantages(self, episodes: list[_Episode]) -> Figures:
        settings = self.settings
        lengths = torch.tensor([length for episode in episodes for length in episode.lengths])
        is_token = torch.arange(int(lengths.max())) < lengths[:, None]
        old, reference, values, rollout = (
            pad_sequence(list(_column(episodes, name).split(lengths.tolist())), batch_first=True)
            for name in ("old", "reference", "values", "rollout")
        )
        scores = torch.tensor([episode.scores for episode in episodes])
        # How well a source can score depends on its reference, which the value head never sees.
        centred = scores - (scores.mean(1, keepdim=True) if settings.samples > 1 else scores.mean())
        rewards = ppo.token_rewards(centred.flatten(), old, reference, lengths, self.state["kl_weight"])
        advantages = ppo.generalised_advantages(rewards, values, settings.discount, settings.gae_lambda)
        weights = ppo.importance_weights(old, rollout, settings.importance_cap)
        _fill(episodes, "returns", _by_episode(episodes, (advantages + values)[is_token]))
        _fill(episodes, "advantages", _by_episode(episodes, ppo.whiten(advantages[is_token]) * weights[is_token]))
        return {
            "reward": scores.mean().item(),
            "kl": (old - reference).sum(1).mean().item(),
            "rollout_mismatch": (old - rollout)[is_token].abs().exp().mean().item(),
            "length": lengths.float().mean().item(),
            "tokens": lengths.sum().item(),
        }

    def _loss(self, tokens: int, reference_tokens: int, policy: Any, batch: Sequence[_Episode]) -> dict[str, Tensor]:
        settings = self.settings
        # The reference joins its source's tree, so the mix costs no second pass.
        groups = [
            replace(each, targets=[*each.targets, each.reference_ids]) if each.reference_ids else each for each in batch
        ]
        scores = policy(groups, settings.temperature)
        counts = [count for episode in batch for count in (sum(episode.lengths), len(episode.reference_ids))]
        device = scores.logprobs.device
        sampled = torch.as_tensor(np.repeat([True, False] * len(batch), counts), device=device)
        logprobs, values = scores.logprobs[sampled], scores.values[sampled]
        old, advantages, old_values, returns = (
            _column(batch, name, device) for name in ("old", "advantages", "values", "returns")
        )
        policy_loss = ppo.clipped_policy_loss(logprobs, old, advantages, settings.clip).sum() / tokens
        value_loss = ppo.clipped_value_loss(values, old_values, returns, settings.value_clip).sum() / tokens
        pretrain_loss = -scores.logprobs[~sampled].sum() / reference_tokens
        ratios = (logprobs.detach() - old).exp()
        return {
            "loss": policy_loss + settings.value_weight * value_loss + settings.pretrain_weight * pretrain_loss,
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "pretrain_loss": pretrain_loss,
            "ratio": ratios.sum() / tokens,
            "clipped": ((ratios - 1).abs() > settings.clip).sum() / tokens,
        }
