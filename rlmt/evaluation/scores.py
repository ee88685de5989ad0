"""Translates a corpus as `rlmt translate` would, and scores it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, get_args

from rlmt.config.search import Search
from rlmt.data.corpus import Corpus
from rlmt.errors import UserError
from rlmt.evaluation.metrics import MetricName, Score, corpus_score
from rlmt.models.codec import Codec
from rlmt.text.pipeline import translate_texts

if TYPE_CHECKING:
    from rlmt.translator import Candidate


@dataclass(frozen=True)
class Evaluation:
    translations: list[str]
    scores: dict[str, Score]


def require_references(corpus: Corpus) -> None:
    if not corpus.has_references:
        raise UserError(f"{corpus.name} lacks reference translations, and models are scored against them")


def evaluate(
    corpus: Corpus, codec: Codec, candidates: Callable[[Sequence[str], Search], Sequence[Sequence["Candidate"]]]
) -> Evaluation:
    translations = translate_texts(corpus.sources, codec, codec.card.search, candidates)
    references, language = corpus.references, codec.card.languages.target
    scores = {name: corpus_score(name, translations, references, language) for name in get_args(MetricName)}
    return Evaluation(translations, scores)
