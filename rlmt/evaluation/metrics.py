"""Corpus BLEU and chrF, by sacreBLEU. This is the only module that calls its private methods."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sacrebleu.metrics import BLEU, CHRF

from rlmt.common.languages import bleu_tokenizer
from rlmt.config.rewards import RewardSpec
from rlmt.config.stages import MetricName
from rlmt.text.forms import restore_orthography

_PLAIN_QUOTES = str.maketrans(dict.fromkeys("„“”‟«»", '"') | dict.fromkeys("‚‘’‛‹›", "'"))


@dataclass(frozen=True, eq=False)
class Score:
    """A system's score on a corpus, with the counts from which any part of the corpus can be scored."""

    metric: BLEU | CHRF
    statistics: np.ndarray
    """sacreBLEU's lengths and n-gram counts, [segments, counts]."""
    signature: str

    @property
    def value(self) -> float:
        """The corpus score, from 0 to 100."""
        return self.from_totals(self.statistics.sum(axis=0))

    def from_totals(self, totals: np.ndarray) -> float:
        """Returns the score of the segments whose statistics add up to `totals`, [counts]."""
        return self.metric._compute_score_from_stats(totals.tolist()).score

    def by_segment(self) -> np.ndarray:
        """Returns sentence BLEU or sentence chrF, [segments]."""
        metric = BLEU(effective_order=True) if isinstance(self.metric, BLEU) else self.metric
        return np.array([metric._compute_score_from_stats(row.tolist()).score for row in self.statistics])


def corpus_score(
    name: MetricName, translations: Sequence[str], references: Sequence[Sequence[str]], language: str
) -> Score:
    """Scores the texts as they are. Only the `plain_` metrics normalise them, and their signature says so."""
    if len(translations) != len(references):
        raise ValueError(f"{len(translations)} translations for {len(references)} sources")
    is_plain = name.startswith("plain_")

    def scored_form(text: str) -> str:
        if not is_plain:
            return text
        return restore_orthography(unicodedata.normalize("NFC", text), language).translate(_PLAIN_QUOTES)

    metric = CHRF() if name.endswith("chrf") else BLEU(tokenize=bleu_tokenizer(language), force=True)
    # One segment at a time: given a corpus, sacreBLEU holds the n-grams of all its references at once.
    statistics = [
        metric._extract_corpus_statistics([scored_form(translation)], [[scored_form(text)] for text in texts])[0]
        for translation, texts in zip(translations, references, strict=True)
    ]
    counts = set(map(len, references))
    metric.num_refs = counts.pop() if len(counts) == 1 else -1  # -1 is sacreBLEU's "nrefs:var".
    signature = str(metric.get_signature()) + ("|norm:quotes+orthography" if is_plain else "")
    return Score(metric, np.array(statistics), signature)


def comet_reward(model: str) -> RewardSpec:
    """Returns the reward that is a COMET model's own score, without guards."""
    return RewardSpec(mix={f"comet:{model}": 1}, guards=()).anchored(Path.cwd())
