"""Supervised fine-tuning: label-smoothed cross-entropy on the references."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from rlmt.config.stages import Sft
from rlmt.data.batching import Batches
from rlmt.losses.cross_entropy import smoothed_cross_entropy
from rlmt.models.policy import TokenGroup
from rlmt.training.policy_stage import StageContext, TuningStage, usable_rows
from rlmt.training.protocols import Metrics, Trainer


class SftStage(TuningStage):
    name = "sft"
    settings: Sft

    def __init__(self, settings: Sft, bench: StageContext) -> None:
        rows = usable_rows(bench.examples, needs_references=True)
        sizes = (bench.examples.source_lengths + bench.examples.target_lengths)[rows]
        # In large batches, a small corpus is over before the model has moved.
        tokens = settings.batch_tokens or min(max(int(sizes.sum()) // 128, 1024), 4096)
        super().__init__(settings, bench, Batches(rows, sizes, tokens, bench.seed))

    def _step(self, trainer: Trainer, index: int) -> Metrics:
        examples = self.bench.examples.take(self.batches[index])
        groups = [TokenGroup(example.source_ids, [example.target_ids]) for example in examples]
        tokens = sum(len(example.target_ids) for example in examples)

        def loss(policy: Any, batch: Sequence[TokenGroup]) -> dict[str, Tensor]:
            scores = policy(batch)
            smoothing, vocabulary = self.settings.label_smoothing, self.policy.vocabulary
            smoothed = smoothed_cross_entropy(scores.logprobs, scores.mean_logprobs, smoothing, vocabulary)
            return {"loss": smoothed.sum() / tokens, "nll": -scores.logprobs.sum() / tokens}

        return trainer.update(groups, loss) | {"tokens": tokens}
