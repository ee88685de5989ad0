"""What one model gives on one test set."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from rlmt.common.progress import Progress
from rlmt.config.search import Search
from rlmt.data.corpus import Corpus
from rlmt.evaluation.statistics import spearman
from rlmt.evaluation.translating import Candidates, translate_corpus
from rlmt.models.codec import Codec
from rlmt.preferences.rankings import pairwise_accuracy
from rlmt.rewards.base import Reward, TextGroup
from rlmt.rewards.overlap import SentenceBleu
from rlmt.text.forms import restore_orthography

_ORDERED_SOURCES, _ORDERED_CANDIDATES, _ORDERED_TOKENS = 100, 8, 128


@dataclass(frozen=True)
class RankingAgreement:
    """How well a model's mean log-probability orders its own diverse beams by BLEU (SimCLNMT's Tables 1 and 5)."""

    accuracy: float
    """The percentage of pairs in the right order."""
    spearman: float


@dataclass(frozen=True)
class Output:
    translations: Sequence[str]
    ordering: RankingAgreement | None = None
    comet: Sequence[float] | None = None


def run_test(
    corpus: Corpus, codec: Codec, candidates: Candidates, comet: Reward | None, progress: Progress, task: str
) -> Output:
    translations = translate_corpus(corpus, codec, candidates, progress, task)
    groups = [
        TextGroup(source, references, [text], [True])
        for source, references, text in zip(corpus.sources, corpus.references, translations, strict=True)
    ]
    scores = [score for [score] in comet.score(groups)] if comet else None
    return Output(translations, _ordering(groups[:: -(-len(groups) // _ORDERED_SOURCES)], codec, candidates), scores)


def _ordering(sample: Sequence[TextGroup], codec: Codec, candidates: Candidates) -> RankingAgreement | None:
    lengths = map(len, codec.encode_sources([group.source for group in sample]))
    longest = min(codec.max_tokens, codec.prompt_tokens + _ORDERED_TOKENS)
    sample = [group for group, length in zip(sample, lengths, strict=True) if length <= longest]
    language, ratio = codec.card.languages.target, codec.card.search.max_length_ratio
    search = Search(method="diverse_beam", candidates=_ORDERED_CANDIDATES, max_length_ratio=ratio)
    bleu, pairs = SentenceBleu(language), []
    for group, beams in zip(sample, candidates([group.source for group in sample], search), strict=True):
        likelihoods = {beam.text: fmean(beam.logprobs) for beam in beams}
        references = [restore_orthography(text, language) for text in group.references]
        [scores] = bleu.score([TextGroup(group.source, references, list(likelihoods), [True] * len(likelihoods))])
        if len(set(scores)) > 1 and len(set(likelihoods.values())) > 1:
            pairs.append((list(likelihoods.values()), scores))
    if not pairs:
        return None
    return RankingAgreement(pairwise_accuracy(*zip(*pairs, strict=True)), fmean(spearman(*pair) for pair in pairs))
