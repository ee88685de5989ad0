"""Measures whether translations follow feedback, and how far those that it does not concern have drifted."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Self

from rlmt.data.corpus import Corpus
from rlmt.evaluation.metrics import corpus_score
from rlmt.preferences.feedback import Feedback, as_corpus
from rlmt.preferences.rankings import ScoredTexts, pairwise_accuracy
from rlmt.preferences.scope import Scope, words
from rlmt.rewards.base import TextGroup
from rlmt.rewards.overlap import SentenceChrf


def is_reproduced(correction: ScoredTexts, translation: str) -> bool:
    return translation.split() == correction.best.split()


def followed(feedback: Sequence[ScoredTexts], translations: Sequence[str]) -> list[float]:
    """Gives the percentage to which each translation follows its feedback.

    A correction must be reproduced. A ranking's pair is followed if the translation is nearer, by chrF, to its
    better text than to its worse.
    """
    shares = []
    for each, translation in zip(feedback, translations, strict=True):
        if each.is_correction:
            shares.append(100.0 * is_reproduced(each, translation))
        else:
            groups = [TextGroup(each.source, [text], [translation], [True]) for text in each.scores]
            nearness = [score for [score] in SentenceChrf().score(groups)]
            shares.append(pairwise_accuracy([nearness], [[*each.scores.values()]]))
    return shares


@dataclass(frozen=True)
class Drift:
    """How translations differ from the base model's, where the feedback asks for no change."""

    segments: int
    value: float
    """100 less their chrF against the base model's."""
    overuse: float
    """The percentage of them that have gained a word which the feedback prefers elsewhere."""

    @classmethod
    def of(
        cls, sources: Sequence[str], before: Sequence[str], after: Sequence[str], scope: Scope, language: str
    ) -> Self:
        pairs = [
            (old, new)
            for source, old, new in zip(sources, before, after, strict=True)
            if not scope.concerns(source, old)
        ]
        if all(old == new for old, new in pairs):
            return cls(len(pairs), 0, 0)
        alike = corpus_score("chrf", [new for _, new in pairs], [[old] for old, _ in pairs], language).value
        gained = sum(not scope.preferred.isdisjoint(words(new) - words(old)) for old, new in pairs)
        # Feedback without a topic may well be meant for all text.
        return cls(len(pairs), 100 - alike, 100 * gained / len(pairs) if scope.topic else 0)


@dataclass(frozen=True)
class Tally:
    """Of `total` items, the percentage that the base model follows, and the selected one."""

    total: int
    before: float
    after: float


@dataclass(frozen=True)
class Missed:
    """Feedback that the selected model does not follow."""

    source: str
    wanted: str
    translation: str


@dataclass(frozen=True)
class Following:
    """What a run has learned of what it was asked. The field names are the keys of report.json."""

    preferences: Tally | None
    """The held-out ones."""
    corrections: Tally | None
    drift: Drift
    topic: Sequence[str]
    missed: Sequence[Missed]

    @staticmethod
    def corpus(feedback: Feedback, dev: Corpus) -> Corpus:
        """Gives what the base model and the selected one must translate."""
        return Corpus.join([as_corpus([*feedback.held_out, *feedback.corrections]), dev])

    @classmethod
    def of(cls, feedback: Feedback, dev: Corpus, before: Sequence[str], after: Sequence[str], language: str) -> Self:
        """`before` and `after` are the two models' translations of `corpus`."""
        asked, held = [*feedback.held_out, *feedback.corrections], len(feedback.held_out)
        old, new = (followed(asked, texts[: len(asked)]) for texts in (before, after))
        preferences, corrections = (
            Tally(len(new[part]), fmean(old[part]), fmean(new[part])) if new[part] else None
            for part in (slice(held), slice(held, None))
        )
        drift = Drift.of(dev.sources, before[len(asked) :], after[len(asked) :], feedback.scope, language)
        judged = zip(asked, after, new, strict=False)
        missed = [Missed(each.source, each.best, text) for each, text, share in judged if share <= 50]
        return cls(preferences, corrections, drift, feedback.scope.topic, missed)
