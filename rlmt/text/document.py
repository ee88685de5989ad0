"""Holds a text's sentences with their candidate translations, and joins them in the text's own layout."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from rlmt.common.languages import LanguagePair
from rlmt.text.checks import FAULTS, Fault
from rlmt.text.forms import uses_full_width
from rlmt.text.html_text import IGNORING, change_attributes
from rlmt.text.messages import Message

_SEVERITY = {fault: rank for rank, fault in enumerate(FAULTS)}


def worst_first(faults: Iterable[Fault]) -> list[Fault]:
    return sorted(set(faults), key=_SEVERITY.__getitem__, reverse=True)


def is_invention(faults: Collection[Fault]) -> bool:
    """Says whether a model has left its source, and not merely got stuck in a loop."""
    return "invented" in faults and "looping" not in faults and "unfinished" not in faults


@dataclass(eq=False)
class Sentence:
    """A distinct source sentence and its least faulty translations so far."""

    source: str
    is_html: bool = False
    candidates: list[str] = field(default_factory=list)
    """The translations, best first. With none, the source stays as it is."""
    faults: list[Fault] = field(default_factory=list)
    """What is wrong with them, worst first."""
    origin: str | None = None
    """Where its translation was approved, if the model did not make it."""
    _checked: dict[str, list[Fault]] = field(default_factory=dict, init=False)
    _has_invented: bool = field(default=False, init=False)

    def add_candidates(self, candidates: Iterable[tuple[str, list[Fault]]], keep_all: bool = False) -> None:
        """Takes one search's translations with their faults, best first, up to a sound one unless `keep_all`.

        Once a model has invented text for a sentence, its other beams are inventions too, which the checks may miss.
        So they are passed over, and whatever another search finds stays flagged.
        """
        for text, faults in candidates:
            is_first_choice = all(self._checked.values())
            self._checked.setdefault(text, faults)
            self._has_invented |= is_first_choice and "invented" in faults
            if (is_first_choice and is_invention(faults)) or not (faults or keep_all):
                break
        least = min(self._checked.values(), key=lambda faults: [_SEVERITY[fault] for fault in faults])
        self.candidates = [text for text, faults in self._checked.items() if faults == least != ["empty"]]
        self.faults = worst_first([*least, "invented"]) if self._has_invented else least

    @property
    def choices(self) -> int:
        return len(self.candidates)

    def text(self, rank: int) -> str:
        return self.candidates[rank if rank < len(self.candidates) else 0]


@dataclass
class Choice:
    """A sentence with an ICU message in it, which is translated once for each branch."""

    message: Message
    variants: list["Document"]
    origin: None = None

    @property
    def faults(self) -> list[Fault]:
        return worst_first(flag.fault for variant in self.variants for flag in variant.flags())

    @property
    def choices(self) -> int:
        return max(variant.choices for variant in self.variants)

    def text(self, rank: int) -> str:
        return self.message.join([variant.text(rank) for variant in self.variants])


@dataclass(frozen=True)
class Flag:
    """A sentence whose translation needs a person's eye."""

    fault: Fault
    start: int
    end: int
    """Where the sentence stands in the source text, in code points."""
    message: str


@dataclass(frozen=True)
class Approved:
    """A stretch of the source whose translation comes from the memory."""

    start: int
    end: int
    origin: str


@dataclass(frozen=True)
class Translation:
    text: str
    alternatives: list[str]
    flags: list[Flag]
    approved: Sequence[Approved] = ()


@dataclass
class Document:
    source: str
    languages: LanguagePair
    is_html: bool = False
    context: str = ""
    """What tells it from the same text with another meaning, as gettext's `msgctxt` does."""
    sentences: list[tuple[int, int, Sentence | Choice]] = field(default_factory=list)
    """Each sentence with its start and end in the source."""
    attributes: dict[str, "Document"] = field(default_factory=dict)
    """The values of attributes such as `alt`, which are texts of their own."""

    @property
    def choices(self) -> int:
        """The most translations that any sentence has."""
        return max((sentence.choices for *_, sentence in self.sentences), default=0)

    def translation(self, alternatives: int) -> Translation:
        """Joins the sentences. Alternative n takes the n-th candidate of each sentence that has so many."""
        texts = (self.text(rank) for rank in range(max(1, min(self.choices, alternatives + 1))))
        best, *others = dict.fromkeys(text.replace(IGNORING, "") for text in texts)
        approved = [Approved(start, end, each.origin) for start, end, each in self._in_users_text() if each.origin]
        return Translation(best, others, list(self.flags()), approved)

    def text(self, rank: int = 0) -> str:
        pieces, position = [], 0
        for start, end, sentence in self.sentences:
            if sentence.choices:
                gap = self.source[position:start]
                pieces += [self._between(gap) if position and gap in ("", " ") else gap, sentence.text(rank)]
                position = end
        text = "".join([*pieces, self.source[position:]])
        return change_attributes(text, self._attribute) if self.attributes else text

    def _in_users_text(self) -> Iterator[tuple[int, int, Sentence | Choice]]:
        """Yields the sentences with places that do not count what `mark_ignored` has added."""
        added = position = 0
        for start, end, sentence in self.sentences:
            before = added + len(IGNORING) * self.source.count(IGNORING, position, start)
            added, position = before + len(IGNORING) * self.source.count(IGNORING, start, end), end
            yield start - before, end - added, sentence

    def flags(self) -> Iterator[Flag]:
        for start, end, sentence in self._in_users_text():
            yield from (Flag(fault, start, end, FAULTS[fault]) for fault in sentence.faults)
        in_attributes = worst_first(flag.fault for each in self.attributes.values() for flag in each.flags())
        length = len(self.source) - len(IGNORING) * self.source.count(IGNORING)
        yield from (Flag(fault, 0, length, f"in an attribute, {FAULTS[fault]}") for fault in in_attributes)

    def _attribute(self, value: str) -> str:
        return self.attributes[value].text() if value in self.attributes else value

    def _between(self, gap: str) -> str:
        """Gives the space between two sentences: none for Chinese and Japanese, and one for other languages."""
        if uses_full_width(self.languages.target):
            return ""
        return " " if uses_full_width(self.languages.source) else gap
