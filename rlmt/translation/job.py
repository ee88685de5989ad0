"""The one path from texts to translations: segment, decode, check, retry once, restore.

A `Job` decides what is decoded and what becomes of the output. Its caller only decodes: `TextTranslator` in a
continuous batch for the command line and the server, and `translate_texts` in whole batches for evaluation.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import TYPE_CHECKING, TypeVar

from rlmt.config.search import Search
from rlmt.decoding.request import Hypothesis
from rlmt.models.codec import Codec
from rlmt.text.document import Document, Sentence, Translation, read_entities
from rlmt.text.patterns import PROTECTED, has_words
from rlmt.text.sentences import sentence_spans

if TYPE_CHECKING:
    from rlmt.translation.translator import Candidate

# Longer sentences are divided. That loses context, but models trained on sentences begin to leave clauses out.
_LONGEST_SENTENCE_IN_TOKENS = 160

_Decoded = TypeVar("_Decoded", bound=Hypothesis)
Candidates = Callable[[Sequence[str], Search], Sequence[Sequence["Candidate"]]]
"""Decodes sentences as `Translator.candidates` does, in this process or on rollout actors."""


@dataclass(frozen=True)
class Attempt:
    """One decoding of one sentence."""

    sentence: Sentence
    search: Search
    is_retry: bool = False


@dataclass(eq=False)
class Job:
    """Texts that are answered together, and the state of their translation."""

    texts: Sequence[str]
    is_html: bool = False
    alternatives: int = 0
    documents: list[Document] = field(default_factory=list)
    waiting: deque[Attempt] = field(default_factory=deque)
    """The caller takes these, decodes them, and passes each to `check`."""
    sentences: int = 0
    """How many distinct sentences go to the model."""
    open_sentences: int = 0

    def prepare(self, codec: Codec, search: Search) -> Iterator[None]:
        """Segments the texts and fills `waiting`. It yields after each sentence, so that other jobs can go on."""
        self.documents = [Document(text, codec.card.languages, self.is_html) for text in self.texts]
        self.waiting, self.sentences, self.open_sentences = deque(), 0, 0
        if self.alternatives >= search.candidates:
            search = with_beams(search, self.alternatives + 1)
        lengths: dict[Sentence, int] = {}
        for sentence in segment(self.documents, codec):
            if sentence:
                lengths[sentence] = len(codec.encode_sources([sentence.source])[0])
            yield
        # Neighbours of like length waste the least, and the longest should not be left to finish alone.
        self.waiting.extend(Attempt(each, search) for each in sorted(lengths, key=lambda each: -lengths[each]))
        self.sentences = self.open_sentences = len(lengths)

    def check(
        self, attempt: Attempt, decoded: Sequence[_Decoded], text_of: Callable[[_Decoded], str], keep_all: bool = False
    ) -> bool:
        """Takes an attempt's output and returns whether its sentence is done. If not, a retry is now waiting."""
        if attempt.search.method == "sample":
            decoded = sorted(decoded, key=lambda hypothesis: -fmean(hypothesis.logprobs))
        # A generator, since the first candidate usually has no fault, and the others then need no text.
        candidates = ((text_of(hypothesis), hypothesis.finished) for hypothesis in decoded)
        attempt.sentence.add_candidates(candidates, keep_all or self.alternatives > 0)
        if attempt.sentence.fault and not attempt.is_retry:
            self.waiting.appendleft(Attempt(attempt.sentence, retry_search(attempt.search), is_retry=True))
            return False
        self.open_sentences -= 1
        return True

    def translations(self) -> list[Translation]:
        return [document.translation(self.alternatives) for document in self.documents]


def translate_texts(texts: Sequence[str], codec: Codec, search: Search, candidates: Candidates) -> list[str]:
    """Runs a job with one call of `candidates` for all its sentences, and one more for the retries."""
    job = Job(texts)
    list(job.prepare(codec, search))
    while attempts := list(job.waiting):
        job.waiting.clear()
        results = candidates([attempt.sentence.masked.text for attempt in attempts], attempts[0].search)
        for attempt, decoded in zip(attempts, results, strict=True):
            job.check(attempt, decoded, lambda candidate: candidate.text)
    return [translation.text for translation in job.translations()]


def segment(documents: Iterable[Document], codec: Codec) -> Iterator[Sentence | None]:
    """Fills in the documents' sentences. For each it yields the sentence, or None if the model need not see it."""
    limit = min(_LONGEST_SENTENCE_IN_TOKENS, codec.max_tokens // 2)

    def fits(sentence: str) -> bool:
        is_short = len(sentence.encode(errors="replace")) < limit
        return is_short or len(codec.encode_sources([sentence])[0]) - codec.prompt_tokens <= limit

    known: dict[str, Sentence] = {}
    for document in documents:
        for start, end in sentence_spans(document.text, document.languages.source, fits, document.is_html):
            source = read_entities(document.text[start:end]) if document.is_html else document.text[start:end]
            if is_new := source not in known:
                known[source] = Sentence(source, codec.masker.mask(source))
            sentence = known[source]
            document.sentences.append((start, end, sentence))
            if not sentence.masked.has_words and has_words(PROTECTED.sub("", source)):
                sentence.fault = "unreadable"
            yield sentence if is_new and sentence.masked.has_words else None


def retry_search(search: Search) -> Search:
    """Returns the search for a sentence whose candidates are all faulty: varied enough to escape, yet likely."""
    kept = search.model_dump(include={"max_length_ratio", "int8"})
    return Search(method="sample", candidates=8, top_k=10, temperature=0.8, **kept)


def with_beams(search: Search, beams: int) -> Search:
    """Returns a beam search of this width, with the other search's length settings and precision."""
    return Search(candidates=beams, **search.model_dump(include={"length_penalty", "max_length_ratio", "int8"}))
