"""Collects what the report needs of one system on one test set."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import scipy

from rlmt.common.languages import LanguagePair
from rlmt.common.progress import Progress
from rlmt.config.search import Search
from rlmt.data.corpus import Corpus
from rlmt.evaluation.faults import find_faults
from rlmt.evaluation.translating import Candidates, translate_corpus
from rlmt.models.codec import Codec
from rlmt.preferences.rankings import pairwise_accuracy
from rlmt.rewards.base import Reward, TextGroup
from rlmt.rewards.overlap import SentenceBleu
from rlmt.text.checks import Fault

# The sample for ranking agreement. A larger one gives a steadier figure, and costs more decoding than the test set.
_RANKED_SOURCES, _RANKED_CANDIDATES, _RANKED_TOKENS = 100, 8, 128


@dataclass(frozen=True)
class RankingAgreement:
    """How well a model's mean log-probability orders its own diverse beams by BLEU (SimCLNMT's Tables 1 and 5)."""

    accuracy: float
    """The percentage of pairs in the right order."""
    spearman: float


@dataclass(frozen=True)
class Output:
    """A system's translations of a test set, with the faults and any COMET score of each."""

    translations: Sequence[str]
    ordering: RankingAgreement | None = None
    comet: Sequence[float] | None = None
    faults: Sequence[Sequence[Fault]] | None = None


def assess(corpus: Corpus, languages: LanguagePair, translations: Sequence[str], comet: Reward | None = None) -> Output:
    """Checks and scores translations, wherever they were made."""
    scores = [score for [score] in comet.score(_groups(corpus, translations))] if comet else None
    return Output(translations, comet=scores, faults=find_faults(corpus, languages, translations))


def run_test(
    corpus: Corpus, codec: Codec, candidates: Candidates, comet: Reward | None, progress: Progress, task: str
) -> Output:
    """Has a model translate a test set, and assesses the result."""
    translations = translate_corpus(corpus, codec, candidates, progress, task)
    sample = _groups(corpus, translations)[:: math.ceil(len(corpus) / _RANKED_SOURCES)]
    output = assess(corpus, codec.card.languages, translations, comet)
    return replace(output, ordering=_ranking_agreement(sample, codec, candidates))


def _groups(corpus: Corpus, translations: Sequence[str]) -> list[TextGroup]:
    return [
        TextGroup(source, references, [text], [True])
        for source, references, text in zip(corpus.sources, corpus.references, translations, strict=True)
    ]


def _ranking_agreement(sample: Sequence[TextGroup], codec: Codec, candidates: Candidates) -> RankingAgreement | None:
    lengths = map(len, codec.encode_sources([group.source for group in sample]))
    longest = min(codec.max_tokens, codec.prompt_tokens + _RANKED_TOKENS)
    sample = [group for group, length in zip(sample, lengths, strict=True) if length <= longest]
    language, ratio = codec.card.languages.target, codec.card.search.max_length_ratio
    search = Search(method="diverse_beam", candidates=_RANKED_CANDIDATES, max_length_ratio=ratio)
    bleu, pairs = SentenceBleu(language), []
    for group, beams in zip(sample, candidates([group.source for group in sample], search), strict=True):
        likelihoods = {beam.text: fmean(beam.logprobs) for beam in beams}
        [scores] = bleu.score([TextGroup(group.source, group.references, list(likelihoods), [True] * len(likelihoods))])
        if len(set(scores)) > 1 and len(set(likelihoods.values())) > 1:
            pairs.append((list(likelihoods.values()), scores))
    if not pairs:
        return None
    spearman = fmean(scipy.stats.spearmanr(*pair).statistic for pair in pairs)
    return RankingAgreement(pairwise_accuracy(*zip(*pairs, strict=True)), spearman)
