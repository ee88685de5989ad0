"""Supervised fine-tuning: label-smoothed cross-entropy on the references."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from rlmt.config.stages import Sft
from rlmt.data.batching import Batches
from rlmt.losses.cross_entropy import smoothed_cross_entropy
from rlmt.models.policy import TokenGroup
from rlmt.training.policy_stage import PolicyStage, usable_rows
from rlmt.training.protocols import Update
from rlmt.training.stage import StageContext, Step


class SftStage(PolicyStage):
    settings: Sft

    def __init__(self, settings: Sft, context: StageContext) -> None:
        rows = usable_rows(context)
        sizes = (context.examples.source_lengths + context.examples.target_lengths)[rows]
        # Larger batches are faster, but in them a small corpus is over before the model has moved.
        tokens = settings.batch_tokens or min(max(int(sizes.sum()) // 128, 1024), 4096)
        super().__init__(settings, context, Batches(rows, tokens, context.seed, sizes))

    def prepare(self, step: int) -> Step:
        pairs = [TokenGroup(example.source_ids, [example.target_ids]) for example in self.batch(step)]
        tokens = sum(pair.target_tokens for pair in pairs)
        return Step([Update(pairs, tokens)], {"tokens": tokens})

    def loss(self, model: Any, items: Sequence[TokenGroup]) -> dict[str, Tensor]:
        scores, smoothing = model(items), self.settings.label_smoothing
        smoothed = smoothed_cross_entropy(scores.logprobs, scores.mean_logprobs, smoothing, model.vocabulary)
        return {"loss": smoothed.sum(), "nll": -scores.logprobs.sum()}
