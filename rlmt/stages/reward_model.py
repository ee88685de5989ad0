"""Trains a reward model on rankings: the RLHF paper's section 3.3."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AutoConfig

from rlmt.common.errors import UserError
from rlmt.common.languages import LanguagePair, english_name
from rlmt.common.progress import Progress
from rlmt.config.reward_model import RewardModelTraining
from rlmt.data.batching import Batches, even_parts
from rlmt.data.corpus import Corpus
from rlmt.losses.preference import ranking_loss
from rlmt.models.card import locate_model
from rlmt.models.reward_model import EncodedPair, PairTokenizer, RewardModel
from rlmt.models.size import ModelSize, model_size
from rlmt.models.vocabulary import add_rows, listed
from rlmt.preferences.rankings import ScoredTexts, pairwise_accuracy, split_by_source
from rlmt.rewards.reward_model_folder import RewardModelInfo
from rlmt.training.protocols import Metrics, Trainer, Update, Workers
from rlmt.training.selector import Competitor, Selector
from rlmt.training.stage import Stage, StageContext, Step

# Texts that tell whether a tokenizer can read a language. More would be surer, and slow the start.
_TEXTS_TO_TRY = 200
# Fewer rankings would give a wild mean and deviation, so training ones make up this number.
_FEWEST_FOR_SCALE = 32
# On fewer held-out rankings a perfect accuracy could be luck, and does not end the stage.
_FEWEST_TO_STOP = 20


@dataclass(frozen=True)
class EncodedRanking:
    pairs: list[EncodedPair]
    scores: list[float]
    """One per pair. Higher is preferred."""

    @property
    def width(self) -> int:
        return max(len(pair.ids) for pair in self.pairs)

    @property
    def size(self) -> int:
        return self.width * len(self.pairs)


class RewardModelStage(Stage):
    settings: RewardModelTraining
    # A clear preference is learned within a few steps.
    early_validations = (8, 16)

    def __init__(self, settings: RewardModelTraining, context: StageContext) -> None:
        rankings, self.languages = [each for each in context.rankings if len(each.scores) > 1], context.base.languages
        split = split_by_source(rankings, settings.dev_share, context.seed)
        targets = [text for each in rankings for text in each.scores]
        self.tokenizer = _open_tokenizer(settings, self.languages, targets)
        if not self.tokenizer.can_read(_sample([ranking.source for ranking in rankings])):
            self.tokenizer.reads_source = False
            context.progress.note(
                f"reward_model: {settings.encoder} cannot read {english_name(self.languages.source)}, so it scores the "
                "translation alone: it can learn what is fluent, but not what is faithful"
            )
        sources = [ranking.source for ranking in rankings if self.tokenizer.reads_source]
        if characters := self.tokenizer.missing_characters(sources + targets):
            context.progress.note(f"reward_model: added to the encoder's vocabulary: {listed(characters)}")
        self._new_rows = self.tokenizer.extend(characters)
        self.train, self.dev = map(self._encode, split)
        cut = sum(pair.truncated for ranking in self.train + self.dev for pair in ranking.pairs)
        context.progress.note(
            f"reward_model: {len(self.train):,} rankings to learn from, {len(self.dev):,} for dev"
            + (f", {cut:,} candidates truncated" if cut else "")
        )
        # The rankings of a batch are alike in length, so that little is padding.
        self._parts = even_parts([1] * len(self.train), math.ceil(len(self.train) / settings.rankings))
        super().__init__(settings, context, Batches(np.arange(len(self._parts)), 1, context.seed))

    def model_size(self) -> ModelSize:
        return model_size(locate_model(self.settings.encoder))

    def build(self, dtype: torch.dtype, recompute_layers: bool) -> RewardModel:
        settings = self.settings
        model = RewardModel.untrained(locate_model(settings.encoder), settings.layers, settings.frozen_layers, dtype)
        add_rows(model.encoder, self._new_rows)
        if recompute_layers:
            model.encoder.gradient_checkpointing_enable({"use_reentrant": False})
        return model

    def start(self, trainer: Trainer, workers: Workers) -> Selector:
        return _AccuracySelector(self, trainer, workers.progress)

    def prepare(self, step: int) -> Step:
        rankings = self.train[self._parts[self.batches[step][0]]]
        tokens = sum(len(pair.ids) for ranking in rankings for pair in ranking.pairs)
        return Step([Update(rankings, len(rankings))], {"tokens": tokens})

    def loss(self, model: Any, items: Sequence[EncodedRanking]) -> dict[str, Tensor]:
        return {"loss": _summed_loss(_rewards(model, items), items)}

    def _encode(self, rankings: Sequence[ScoredTexts]) -> list[EncodedRanking]:
        pairs = [self.tokenizer.encode([each.source] * len(each.scores), [*each.scores]) for each in rankings]
        encoded = map(EncodedRanking, pairs, ([*each.scores.values()] for each in rankings))
        return sorted(encoded, key=lambda ranking: ranking.width)


class _AccuracySelector(Selector):
    """Selects the weights that order the most pairs of the held-out rankings rightly."""

    def __init__(self, stage: RewardModelStage, trainer: Trainer, progress: Progress) -> None:
        super().__init__(stage.folder, "accuracy", progress)
        self._stage, self._trainer = stage, trainer

    def evaluate(self, step: int) -> Competitor:
        stage, dev = self._stage, self._stage.dev
        scored = dev + stage.train[: max(_FEWEST_FOR_SCALE - len(dev), 0)]
        # The head starts at zero.
        rewards = self._trainer.map(scored, _plain_rewards) if step else [[0.0] * len(each.pairs) for each in scored]
        on_dev, spread = rewards[: len(dev)], np.concatenate(rewards)

        def save(folder: Path) -> None:
            self._trainer.module.save(folder, self._trainer.weights())
            stage.tokenizer.tokenizer.save_pretrained(folder)
            scale = {"mean": spread.mean(), "deviation": spread.std() or 1}
            reads_source, bf16 = stage.tokenizer.reads_source, self._trainer.module.dtype == torch.bfloat16
            RewardModelInfo(languages=stage.languages, reads_source=reads_source, bf16=bf16, **scale).write(folder)

        accuracy = pairwise_accuracy(on_dev, [ranking.scores for ranking in dev])
        loss = _summed_loss([torch.tensor(each) for each in on_dev], dev).item() / len(dev)
        return Competitor({"accuracy": accuracy, "loss": loss}, save)

    def is_satisfied(self) -> bool:
        return len(self._stage.dev) >= _FEWEST_TO_STOP and self.result()["dev"]["accuracy"] == 100

    def _beats(self, scores: Metrics, others: Metrics) -> bool:
        """A few rankings are soon all in order, and then the surer model wins. Chance never does."""
        is_surer = scores["accuracy"] == others["accuracy"] > 50 and scores["loss"] < others["loss"]
        return is_surer or super()._beats(scores, others)


def _rewards(model: Any, rankings: Sequence[EncodedRanking]) -> Sequence[Tensor]:
    """Gives each ranking's rewards, [candidates], from one pass per candidate however many pairs it is in."""
    return model([pair for each in rankings for pair in each.pairs]).split([len(each.pairs) for each in rankings])


def _plain_rewards(model: Any, rankings: Sequence[EncodedRanking]) -> list[list[float]]:
    return [rewards.tolist() for rewards in _rewards(model, rankings)]


def _summed_loss(rewards: Sequence[Tensor], rankings: Sequence[EncodedRanking]) -> Tensor:
    losses = [
        ranking_loss(values, values.new_tensor(ranking.scores, dtype=torch.float64))
        for values, ranking in zip(rewards, rankings, strict=True)
    ]
    return torch.stack(losses).sum()


def check(settings: RewardModelTraining, languages: LanguagePair, dev: Corpus) -> None:
    """Fetches the encoder, and refuses an unsuitable one."""
    _open_tokenizer(settings, languages, [references[0] for references in dev.references if references])


def _open_tokenizer(settings: RewardModelTraining, languages: LanguagePair, targets: Sequence[str]) -> PairTokenizer:
    folder = locate_model(settings.encoder)
    config, tokenizer = AutoConfig.from_pretrained(folder), PairTokenizer(folder)
    if config.is_encoder_decoder or tokenizer.tokenizer.sep_token is None:
        raise UserError(f"reward_model.encoder: {settings.encoder} is a {config.model_type} model, and not BERT-like")
    if (settings.layers or 0) > config.num_hidden_layers:
        raise UserError(f"reward_model.layers: {settings.encoder} has only {config.num_hidden_layers} layers")
    if settings.frozen_layers > (layers := settings.layers or config.num_hidden_layers):
        raise UserError(f"reward_model.frozen_layers: the model has only {layers} layers")
    if targets and not tokenizer.can_read(_sample(targets)):
        missing = listed(tokenizer.missing_characters(_sample(targets))) or "its words"
        raise UserError(
            f"reward_model.encoder: {settings.encoder} cannot read {english_name(languages.target)}, the target "
            f"language: its vocabulary lacks {missing}. Choose an encoder that was trained on it."
        )
    return tokenizer


def _sample(texts: Sequence[str]) -> Sequence[str]:
    return texts[:: len(texts) // _TEXTS_TO_TRY + 1]
