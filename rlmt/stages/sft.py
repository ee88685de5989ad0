"""Supervised fine-tuning: label-smoothed cross-entropy on the references."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from rlmt.config.stages import Sft
from rlmt.data.batching import Batches
from rlmt.losses.cross_entropy import smoothed_cross_entropy
from rlmt.models.loading import Weights
from rlmt.models.policy import TokenGroup
from rlmt.stages.averaging import RecentWeights
from rlmt.stages.protocols import Figures, Trainer
from rlmt.stages.tuning import TuningStage, Workbench, usable_rows


class SftStage(TuningStage):
    name = "sft"
    settings: Sft

    def __init__(self, settings: Sft, bench: Workbench) -> None:
        rows = usable_rows(bench.examples, needs_references=True)
        sizes = (bench.examples.source_lengths + bench.examples.target_lengths)[rows]
        super().__init__(settings, bench, Batches(rows, sizes, settings.batch_tokens, bench.seed))
        self._winning_mean: Weights | None = None

    def _step(self, trainer: Trainer, index: int) -> Figures:
        examples = self.bench.examples.take(self.batches[index])
        groups = [TokenGroup(example.source_ids, [example.target_ids]) for example in examples]
        tokens = sum(len(example.target_ids) for example in examples)

        def loss(policy: Any, batch: Sequence[TokenGroup]) -> dict[str, Tensor]:
            scores = policy(batch)
            smoothing, vocabulary = self.settings.label_smoothing, self.policy.vocabulary
            smoothed = smoothed_cross_entropy(scores.logprobs, scores.mean_logprobs, smoothing, vocabulary)
            return {"loss": smoothed.sum() / tokens, "nll": -scores.logprobs.sum() / tokens}

        return trainer.update(groups, loss) | {"tokens": tokens}

    def validate(self, trainer: Trainer) -> Figures:
        scores, step = super().validate(trainer), self.state["updates"]
        if self.settings.average_last == 1 or not step:
            return scores
        recent, weights = RecentWeights(self.bench.folder, self.settings.average_last), self.weights(trainer)
        trainer.from_leader(lambda: recent.add(step, weights))
        return trainer.from_leader(lambda: self._try_mean(recent.mean(), scores)) if step == self.steps else scores

    def _try_mean(self, mean: Weights, scores: Figures) -> Figures:
        self.bench.generator.load(mean)
        averaged = self.dev_scores()
        self.bench.progress.note(f"sft: the mean of the last weights has dev {self.metric} {averaged[self.metric]:.2f}")
        if averaged[self.metric] <= scores[self.metric]:
            return scores
        self._winning_mean = mean
        return averaged

    def weights(self, trainer: Trainer) -> Weights:
        trained = super().weights(trainer)
        return self._winning_mean or trained
