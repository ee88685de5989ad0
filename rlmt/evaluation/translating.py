"""Translates a corpus as `rlmt translate` would, to be scored."""

from rlmt.common.errors import UserError
from rlmt.common.progress import Progress
from rlmt.data.corpus import Corpus
from rlmt.models.codec import Codec
from rlmt.translation.job import Candidates, translate_texts

# Lines in one call of the decoder. More fill its batches better, and fewer move the progress bar more often.
_CHUNK = 1024


def require_references(corpus: Corpus) -> None:
    if not corpus.has_references:
        raise UserError(f"{corpus.name} lacks reference translations, and models are scored against them")


def translate_corpus(corpus: Corpus, codec: Codec, candidates: Candidates, progress: Progress, task: str) -> list[str]:
    """Returns one translation for each source, decoded with the search of the codec's card."""
    sources, translations = corpus.sources, [""] * len(corpus)
    by_length = sorted(range(len(sources)), key=lambda row: len(sources[row]))
    for start in range(0, len(sources), _CHUNK):
        progress.update(task, start, len(sources))
        rows = by_length[start : start + _CHUNK]
        texts = translate_texts([sources[row] for row in rows], codec, codec.card.search, candidates)
        for row, text in zip(rows, texts, strict=True):
            translations[row] = text
    progress.update(task, len(sources), len(sources))
    return translations
