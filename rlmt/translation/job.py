"""The one path from texts to translations: segment, decode, check, retry, join.

A `Job` decides what is decoded and what becomes of the output. Its caller only decodes: `TextTranslator` in a
continuous batch for the command line and the server, and `translate_texts` in whole batches for evaluation.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from statistics import fmean
from typing import TYPE_CHECKING

from rlmt.config.search import Search
from rlmt.decoding.request import Hypothesis
from rlmt.models.codec import Codec
from rlmt.text.checks import Checks, Fault
from rlmt.text.document import Document, Sentence, Translation, worst_first
from rlmt.text.html_text import escape_words, mark_ignored
from rlmt.text.terms import NO_GLOSSARY, Glossary
from rlmt.translation.memory import Memory
from rlmt.translation.retries import Attempt, next_attempt, wants_halves, with_terms, worth_having
from rlmt.translation.segmenting import Segmenter

if TYPE_CHECKING:
    from rlmt.translation.translator import Candidate

Candidates = Callable[[Sequence[str], Search], Sequence[Sequence["Candidate"]]]
"""Decodes sentences as `Translator.candidates` does, in this process or on rollout actors."""


@dataclass(eq=False)
class Job:
    """Texts that are answered together, and the state of their translation."""

    texts: Sequence[str]
    is_html: bool = False
    alternatives: int = 0
    ignored_tags: frozenset[str] = frozenset()
    """The names of elements whose content stays as it is."""
    joins_lines: bool = False
    """Whether a line break in plain text is a space, as it is in HTML."""
    contexts: Sequence[str] = ()
    """Each text's context, for the memory."""
    glossary: str | None = None
    """The name of the one glossary to use. Unset: all that the model has."""
    documents: list[Document] = field(default_factory=list)
    waiting: deque[Attempt] = field(default_factory=deque)
    """The caller takes these, decodes them, and passes each to `check`."""
    sentences: int = 0
    """How many distinct sentences go to the model."""
    open_sentences: int = 0

    def prepare(
        self, codec: Codec, search: Search, glossary: Glossary = NO_GLOSSARY, memory: Memory | None = None
    ) -> Iterator[None]:
        """Segments the texts and fills `waiting`. It yields after each sentence, so that other jobs can go on."""
        self._codec, self._glossary, self._segmenter = codec, glossary, Segmenter(codec, self.joins_lines, memory)
        self._checks = Checks(codec.card.languages)
        self._divided: list[tuple[Sentence, Document]] = []
        sources = (mark_ignored(text, self.ignored_tags) for text in self.texts)
        self.documents = [
            Document(source, codec.card.languages, self.is_html, context)
            for source, context in zip_longest(sources, self.contexts, fillvalue="")
        ]
        self.waiting, self.sentences, self.open_sentences = deque(), 0, 0
        if self.alternatives >= search.candidates:
            search = with_beams(search, self.alternatives + 1)
        lengths: dict[Sentence, int] = {}
        for document in self.documents:
            for sentence in self._segmenter.segment(document):
                if sentence:
                    lengths[sentence] = self._tokens(sentence)
                yield
        # Neighbours of like length waste the least, and the longest should not be left to finish alone.
        self.waiting.extend(Attempt(each, search) for each in sorted(lengths, key=lambda each: -lengths[each]))
        self.sentences = self.open_sentences = len(lengths)

    def check[Decoded: Hypothesis](
        self,
        attempt: Attempt,
        decoded: Sequence[Decoded],
        render: Callable[[str, Decoded], "Candidate"],
        keep_all: bool = False,
    ) -> bool:
        """Takes an attempt's output, and returns whether its sentence needs no more. Any retry is then waiting."""
        sentence = attempt.sentence
        if attempt.search.method == "sample":
            decoded = sorted(decoded, key=lambda hypothesis: -fmean(hypothesis.logprobs))
        # A generator, since the first candidate usually has no fault, and the others then need no text.
        checked: Iterator[tuple[str, list[Fault]]]
        checked = (self._checked(attempt, render(attempt.source, hypothesis)) for hypothesis in decoded)
        if attempt.way == "terms":
            checked = iter(worth_having(checked, self._glossary.terms(sentence.source), sentence.candidates))
        sentence.add_candidates(checked, keep_all or self.alternatives > 0)
        retries = self._retries(attempt) if sentence.faults else []
        self.waiting.extendleft(retries)
        # The checks take a few capitalised words for a name, which a label is not. Other beams would only be guesses.
        if sentence.candidates[:1] == [sentence.source] and self._codec.masker.mask(sentence.source).is_label:
            sentence.faults = worst_first([*sentence.faults, "copied"])
        self.sentences += max(0, len(retries) - 1)
        self.open_sentences += len(retries) - 1
        return all(retry.sentence is not sentence for retry in retries)

    def translations(self) -> list[Translation]:
        # The latest first, as a half can have been divided in its turn.
        while self._divided:
            sentence, halves = self._divided.pop()
            faults = [flag.fault for flag in halves.flags()] + self._checks.faults(sentence.source, halves.text())
            sentence.add_candidates([(halves.text(), worst_first(faults))])
        return [document.translation(self.alternatives) for document in self.documents]

    def _checked(self, attempt: Attempt, candidate: "Candidate") -> tuple[str, list[Fault]]:
        source, text = attempt.sentence.source, attempt.read(candidate.text)
        text = escape_words(text, source) if attempt.sentence.is_html else text
        faults = self._checks.faults(source, text, candidate.finished)
        faults += ["missing_term"] if self._glossary.missing(source, text) else []
        return text, faults if candidate.is_intact or "empty" in faults else worst_first([*faults, "placeholder"])

    def _retries(self, attempt: Attempt) -> list[Attempt]:
        sentence = attempt.sentence
        if attempt.way == "terms":
            return []
        if wants_halves(attempt, self._tokens(sentence)):
            halves, pieces = self._segmenter.divide(sentence)
            if pieces:
                self._divided.append((sentence, halves))
                return [Attempt(piece, attempt.search) for piece in pieces]
        if sentence.faults != ["missing_term"] and (retry := next_attempt(attempt)):
            return [retry]
        return [with_terms(attempt, self._glossary.terms(sentence.source))] if "missing_term" in sentence.faults else []

    def _tokens(self, sentence: Sentence) -> int:
        return len(self._codec.encode_sources([sentence.source])[0]) - self._codec.prompt_tokens


def translate_texts(texts: Sequence[str], codec: Codec, search: Search, candidates: Candidates) -> list[str]:
    return [translation.text for translation in run_in_batches(Job(texts), codec, search, candidates)]


def run_in_batches(job: Job, codec: Codec, search: Search, candidates: Candidates) -> list[Translation]:
    """Runs a job with one call of `candidates` for all its sentences, and a few more for the retries."""
    list(job.prepare(codec, search))
    while job.waiting:
        search = job.waiting[0].search
        attempts = [attempt for attempt in job.waiting if attempt.search == search]
        job.waiting = deque(attempt for attempt in job.waiting if attempt.search != search)
        results = candidates([attempt.source for attempt in attempts], search)
        for attempt, decoded in zip(attempts, results, strict=True):
            job.check(attempt, decoded, lambda _, candidate: candidate)
    return job.translations()


def with_beams(search: Search, beams: int) -> Search:
    """Returns a beam search of this width, with the other search's length settings and precision."""
    return Search(candidates=beams, **search.model_dump(include={"length_penalty", "max_length_ratio", "int8"}))
