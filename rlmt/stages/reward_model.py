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
from rlmt.data.keys import Keys
from rlmt.losses.preference import ranking_loss
from rlmt.models.card import locate_model
from rlmt.models.reward_model import EncodedPair, PairTokenizer, RewardModel
from rlmt.preferences import PreferenceDatabase
from rlmt.preferences.rankings import ScoredTexts, outside, pairwise_accuracy, scored_texts, split_by_source
from rlmt.rewards.reward_model_folder import RewardModelInfo
from rlmt.training.loop import stage_steps
from rlmt.training.protocols import Metrics, Trainer

_TEXTS_TO_TRY = 200
_FEWEST_FOR_SCALE = 32


@dataclass(frozen=True)
class _Ranked:
    pairs: list[EncodedPair]
    judged: list[float]

    @property
    def width(self) -> int:
        return max(len(pair.ids) for pair in self.pairs)

    @property
    def size(self) -> int:
        return self.width * len(self.pairs)


def _rewards(model: Any, batch: Sequence[_Ranked]) -> Sequence[Tensor]:
    """One pass per candidate, however many pairs it is in."""
    return model([pair for ranked in batch for pair in ranked.pairs]).split([len(ranked.pairs) for ranked in batch])


def _loss(rewards: Sequence[Tensor], batch: Sequence[_Ranked]) -> Tensor:
    losses = [
        ranking_loss(values, torch.tensor(ranked.judged, dtype=torch.float64, device=values.device))
        for values, ranked in zip(rewards, batch, strict=True)
    ]
    return torch.stack(losses).sum()


class RewardModelStage:
    name = "reward_model"
    metric = "accuracy"

    def __init__(
        self,
        settings: RewardModelTraining,
        encoder: Path,
        tokenizer: PairTokenizer,
        languages: LanguagePair,
        split: tuple[list[ScoredTexts], list[ScoredTexts]],
        seed: int,
    ) -> None:
        self.settings: Any = settings
        self._encoder, self._tokenizer, self._languages = encoder, tokenizer, languages
        self.train, self.dev = map(self._encode, split)
        # The rankings of a batch are alike in length, so that little is padding.
        self._parts = even_parts([1] * len(self.train), math.ceil(len(self.train) / settings.rankings))
        self._order = Batches(np.arange(len(self._parts)), np.ones(len(self._parts), np.int32), 1, seed)
        self.steps = stage_steps(settings, len(self._parts))
        self.state: dict[str, Any] = {"updates": 0}

    def _encode(self, rankings: Sequence[ScoredTexts]) -> list[_Ranked]:
        encoded = [
            _Ranked(self._tokenizer.encode([each.source] * len(each.scores), [*each.scores]), [*each.scores.values()])
            for each in rankings
        ]
        return sorted(encoded, key=lambda ranked: ranked.width)

    def build(self, device: torch.device, dtype: torch.dtype, recompute_layers: bool) -> RewardModel:
        # Another node has a hub cache of its own.
        encoder = self._encoder if self._encoder.exists() else locate_model(self.settings.encoder)
        self._model = RewardModel.untrained(encoder, self.settings.layers, self.settings.frozen_layers, dtype)
        if recompute_layers:
            self._model.encoder.gradient_checkpointing_enable({"use_reentrant": False})
        return self._model.to(device)

    def step(self, trainer: Trainer, index: int) -> Metrics:
        rankings = self.train[self._parts[self._order[index][0]]]
        figures = trainer.update(
            rankings, lambda model, batch: {"loss": _loss(_rewards(model, batch), batch) / len(rankings)}
        )
        self.state["updates"] += 1
        return figures | {"tokens": sum(len(pair.ids) for ranked in rankings for pair in ranked.pairs)}

    def validate(self, trainer: Trainer) -> Metrics:
        # A handful of dev rankings would give a wild scale, so training ones make up the number.
        scored = self.dev + self.train[: max(_FEWEST_FOR_SCALE - len(self.dev), 0)]
        if self.state["updates"]:
            rewards = trainer.map(scored, lambda model, batch: [each.tolist() for each in _rewards(model, batch)])
        else:
            # The head starts at zero.
            rewards = [[0.0] * len(ranked.pairs) for ranked in scored]
        self._all_rewards, on_dev = np.concatenate(rewards), rewards[: len(self.dev)]
        return {
            "accuracy": pairwise_accuracy(on_dev, [ranked.judged for ranked in self.dev]),
            "loss": _loss([torch.tensor(each) for each in on_dev], self.dev).item() / len(self.dev),
        }

    def export(self, trainer: Trainer, folder: Path) -> None:
        weights = trainer.weights()

        def write() -> None:
            self._model.save(folder, weights)
            self._tokenizer.tokenizer.save_pretrained(folder)
            RewardModelInfo(
                languages=self._languages,
                reads_source=self._tokenizer.reads_source,
                mean=self._all_rewards.mean(),
                deviation=self._all_rewards.std() or 1,
            ).write(folder)

        trainer.from_leader(write)


def _sample(texts: Sequence[str]) -> Sequence[str]:
    return texts[:: len(texts) // _TEXTS_TO_TRY + 1]


def check(settings: RewardModelTraining, languages: LanguagePair, targets: Sequence[str]) -> tuple[Path, PairTokenizer]:
    """Fetches the encoder, and refuses an unsuitable one. `targets` is any text at hand in the target language."""
    folder = locate_model(settings.encoder)
    config = AutoConfig.from_pretrained(folder)
    tokenizer = PairTokenizer(folder)
    if config.is_encoder_decoder or tokenizer.tokenizer.sep_token is None:
        raise UserError(f"reward_model.encoder: {settings.encoder} is a {config.model_type} model, and not BERT-like")
    if (settings.layers or 0) > config.num_hidden_layers:
        raise UserError(f"reward_model.layers: {settings.encoder} has only {config.num_hidden_layers} layers")
    if settings.frozen_layers > (layers := settings.layers or config.num_hidden_layers):
        raise UserError(f"reward_model.frozen_layers: the model has only {layers} layers")
    if targets and not tokenizer.can_read(_sample(targets)):
        raise UserError(
            f"reward_model.encoder: {settings.encoder} cannot read {english_name(languages.target)}, the target "
            "language: too much of it is missing from its vocabulary. Choose an encoder that was trained on it."
        )
    return folder, tokenizer


def prepare(
    settings: RewardModelTraining,
    database: PreferenceDatabase,
    languages: LanguagePair,
    held_out: Sequence[Corpus],
    seed: int,
    progress: Progress,
) -> RewardModelStage:
    """`held_out` is the run's dev and test: a reward that had seen their sources would leak them to the translator."""
    stored = database.training_rankings()
    decided = scored_texts(stored, languages.target)
    usable = outside(decided, Keys(Corpus.join(held_out)))
    split = split_by_source(usable, settings.dev_share, seed)
    folder, tokenizer = check(settings, languages, [text for ranking in usable for text in ranking.scores])
    if not tokenizer.can_read(_sample([ranking.source for ranking in usable])):
        tokenizer.reads_source = False
        progress.note(
            f"reward_model: {settings.encoder} cannot read {english_name(languages.source)}, so it scores the "
            "translation alone: it can learn what is fluent, but not what is faithful"
        )
    stage = RewardModelStage(settings, folder, tokenizer, languages, split, seed)
    counts = {
        "rankings to learn from": len(stage.train),
        "for dev": len(stage.dev),
        "left out as all ties": len(stored) - len(decided),
        "left out for a source in dev or test": len(decided) - len(stage.train) - len(stage.dev),
        "candidates truncated": sum(pair.truncated for ranked in stage.train + stage.dev for pair in ranked.pairs),
    }
    progress.note(f"reward_model: {', '.join(f'{count:,} {what}' for what, count in counts.items() if count)}")
    return stage
