"""Scores a translator on the dev set, at the length penalty that suits it best."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache

from rlmt.common.progress import Progress
from rlmt.config.stages import MetricName
from rlmt.data.corpus import Corpus
from rlmt.evaluation.metrics import corpus_score
from rlmt.evaluation.translating import translate_corpus
from rlmt.models.card import Card
from rlmt.models.codec import Codec
from rlmt.translation.job import Candidates

# Each trial is a pass over dev. Finer steps, or a wider range, would take more passes for gains within the noise.
_STEP, _LOWEST, _HIGHEST = 0.4, -0.25, 3.05
# A smaller gain, in BLEU or chrF, is noise, and not worth another pass.
_LEAST_GAIN = 0.05


@dataclass(frozen=True)
class DevSet:
    corpus: Corpus
    metric: MetricName
    tunes_length_penalty: bool
    """Training changes how long a model likes its output, so at any one penalty a better model can lose."""

    def score(self, card: Card, candidates: Candidates, progress: Progress) -> dict[str, float]:
        """Scores the weights behind `candidates`. A penalty is tuned from the card's, and added to the scores."""
        names: list[MetricName] = ["bleu", "chrf", self.metric]

        @cache
        def scores_at(penalty: float) -> dict[str, float]:
            codec, references = Codec(card.searching(length_penalty=penalty)), self.corpus.references
            texts = translate_corpus(self.corpus, codec, candidates, progress, "dev")
            language = card.languages.target
            return {name: corpus_score(name, texts, references, language).value for name in dict.fromkeys(names)}

        if not self.tunes_length_penalty:
            return scores_at(card.search.length_penalty)
        penalty = tune_length_penalty(lambda trial: scores_at(trial)[self.metric], card.search.length_penalty)
        return scores_at(penalty) | {"length_penalty": penalty}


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
