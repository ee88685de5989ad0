"""What the stages that tune the translator share: the policy, its weights, and its score on dev."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rlmt.common.errors import UserError
from rlmt.common.progress import Progress
from rlmt.common.remote import fetch
from rlmt.config.search import Search
from rlmt.config.stages import MetricName, Tuning
from rlmt.data.batching import Batches
from rlmt.data.corpus import Corpus
from rlmt.evaluation.length_penalty import tune_length_penalty
from rlmt.evaluation.metrics import corpus_score
from rlmt.evaluation.translating import translate_corpus
from rlmt.models.adapters import adapters_off, choose_trainable, translator_weights
from rlmt.models.card import Card
from rlmt.models.codec import Codec
from rlmt.models.loading import load_family, save_translator
from rlmt.models.policy import Policy, TokenGroup, by_group
from rlmt.models.rates import weight_sizes
from rlmt.models.types import Weights
from rlmt.rewards.base import TextGroup
from rlmt.training.averaging import RecentWeights
from rlmt.training.examples import Example, Examples
from rlmt.training.loop import stage_steps
from rlmt.training.protocols import Generator, Metrics, Reference, Scorer, Trainer
from rlmt.translation.translator import Candidate


@dataclass(frozen=True)
class StageContext:
    """What a stage is given."""

    start: Card
    examples: Examples
    dev: Corpus
    seed: int
    folder: Path
    progress: Progress
    generator: Generator
    reward: Scorer | None = None
    reward_needs_references: bool = True
    reference: Reference | None = None
    overlap: bool = False
    start_scores: Metrics | None = None
    """The start's dev scores, if the stage before has measured them."""
    chooses_length_penalty: bool = False


class TuningStage:
    name: str

    def __init__(self, settings: Tuning, bench: StageContext, batches: Batches) -> None:
        self.settings: Any = settings
        self.bench, self.batches = bench, batches
        self.steps = stage_steps(settings, batches.per_epoch)
        self.metric: str = settings.metric
        self.state: dict[str, Any] = {"updates": 0}
        self._card = bench.start
        self._pushed: int | None = None
        self._winning_mean: Weights | None = None

    def build(self, device: torch.device, dtype: torch.dtype, recompute_layers: bool) -> Policy:
        fetch(self.bench.examples.folder)
        family = load_family(self.bench.start, device)
        family.recompute_layers = recompute_layers
        choose_trainable(family, self.settings)
        self.policy = self._policy(family, dtype)
        if not self.settings.learning_rate:
            self.policy.rate_factors |= {f"model.{name}": size for name, size in weight_sizes(family.model).items()}
        return self.policy

    def _policy(self, family: Any, dtype: torch.dtype) -> Policy:
        return Policy(family, dtype, dropout=self.settings.dropout)

    def step(self, trainer: Trainer, index: int) -> Metrics:
        figures = self._step(trainer, index)
        self.state["updates"] += 1
        return figures

    def _step(self, trainer: Trainer, index: int) -> Metrics:
        raise NotImplementedError

    def weights(self, trainer: Trainer) -> Weights:
        trained = translator_weights(trainer.weights(), self.settings.lora)
        return self._winning_mean or trained

    def reference_logprobs(
        self, trainer: Trainer, groups: Sequence[TokenGroup], temperature: float
    ) -> list[np.ndarray]:
        if reference := self.bench.reference:
            plain = [TokenGroup(group.source, group.targets) for group in groups]
            return trainer.from_leader(lambda: reference.logprobs(plain, temperature))
        # Without its adapters the policy is the start model.
        with adapters_off(self.policy.model):
            return trainer.map(groups, lambda policy, batch: by_group(policy(batch, temperature).logprobs, batch))

    def push_weights(self, trainer: Trainer) -> None:
        """Brings the generator up to date, unless it is."""
        if self._pushed != self.state["updates"]:
            weights = self.weights(trainer)
            trainer.from_leader(lambda: self.bench.generator.load(weights))
            self._pushed = self.state["updates"]

    def validate(self, trainer: Trainer) -> Metrics:
        if self.bench.start_scores and self.metric in self.bench.start_scores and not self.state["updates"]:
            return self.bench.start_scores
        self.push_weights(trainer)
        scores, step = trainer.from_leader(self.dev_scores), self.state["updates"]
        if step == self.steps and self.bench.chooses_length_penalty:
            scores = trainer.from_leader(lambda: self._at_best_length_penalty(scores))
        if self.settings.average_last == 1 or not step:
            return scores
        recent, weights = RecentWeights(self.bench.folder, self.settings.average_last), self.weights(trainer)
        trainer.from_leader(lambda: recent.add(step, weights))
        return trainer.from_leader(lambda: self._try_mean(recent.mean(), scores)) if step == self.steps else scores

    def _at_best_length_penalty(self, scores: Metrics) -> Metrics:
        """At its start's penalty, a better model can lose to that start."""
        start = self.bench.start
        found = {start.search.length_penalty: scores}

        def score_at(penalty: float) -> float:
            self._card = start.searching(length_penalty=penalty)
            found[penalty] = self.dev_scores()
            return found[penalty][self.metric]

        penalty, _ = tune_length_penalty(score_at, start.search.length_penalty, scores[self.metric])
        self._card = start.searching(length_penalty=penalty)
        return found[penalty] | {"length_penalty": penalty}

    def _try_mean(self, mean: Weights, scores: Metrics) -> Metrics:
        self.bench.generator.load(mean)
        averaged, metric = scores | self.dev_scores(), self.metric
        self.bench.progress.note(f"{self.name}: the mean of the last weights has dev {metric} {averaged[metric]:.2f}")
        if averaged[metric] <= scores[metric]:
            return scores
        self._winning_mean = mean
        return averaged

    def dev_scores(self) -> Metrics:
        dev, codec, language = self.bench.dev, Codec(self._card), self._card.languages.target
        translations = translate_corpus(dev, codec, self.bench.generator.candidates, self.bench.progress, "dev")
        names: list[MetricName] = ["bleu", "chrf", self.settings.metric]
        return {name: corpus_score(name, translations, dev.references, language).value for name in dict.fromkeys(names)}

    def export(self, trainer: Trainer, folder: Path) -> None:
        weights = self.weights(trainer)
        trainer.from_leader(lambda: save_translator(self.policy.family, weights, self._card, folder))

    def generate(self, examples: Sequence[Example], search: Search, step: int) -> list[list[Candidate]]:
        seeds = [(self.bench.seed, step, example.index) for example in examples]
        return self.bench.generator.candidates([example.source for example in examples], search, seeds)

    def rewards(self, examples: Sequence[Example], groups: Sequence[Sequence[Candidate]]) -> list[list[float]]:
        assert self.bench.reward
        return self.bench.reward.score(
            [
                TextGroup(example.source, example.references, [c.text for c in group], [c.finished for c in group])
                for example, group in zip(examples, groups, strict=True)
            ]
        )

    def reward_counts(self) -> Metrics:
        """What the reward has guarded against or cut since the last call."""
        assert self.bench.reward
        counts: Metrics = dict(self.bench.reward.counts)
        self.bench.reward.counts.clear()
        return counts


def usable_rows(examples: Examples, needs_references: bool) -> np.ndarray:
    rows = np.flatnonzero(examples.target_lengths) if needs_references else np.arange(len(examples))
    if not len(rows):
        raise UserError("data.train has no pair with a reference translation within data.max_tokens")
    return rows


def batches_of_sources(bench: StageContext, count: int, needs_references: bool) -> Batches:
    rows = usable_rows(bench.examples, needs_references)
    return Batches(rows, np.ones(len(rows), dtype=np.int32), count, bench.seed)
