"""DPO (Rafailov et al. 2023) and CPO (Xu et al. 2024): learn straight from stored rankings and post-edits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlmt.common.errors import UserError
from rlmt.config.stages import Dpo
from rlmt.data.batching import Batches
from rlmt.losses.preference import cpo_loss, dpo_loss
from rlmt.models.codec import Codec
from rlmt.models.policy import TokenGroup
from rlmt.training.policy_stage import PolicyStage
from rlmt.training.protocols import Trainer, Update, Workers
from rlmt.training.replay import Replay
from rlmt.training.selector import Selector
from rlmt.training.stage import StageContext, Step

# The usual length. Longer fits the feedback more closely, and moves other translations more.
_EPOCHS, _FEWEST_STEPS = 3, 24


@dataclass(frozen=True)
class PreferenceGroup(TokenGroup):
    """A source whose targets are the translations of one ranking."""

    scores: Sequence[float]
    """One per target. Higher is preferred."""
    reference_logprobs: np.ndarray | None = None
    """The base model's, for DPO: [tokens]."""


class DpoStage(PolicyStage):
    settings: Dpo

    def __init__(self, settings: Dpo, context: StageContext) -> None:
        codec, self._groups, unknown = Codec(context.base), [], 0
        for ranking in context.feedback.train if context.feedback else ():
            sources, targets = codec.encode_pairs([ranking.source] * len(ranking.scores), list(ranking.scores))
            if codec.has_unknown(sources[0], *targets):
                unknown += 1
            elif max(map(len, [sources[0], *targets])) <= context.examples.max_tokens:
                repeats = settings.correction_repeats if ranking.is_correction else 1
                self._groups += [PreferenceGroup(sources[0], targets, list(ranking.scores.values()))] * repeats
        if unknown:
            context.progress.note(f"dpo: skipped {unknown:,} rankings with characters that the tokenizer lacks")
        if not self._groups:
            raise UserError(
                "dpo has no ranking to learn from: those that are all ties, longer than data.max_tokens,"
                " with characters that the tokenizer lacks, or of a source in data.dev or data.test, do not count"
            )
        batches = Batches(np.arange(len(self._groups)), settings.rankings, context.seed)
        super().__init__(settings, context, batches, max(_EPOCHS * batches.per_epoch, _FEWEST_STEPS))
        self._replay = Replay(context, round(settings.replay * settings.rankings), self.steps)

    def start(self, trainer: Trainer, workers: Workers) -> Selector:
        selector = super().start(trainer, workers)
        self._replay.start(self.rollouts, self.unknown)
        return selector

    def prepare(self, step: int) -> Step:
        groups = [self._groups[row] for row in self.batches[step]]
        if self.settings.objective == "dpo":
            logprobs = self.rollouts.reference_logprobs(groups)
            groups = [replace(group, reference_logprobs=each) for group, each in zip(groups, logprobs, strict=True)]
        items = [*groups, *(PreferenceGroup(each.source, each.targets, [1]) for each in self._replay[step])]
        return Step([Update(items, len(groups))], {"tokens": sum(item.target_tokens for item in items)})

    def loss(self, model: Any, items: Sequence[PreferenceGroup]) -> dict[str, Tensor]:
        """A translation that stands alone, replayed or confirmed, has only CPO's cross-entropy."""
        beta, losses = self.settings.beta, []
        by_group = model(items).logprobs.split([group.target_tokens for group in items])
        for group, logprobs in zip(items, by_group, strict=True):
            scores = logprobs.new_tensor(group.scores)
            if self.settings.objective == "dpo" and len(scores) > 1:
                reference = logprobs.new_tensor(group.reference_logprobs)
                losses.append(dpo_loss(logprobs, reference, group.lengths, scores, beta))
            else:
                losses.append(cpo_loss(logprobs, group.lengths, scores, beta))
        return {"loss": torch.stack(losses).sum()}
