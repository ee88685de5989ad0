"""SimCLNMT (Xu and Zhang 2024): teach the model to rank its own candidates as the reward does."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any

from torch import Tensor

from rlmt.config.stages import Simcl
from rlmt.losses.cross_entropy import smoothed_cross_entropy
from rlmt.losses.ranking import ranking_loss, risk_loss, sequence_scores
from rlmt.models.policy import TokenGroup
from rlmt.training.candidates import CandidateStore, Ranked
from rlmt.training.folder import StageFolder
from rlmt.training.policy_stage import StageContext, TuningStage, batches_of_sources
from rlmt.training.protocols import Metrics, Trainer

# Stored at a time: enough to keep the generator's batches full, and little to lose in a crash.
_CHUNK_CANDIDATES = 2048


@dataclass(frozen=True)
class RankedGroup(TokenGroup):
    """The candidates, then the reference if there is one."""

    rewards: Sequence[float]


def simcl_loss(
    settings: Simcl, vocabulary: int, tokens: float, policy: Any, batch: Sequence[RankedGroup]
) -> dict[str, Tensor]:
    """Equation 6. As in the paper's code, both terms are sums, divided by the step's reference tokens."""
    scores = policy(batch)
    smoothed = smoothed_cross_entropy(scores.logprobs, scores.mean_logprobs, settings.label_smoothing, vocabulary)
    sizes = [sum(group.lengths) for group in batch]
    rank = xent = 0 * smoothed[0]
    for group, logprobs, losses in zip(batch, scores.logprobs.split(sizes), smoothed.split(sizes), strict=True):
        if group.rewards:
            rank = rank + _order_loss(settings, group, logprobs)
        if settings.xent_weight:
            xent = xent + losses[-group.lengths[-1] :].sum()
    return {"loss": (rank + settings.xent_weight * xent) / tokens, "rank": rank / tokens, "xent": xent / tokens}


def _order_loss(settings: Simcl, group: RankedGroup, logprobs: Tensor) -> Tensor:
    rewards = logprobs.new_tensor(group.rewards)
    scores = sequence_scores(logprobs, group.lengths, settings.length_alpha)[: len(rewards)]
    if settings.objective == "hinge":
        return ranking_loss(scores, rewards, settings.margin)
    # A sentence's risk counts once for each of its tokens, as its cross-entropy does.
    return risk_loss(settings.sharpness * scores, rewards) * fmean(group.lengths)


class SimclStage(TuningStage):
    name = "simcl"
    settings: Simcl

    def __init__(self, settings: Simcl, bench: StageContext) -> None:
        needs_references = settings.xent_weight > 0 or bench.reward_needs_references
        super().__init__(settings, bench, batches_of_sources(bench, settings.batch_sources, needs_references))
        self._store = CandidateStore(bench.folder)
        self._ready_from: int | None = None

    def _step(self, trainer: Trainer, index: int) -> Metrics:
        made_at = self._make_candidates(trainer, index)
        examples = self.bench.examples.take(self.batches[index])
        stored = trainer.from_leader(lambda: self._store.get(made_at, [example.index for example in examples]))
        groups, tokens = [], 0.0
        for example, ranked in zip(examples, stored, strict=True):
            ranked = ranked.distinct() if self.settings.objective == "risk" else ranked
            # Candidates that all tie have no order to teach.
            rewards = ranked.rewards if len(set(ranked.rewards)) > 1 else []
            targets = ranked.tokens[: len(rewards)] + ([example.target_ids] if self.settings.xent_weight else [])
            groups.append(RankedGroup(example.source_ids, targets or ranked.tokens[:1], rewards))
            tokens += len(example.target_ids) or fmean(map(len, ranked.tokens))
        figures = trainer.update(groups, partial(simcl_loss, self.settings, self.policy.vocabulary, tokens))
        reward = fmean(reward for ranked in stored for reward in ranked.rewards)
        figures |= self.reward_counts()
        return figures | {"reward": reward, "tokens": sum(sum(group.lengths) for group in groups)}

    def _make_candidates(self, trainer: Trainer, index: int) -> int:
        """Stores all that are needed until the next regeneration. Returns the step that they are filed under."""
        period = self.settings.regenerate_every or self.steps
        first = index - index % period
        if self._ready_from != first:
            trainer.from_leader(partial(self._drop_spent_candidates, period))
            steps = range(index, min(first + period, self.steps, index + 2 * self.batches.per_epoch))
            needed = {int(example) for step in steps for example in self.batches[step]}
            missing = sorted(needed - trainer.from_leader(lambda: self._store.examples(first)))
            missing.sort(key=self.bench.examples.source_lengths.__getitem__)
            chunk = max(1, _CHUNK_CANDIDATES // self.settings.search.candidates)
            for start in range(0, len(missing), chunk):
                self.push_weights(trainer)
                trainer.from_leader(partial(self._store_chunk, first, missing[start : start + chunk]))
                if trainer.is_leader and len(missing) > chunk:
                    self.bench.progress.update("candidates", min(start + chunk, len(missing)), len(missing))
            self._ready_from = first
        return first

    def _drop_spent_candidates(self, period: int) -> None:
        """Those since the last checkpoint stay, for a resume."""
        if saved := StageFolder(self.bench.folder).checkpoint_state():
            self._store.drop_before(saved["step"] - saved["step"] % period)

    def _store_chunk(self, step: int, indices: Sequence[int]) -> None:
        examples = self.bench.examples.take(indices)
        groups = self.generate(examples, self.settings.search, step)
        ranked = [
            Ranked([candidate.tokens for candidate in group], [candidate.text for candidate in group], rewards)
            for group, rewards in zip(groups, self.rewards(examples, groups), strict=True)
        ]
        self._store.add(step, indices, ranked)
