"""Holds a text's sentences with their candidate translations, and joins them in the text's own layout."""

import html
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial

import regex

from rlmt.common.languages import LanguagePair
from rlmt.text.checks import FAULTS, Fault
from rlmt.text.forms import uses_full_width
from rlmt.text.loops import is_looping
from rlmt.text.masking import Masked
from rlmt.text.patterns import PROTECTED

_MILDEST_FIRST = (None, *FAULTS)

_PROTECTED_OR_BRACKET = regex.compile(f"{PROTECTED.pattern}|[<>]", regex.V1)
_ORDINARY_CHARACTER = regex.compile(r"[\p{L}\p{M}\p{Nd}\p{Pi}\p{Pf}\p{Pd}\"'…]")


@dataclass(eq=False)
class Sentence:
    """A distinct source sentence and its least faulty translations so far."""

    source: str
    masked: Masked
    candidates: list[str] = field(default_factory=list)
    """The translations, still masked and best first. With none, the source stays as it is."""
    fault: Fault | None = None
    """What is wrong with the best candidate."""
    _faults: dict[str, Fault | None] = field(default_factory=dict, init=False)

    def add_candidates(self, candidates: Iterable[tuple[str, bool]], keep_all: bool = False) -> None:
        """Checks (text, finished) pairs, best first. It stops at the first without a fault, unless `keep_all`."""
        for text, finished in candidates:
            if not self._faults.setdefault(text, self._fault_of(text, finished)) and not keep_all:
                break
        self.fault = min(self._faults.values(), key=_MILDEST_FIRST.index)
        self.candidates = [text for text, fault in self._faults.items() if fault == self.fault != "empty"]

    def _fault_of(self, candidate: str, finished: bool) -> Fault | None:
        if self.masked.is_empty(candidate):
            return "empty"
        if is_looping(candidate, self.masked.text):
            return "looping"
        if not finished:
            return "unfinished"
        return None if self.masked.is_intact(candidate) else "placeholder"


@dataclass(frozen=True)
class Flag:
    """A sentence whose translation needs a person's eye."""

    fault: Fault
    start: int
    end: int
    """Where the sentence stands in the source text, in code points."""
    message: str


@dataclass(frozen=True)
class Translation:
    text: str
    alternatives: list[str]
    flags: list[Flag]


def read_entities(sentence: str) -> str:
    """Spells out the entities in `don&#39;t` and `caf&eacute;`, and escapes each `<` that could become a tag."""

    def read(part: regex.Match[str]) -> str:
        if part[0] in "<>":
            return html.escape(part[0])
        return character if _ORDINARY_CHARACTER.fullmatch(character := html.unescape(part[0])) else part[0]

    return _PROTECTED_OR_BRACKET.sub(read, sentence)


@dataclass
class Document:
    text: str
    languages: LanguagePair
    is_html: bool
    sentences: list[tuple[int, int, Sentence]] = field(default_factory=list)
    """Each sentence with its start and end in the text."""

    def translation(self, alternatives: int) -> Translation:
        """Joins the sentences. Alternative n takes the n-th candidate of each sentence that has so many."""
        most = max((len(sentence.candidates) for *_, sentence in self.sentences), default=0)
        best, *others = dict.fromkeys(
            "".join(self._pieces(rank)) for rank in range(max(1, min(most, alternatives + 1)))
        )
        flags = [
            Flag(fault, start, end, FAULTS[fault])
            for start, end, sentence in self.sentences
            if (fault := sentence.fault)
        ]
        return Translation(best, others, flags)

    def _pieces(self, rank: int) -> Iterator[str]:
        escape: Callable[[str], str] = partial(html.escape, quote=False) if self.is_html else str
        translated = [entry for entry in self.sentences if entry[2].candidates]
        position = 0
        for start, end, sentence in translated:
            gap = self.text[position:start]
            yield self._space_between_sentences(gap) if position and gap in ("", " ") else gap
            candidate = sentence.candidates[rank if rank < len(sentence.candidates) else 0]
            yield sentence.masked.restore(candidate, escape)
            position = end
        yield self.text[position:]

    def _space_between_sentences(self, gap: str) -> str:
        """Returns no space for Chinese and Japanese, and one for other languages."""
        if uses_full_width(self.languages.target):
            return ""
        return " " if uses_full_width(self.languages.source) else gap
