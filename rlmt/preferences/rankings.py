"""Prepares rankings for learning, splits them into train and dev, and measures agreement with them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from rlmt.common.errors import UserError
from rlmt.data.corpus import Corpus
from rlmt.data.keys import Keys
from rlmt.preferences.records import Ranking, digest
from rlmt.text.forms import restore_orthography


@dataclass(frozen=True)
class ScoredTexts:
    source: str
    document: str | None
    scores: dict[str, float]
    """The score of each translation. Higher is better."""
    is_written: bool = False
    """Whether a person wrote the best translation, which is then a reference too."""
    is_correction: bool = False
    """Whether the best translation is a post-edit, which the model should reproduce."""

    @property
    def best(self) -> str:
        return max(self.scores, key=self.scores.__getitem__)

    @property
    def worst(self) -> str:
        return min(self.scores, key=self.scores.__getitem__)


def scored_texts(rankings: Iterable[Ranking], language: str) -> list[ScoredTexts]:
    """Gives each distinct text its mean score. A ranking of nothing but ties teaches nothing, and is left out."""
    kept = []
    for ranking in rankings:
        given = defaultdict(list)
        for text, score in zip(ranking.item.texts, ranking.scores, strict=True):
            # The form in which the reward will be shown it.
            given[restore_orthography(text, language)].append(score)
        scores = {text: fmean(values) for text, values in given.items()}
        if len(set(scores.values())) > 1:
            kept.append(ScoredTexts(ranking.item.source, ranking.item.document, scores))
    return kept


def _keys(rankings: Sequence[ScoredTexts]) -> Keys:
    return Keys(Corpus.from_texts("rankings", [ranking.source for ranking in rankings], [[] for _ in rankings]))


def outside(rankings: Sequence[ScoredTexts], keys: Keys) -> list[ScoredTexts]:
    """Returns the rankings whose source is not among `keys`."""
    found = _keys(rankings).found_in(keys) if rankings else np.empty(0)
    return [ranking for ranking, is_found in zip(rankings, found, strict=True) if not is_found]


def split_by_source(
    rankings: Sequence[ScoredTexts], dev_share: float, seed: int
) -> tuple[list[ScoredTexts], list[ScoredTexts]]:
    """Returns train and dev. Where there are enough documents they stay whole, since their sentences share a topic."""
    units = [ranking.document or ranking.source for ranking in rankings]
    if max(Counter(units).values(), default=0) > dev_share * len(rankings):
        units = [ranking.source for ranking in rankings]
    sizes, chosen, taken = Counter(units), set(), 0
    for unit in sorted(sizes, key=lambda unit: digest(seed, unit)):
        if taken < dev_share * len(rankings):
            chosen.add(unit)
            taken += sizes[unit]
    dev = [ranking for ranking, unit in zip(rankings, units, strict=True) if unit in chosen]
    if not dev or not (train := outside(rankings, _keys(dev))):
        raise UserError(
            f"the reward model needs rankings of at least two sources, and has {len(rankings)} usable ranking(s): "
            "those that are all ties, or of a source in data.dev or data.test, do not count"
        )
    return train, dev


def pairwise_accuracy(predicted: Iterable[Sequence[float]], judged: Iterable[Sequence[float]]) -> float:
    """Returns the percentage of untied judged pairs that are predicted in that order. A predicted tie counts half."""
    signs = [
        np.sign(np.subtract.outer(ours, ours))[np.greater.outer(theirs, theirs)]
        for ours, theirs in zip(predicted, judged, strict=True)
    ]
    return float(50 + 50 * np.concatenate(signs).mean())
