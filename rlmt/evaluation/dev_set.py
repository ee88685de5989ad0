"""Scores a translator on the dev set and the held-out feedback, and checks what the score does not see."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from statistics import fmean

import numpy as np

from rlmt.common.progress import Progress
from rlmt.config.stages import OVERLAP_METRICS, MetricName
from rlmt.data.corpus import Corpus
from rlmt.evaluation.faults import find_faults
from rlmt.evaluation.following import Drift, followed
from rlmt.evaluation.metrics import corpus_score
from rlmt.evaluation.translating import translate_corpus
from rlmt.models.card import Card
from rlmt.models.codec import Codec
from rlmt.preferences.feedback import Feedback, as_corpus
from rlmt.preferences.rankings import ScoredTexts
from rlmt.preferences.scope import Scope
from rlmt.rewards.base import Reward, TextGroup
from rlmt.translation.job import Candidates

# Each trial is a pass over dev. Finer steps, or a wider range, would take more passes for gains within the noise.
_STEP, _LOWEST, _HIGHEST = 0.4, -0.25, 3.05
# A smaller gain, in BLEU or chrF, is noise, and not worth another pass.
_LEAST_GAIN = 0.05
# Of held-out rankings, and of corrections, a validation translates at most so many. More would select more surely.
_MOST_JUDGED = 100
# Percentages of dev. Tighter limits would refuse sound models by chance. One sentence never refuses any.
_MOST_NEW_FAULTS, _MOST_OVERUSE = 3, 10


@dataclass
class DevSet:
    """The first model that it scores must be the base model, against which the others are checked."""

    corpus: Corpus
    metric: str
    tunes_length_penalty: bool
    """Training changes how long a model likes its output, so at any one penalty a better model can lose."""
    feedback: Feedback | None = None
    max_drift: float = 100
    reward: Reward | None = None
    """What `metric` names, if it is a reward."""
    base_translations: list[str] = field(default_factory=list)
    _unconcerned: int = field(default=0, init=False)
    """How many of dev's sources the feedback does not concern."""

    @property
    def is_plain(self) -> bool:
        """Whether references alone select. They are not trained on, so the score needs no other check."""
        return self.metric in OVERLAP_METRICS and self.corpus.has_references

    def score(self, card: Card, candidates: Candidates, progress: Progress) -> dict[str, float]:
        """Scores the weights behind `candidates`. A penalty is tuned from the card's, and added to the scores."""
        if not self.is_plain:
            return self._checked_scores(card, candidates, progress)

        @cache
        def scores_at(penalty: float) -> dict[str, float]:
            codec = Codec(card.searching(length_penalty=penalty))
            return self._overlap(self.corpus, translate_corpus(self.corpus, codec, candidates, progress, "dev"), card)

        if not self.tunes_length_penalty:
            return scores_at(card.search.length_penalty)
        penalty = tune_length_penalty(lambda trial: scores_at(trial)[self.metric], card.search.length_penalty)
        return scores_at(penalty) | {"length_penalty": penalty}

    def objection(self, scores: Mapping[str, float], base: Mapping[str, float]) -> str | None:
        """Says why a model must not be selected, however high its metric."""
        if self.is_plain:
            return None
        if scores["faults"] - base["faults"] > max(_MOST_NEW_FAULTS, 100 / len(self.corpus)):
            return f"{scores['faults']:.0f}% of its translations have a fault, against {base['faults']:.0f}%"
        if self.corpus.has_references and scores["chrf"] >= base["chrf"]:
            return None
        if scores["drift"] > self.max_drift:
            return f"its drift is above max_drift, {self.max_drift:g}"
        if scores["overuse"] > max(_MOST_OVERUSE, 100 / max(1, self._unconcerned)):
            return f"it puts the feedback's words into {scores['overuse']:.0f}% of the sentences on other topics"
        return None

    def _checked_scores(self, card: Card, candidates: Candidates, progress: Progress) -> dict[str, float]:
        dev, judged, scope = self.corpus, self._judged(), self.feedback.scope if self.feedback else Scope()
        both = Corpus.join([dev, asked := as_corpus(judged)])
        texts = translate_corpus(both, Codec(card), candidates, progress, "dev")
        on_dev, on_judged = texts[: len(dev)], texts[len(dev) :]
        self.base_translations = self.base_translations or on_dev
        scores = {}
        if self.reward:
            # Off the feedback's topic, a higher reward is no gain. A reward may need dev's references.
            groups = [
                TextGroup(source, references, [text], [True])
                for source, references, text in zip(both.sources, both.references, texts, strict=True)
            ]
            groups = [each for each in groups[: len(dev)] if scope.covers(each.source)] + groups[len(dev) :]
            scores[self.metric] = 100 * float(np.nanmean(np.array(self.reward.score(groups), dtype=float)))
        if judged:
            scores["agreement"] = fmean(followed(judged, on_judged))
        if dev.has_references or judged:
            scores |= self._overlap(*((dev, on_dev) if dev.has_references else (asked, on_judged)), card)
        drift = Drift.of(dev.sources, self.base_translations, on_dev, scope, card.languages.target)
        self._unconcerned = drift.segments
        faults = 100 * fmean(map(bool, find_faults(dev, card.languages, on_dev)))
        return scores | {"faults": faults, "drift": drift.value, "overuse": drift.overuse}

    def _judged(self) -> list[ScoredTexts]:
        """Gives the feedback that selects. Where there is too little to hold any out, all of it does."""
        if not (feedback := self.feedback):
            return []
        parts = [feedback.held_out, feedback.corrections] if feedback.held_out else [feedback.train]
        return [each for part in parts for each in part[:: len(part) // (_MOST_JUDGED + 1) + 1]]

    def _overlap(self, corpus: Corpus, texts: Sequence[str], card: Card) -> dict[str, float]:
        names: list[MetricName] = [name for name in OVERLAP_METRICS if name in ("bleu", "chrf", self.metric)]
        return {name: corpus_score(name, texts, corpus.references, card.languages.target).value for name in names}


def as_scored(card: Card, scores: Mapping[str, float]) -> Card:
    """Gives the card with the search that gave these dev scores."""
    return card.searching(length_penalty=scores.get("length_penalty", card.search.length_penalty))


def tune_length_penalty(score_at: Callable[[float], float], first: float) -> float:
    """Steps up from `first`, or else down, for as long as the score rises."""
    for step in (_STEP, -_STEP):
        best = first
        while _LOWEST <= (trial := round(best + step, 2)) <= _HIGHEST:
            if score_at(trial) < score_at(best) + _LEAST_GAIN:
                break
            best = trial
        if best != first:
            break
    return best
