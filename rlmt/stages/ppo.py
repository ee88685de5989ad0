"""PPO (Schulman et al. 2017) with a per-token KL penalty and the pretraining-loss mix (Ouyang et al. 2022)."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlmt.config.search import Search
from rlmt.config.stages import Ppo
from rlmt.data.batching import Batches
from rlmt.losses import ppo
from rlmt.models.family import Family
from rlmt.models.policy import Policy, TokenGroup, by_group
from rlmt.preferences.scope import Scope
from rlmt.rewards.base import reward_metric
from rlmt.training.examples import Example
from rlmt.training.experience import Experience, column, padded_column, set_column
from rlmt.training.policy_stage import PolicyStage, usable_rows
from rlmt.training.protocols import Trainer, Update, Workers
from rlmt.training.replay import Replay
from rlmt.training.selector import Selector
from rlmt.training.stage import StageContext, Step

# The usual length against a learned reward, in passes over the rankings. Longer finds more of that model's flaws.
_PASSES, _FEWEST_STEPS = 2, 24


class PpoStage(PolicyStage):
    settings: Ppo

    def __init__(self, settings: Ppo, context: StageContext) -> None:
        rows, examples = usable_rows(context), context.examples
        first_added = len(examples) - context.added_examples
        self._scope = context.feedback.scope if context.feedback and settings.replay else Scope()
        # A reward that was learned on one topic can only be gamed on others.
        is_narrow = bool(self._scope.topic) and settings.reward.uses_own_reward_model
        if is_narrow:
            on_topic = np.fromiter(map(self._scope.has_topic, examples.sources()), bool)
            rows = kept if len(kept := rows[on_topic[rows] | (rows >= first_added)]) else rows
        usual_steps = max(_PASSES * len(context.rankings) // settings.batch_sources, _FEWEST_STEPS)
        super().__init__(settings, context, Batches(rows, settings.batch_sources, context.seed), usual_steps)
        self._replay = Replay(context, round(settings.replay * settings.batch_sources) * is_narrow, self.steps)
        # What people wrote comes in every step, however small a part of the sources it is.
        written = rows[(rows >= first_added) & (examples.target_lengths[rows] > 0)]
        has_written = len(written) and settings.pretrain_weight
        self._written = Batches(written, settings.batch_sources, context.seed + 1) if has_written else None
        self.state["kl_weight"] = settings.kl_weight
        self._has_critic = settings.baseline == "critic"
        self._sampling = Search(
            method="sample",
            candidates=settings.samples,
            temperature=settings.temperature,
            max_length_ratio=context.base.search.max_length_ratio,
        )

    def make_policy(self, family: Family, dtype: torch.dtype) -> Policy:
        policy = Policy(family, dtype, with_value=self._has_critic)
        policy.rate_factors = {"value.": self.settings.value_learning_rate / self.settings.peak_rate}
        return policy

    def start(self, trainer: Trainer, workers: Workers) -> Selector:
        selector = super().start(trainer, workers)
        self._replay.start(self.rollouts, self.unknown)
        return selector

    def prepare(self, step: int) -> Step:
        """Samples translations, scores them, and estimates each token's advantage."""
        settings, rollout = self.settings, self.rollouts.for_step(step, self.steps, self.batch, self._sampling)
        experiences = [
            Experience(
                example.source_ids,
                [sample.tokens for sample in samples],
                example.target_ids if settings.pretrain_weight and not self._is_overruled(example) else [],
                {"rollout": np.concatenate([sample.logprobs for sample in samples], dtype=np.float32)},
            )
            for example, samples in zip(rollout.examples, rollout.candidates, strict=True)
        ]
        # A single update on the policy's own samples gets the old log-probs from its forward pass.
        if self._has_critic or settings.passes * settings.minibatches > 1 or self.rollouts.is_stale:
            logprobs, values = zip(*self.rollouts.trainer.map(experiences, partial(_score, settings)), strict=True)
            set_column(experiences, "old", logprobs)
            set_column(experiences, "values", values)
        lengths = [length for experience in experiences for length in experience.lengths]
        metrics = {**reward_metric(rollout.rewards), "length": fmean(lengths), "tokens": sum(lengths)}

        kl_weight, logprobs = self.state["kl_weight"], "old" if "old" in experiences[0].columns else "rollout"
        log_ratios = torch.zeros(len(lengths), max(lengths))
        if kl_weight:
            set_column(experiences, "reference", self.rollouts.reference_logprobs(experiences, settings.temperature))
            log_ratios = padded_column(experiences, logprobs) - padded_column(experiences, "reference")
            metrics |= {"kl": log_ratios.sum(1).mean().item(), "kl_weight": kl_weight}
        if settings.kl_target:
            self.state["kl_weight"] = ppo.adapted_kl_weight(kl_weight, metrics["kl"], settings.kl_target)
        self._add_advantages(experiences, torch.tensor(rollout.rewards, dtype=torch.float32), log_ratios, kl_weight)
        return Step(list(self._minibatches(experiences, step)), metrics)

    def loss(self, model: Any, items: Sequence[Experience]) -> dict[str, Tensor]:
        """The clipped policy loss, the references' cross-entropy, and with a critic the clipped value loss."""
        settings, groups, temperatures = self.settings, [], []
        # A reference joins its source's tree, so the mix costs no second pass. It is scored as the model is served.
        for item in items:
            references = [item.reference_ids] if item.reference_ids else []
            groups.append(TokenGroup(item.source, [*item.targets, *references]))
            temperatures += [settings.temperature] * len(item.targets) + [1.0] * len(references)
        scores = model(groups, temperatures)
        counts = [count for item in items for count in (item.target_tokens, len(item.reference_ids))]
        sampled = torch.as_tensor(np.repeat([True, False] * len(items), counts), device=scores.logprobs.device)
        stored = partial(column, items, device=sampled.device)

        logprobs, rollout = scores.logprobs[sampled], stored("rollout")
        old = stored("old") if "old" in items[0].columns else logprobs.detach()
        advantages = stored("advantages") * ppo.importance_weights(old, rollout, settings.importance_cap)
        ratios = (logprobs.detach() - old).exp()
        scales = np.repeat([item.reference_scale for item in items], counts[1::2])
        cross_entropies = -scores.logprobs[~sampled] * logprobs.new_tensor(scales)
        replayed = torch.as_tensor(np.repeat([item.is_replayed for item in items], counts[1::2]), device=sampled.device)
        terms = {
            "policy_loss": ppo.clipped_policy_loss(logprobs, old, advantages, settings.clip).sum(),
            "pretrain_loss": cross_entropies[~replayed].sum(),
            "replay_loss": cross_entropies[replayed].sum(),
            "ratio": ratios.sum(),
            "clipped": ((ratios - 1).abs() > settings.clip).sum(),
            "rollout_mismatch": (old - rollout).abs().exp().sum(),
        }
        loss = terms["policy_loss"] + settings.pretrain_weight * terms["pretrain_loss"] + terms["replay_loss"]
        if self._has_critic:
            values = scores.values[sampled], stored("values"), stored("returns")
            terms["value_loss"] = ppo.clipped_value_loss(*values, settings.value_clip).sum()
            loss = loss + settings.value_weight * terms["value_loss"]
        return {"loss": loss, **terms}

    def _add_advantages(
        self, experiences: Sequence[Experience], scores: Tensor, log_ratios: Tensor, kl_weight: float
    ) -> None:
        """`scores` is [sources, samples], and `log_ratios` to the base model [sources x samples, longest]."""
        settings, lengths = self.settings, torch.tensor([length for each in experiences for length in each.lengths])
        # How well a source can score depends on its reference, which the value head never sees.
        centred = scores - (scores.nanmean(1, keepdim=True) if settings.samples > 1 else scores.nanmean())
        rewards = ppo.token_rewards(centred.flatten(), log_ratios, lengths, kl_weight)
        # Where all scores tie, only the penalty is left, and less than a nat of it must not become a full-sized push.
        least_spread = max(kl_weight, ppo.ROUNDING)
        if self._has_critic:
            values, is_token = padded_column(experiences, "values"), torch.arange(rewards.shape[1]) < lengths[:, None]
            advantages = ppo.generalised_advantages(rewards, values, settings.discount, settings.gae_lambda)
            set_column(experiences, "returns", by_group((advantages.nan_to_num() + values)[is_token], experiences))
            advantages = ppo.whiten(advantages[is_token], least_spread)
        else:
            returns, each_alone = rewards.sum(1).view_as(scores), settings.baseline == "grpo"
            advantages = ppo.group_advantages(returns, each_alone, least_spread).flatten().repeat_interleave(lengths)
        is_known = [token != self.unknown for each in experiences for target in each.targets for token in target]
        # A sample that could not be scored is NaN up to here, and teaches nothing.
        set_column(experiences, "advantages", by_group(advantages.nan_to_num() * torch.tensor(is_known), experiences))

    def _is_overruled(self, example: Example) -> bool:
        return any(map(self._scope.rejects, example.references[:1]))

    def _minibatches(self, experiences: Sequence[Experience], step: int) -> Iterator[Update]:
        """Shares out the experiences, and with them the pairs that have only cross-entropy."""
        order, count = np.random.default_rng([self.seed, step]), min(self.settings.minibatches, len(experiences))
        empty = {name: values[:0] for name, values in experiences[0].columns.items()}
        written = self.examples.take(self._written[step]) if self._written else []
        pairs = [Experience(each.source_ids, [], each.target_ids, empty) for each in written]
        pairs += [Experience(each.source, [], each.targets[0], empty, is_replayed=True) for each in self._replay[step]]
        for _ in range(self.settings.passes):
            for place, rows in enumerate(np.array_split(order.permutation(len(experiences)), count)):
                items = [*(experiences[row] for row in rows.tolist()), *pairs[place::count]]
                tokens, by_kind = sum(item.target_tokens for item in items), Counter[bool]()
                for item in items:
                    by_kind[item.is_replayed] += len(item.reference_ids)
                scaled = [replace(item, reference_scale=tokens / max(1, by_kind[item.is_replayed])) for item in items]
                yield Update(scaled, tokens)


def _score(settings: Ppo, policy: Any, items: Sequence[Experience]) -> list[tuple[np.ndarray, np.ndarray]]:
    """Gives each item's log-probs and values, [tokens] each, before any update on it."""
    scores = policy(items, settings.temperature)
    return list(zip(by_group(scores.logprobs, items), by_group(scores.values, items), strict=True))
