"""Translates a corpus as `rlmt translate` would, and scores it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, get_args

from rlmt.config.search import Search
from rlmt.data.corpus import Corpus
from rlmt.errors import UserError
from rlmt.evaluation.metrics import MetricName, Score, corpus_score
from rlmt.models.codec import Codec
from rlmt.progress import Progress
from rlmt.text.pipeline import translate_texts

if TYPE_CHECKING:
    from rlmt.translator import Candidate

_CHUNK = 1024


@dataclass(frozen=True)
class Evaluation:
    translations: list[str]
    scores: dict[str, Score]


def require_references(corpus: Corpus) -> None:
    if not corpus.has_references:
        raise UserError(f"{corpus.name} lacks reference translations, and models are scored against them")


def evaluate(
    corpus: Corpus,
    codec: Codec,
    candidates: Callable[[Sequence[str], Search], Sequence[Sequence["Candidate"]]],
    progress: Progress,
    task: str,
) -> Evaluation:
    sources, translations = corpus.sources, [""] * len(corpus)
    by_length = sorted(range(len(sources)), key=lambda row: len(sources[row]))
    for start in range(0, len(sources), _CHUNK):
        progress.update(task, start, len(sources))
        rows = by_length[start : start + _CHUNK]
        texts = translate_texts([sources[row] for row in rows], codec, codec.card.search, candidates)
        for row, text in zip(rows, texts, strict=True):
            translations[row] = text
    progress.update(task, len(sources), len(sources))
    references, language = corpus.references, codec.card.languages.target
    scores = {name: corpus_score(name, translations, references, language) for name in get_args(MetricName)}
    return Evaluation(translations, scores)


def score_table(title: str, evaluations: Mapping[str, Evaluation]) -> str:
    """The first is the baseline."""
    baseline = next(iter(evaluations.values()))
    rows = []
    for name, evaluation in evaluations.items():
        changes = {metric: score.value - baseline.scores[metric].value for metric, score in evaluation.scores.items()}
        cells = [
            f"{score.value:6.2f}" + ("" if evaluation is baseline else f" ({changes[metric]:+.2f})")
            for metric, score in evaluation.scores.items()
        ]
        rows.append([name, *cells])
    width = max(len(name) for name in (title, *evaluations))
    lines = [f"{name:<{width}}  {bleu:<16}{chrf}" for name, bleu, chrf in [[title, "  BLEU", "  chrF"], *rows]]
    return "\n".join([*lines, *(f"{metric}: {score.signature}" for metric, score in baseline.scores.items())])
