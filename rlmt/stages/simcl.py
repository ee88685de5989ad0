"""SimCLNMT (Xu and Zhang 2024): teaches the model to rank its own candidates as the reward does."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from torch import Tensor

from rlmt.config.stages import Simcl
from rlmt.data.batching import Batches
from rlmt.losses.cross_entropy import smoothed_cross_entropy
from rlmt.losses.ranking import ranking_loss, risk_loss, sequence_scores
from rlmt.models.policy import TokenGroup
from rlmt.rewards.base import reward_metric
from rlmt.training.candidates import CandidateCache
from rlmt.training.policy_stage import PolicyStage, usable_rows
from rlmt.training.protocols import Trainer, Update, Workers
from rlmt.training.selector import Selector
from rlmt.training.stage import StageContext, Step


@dataclass(frozen=True)
class RankedGroup(TokenGroup):
    """A source whose targets are its candidates, and then its reference if that is trained on."""

    rewards: Sequence[float]


class SimclStage(PolicyStage):
    settings: Simcl

    def __init__(self, settings: Simcl, context: StageContext) -> None:
        super().__init__(settings, context, Batches(usable_rows(context), settings.batch_sources, context.seed))

    def start(self, trainer: Trainer, workers: Workers) -> Selector:
        period = self.settings.regenerate_every or self.steps
        self._candidates = CandidateCache(self, self.settings.search, period, workers.progress)
        return super().start(trainer, workers)

    def prepare(self, step: int) -> Step:
        """Pairs each source's scored candidates with its reference."""
        candidates, groups, reference_tokens = self._candidates.for_step(step), [], 0.0
        for example, ranked in zip(self.batch(step), candidates, strict=True):
            ranked = ranked.without(self.unknown)
            ranked = ranked.distinct() if self.settings.objective == "risk" else ranked
            # Candidates that all tie have no order to teach.
            rewards = ranked.rewards if len(set(ranked.rewards)) > 1 else []
            targets = ranked.tokens[: len(rewards)] + ([example.target_ids] if self.settings.xent_weight else [])
            groups.append(RankedGroup(example.source_ids, targets or ranked.tokens[:1], rewards))
            reference_tokens += len(example.target_ids) or fmean(map(len, ranked.tokens))
        reward = reward_metric(ranked.rewards for ranked in candidates)
        tokens = sum(group.target_tokens for group in groups)
        # As in the paper's code, both terms are sums, divided by the step's reference tokens.
        return Step([Update(groups, reference_tokens)], {**reward, "tokens": tokens})

    def loss(self, model: Any, items: Sequence[RankedGroup]) -> dict[str, Tensor]:
        """Equation 6: the loss on the candidates' order, plus the reference's cross-entropy."""
        settings, scores = self.settings, model(items)
        smoothing, sizes = settings.label_smoothing, [group.target_tokens for group in items]
        smoothed = smoothed_cross_entropy(scores.logprobs, scores.mean_logprobs, smoothing, model.vocabulary)
        # A zero with a gradient, for a micro-batch that has nothing to teach.
        order = xent = 0 * smoothed[0]
        for group, logprobs, losses in zip(items, scores.logprobs.split(sizes), smoothed.split(sizes), strict=True):
            if group.rewards:
                order = order + self._order_loss(group, logprobs)
            if settings.xent_weight:
                xent = xent + losses[-group.lengths[-1] :].sum()
        name = "risk" if settings.objective == "risk" else "rank"
        return {"loss": order + settings.xent_weight * xent, name: order, "xent": xent}

    def _order_loss(self, group: RankedGroup, logprobs: Tensor) -> Tensor:
        """Equations 4 and 5, or minimum risk. `logprobs` is [the group's tokens]."""
        settings, rewards = self.settings, logprobs.new_tensor(group.rewards)
        scores = sequence_scores(logprobs, group.lengths, settings.length_alpha)[: len(rewards)]
        if settings.objective == "hinge":
            return ranking_loss(scores, rewards, settings.margin)
        # A sentence's risk counts once for each of its tokens, as its cross-entropy does.
        return risk_loss(settings.sharpness * scores, rewards) * fmean(group.lengths)
