"""Finds a glossary's terms in a source, and their translations in a target."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import regex

from rlmt.text.markup import read_markup
from rlmt.text.patterns import UNSPACED

_WORD = regex.compile(rf"{UNSPACED}|(?:(?!{UNSPACED})\w)+|[+#]")
_PLURALS = (("", ""), ("s", ""), ("es", ""), ("ies", "y"))
# What inflection may replace at a word's end. It leaves four letters, since a shorter stem is in too many other words.
_ENDING = regex.compile(r"(?<=\w{4})(?:e[nr]?|[aiouyаеиоуыяьй]|[иыо]й)$")


@dataclass(frozen=True)
class Term:
    source: str
    targets: tuple[str, ...]
    """Its translations, of which any will do."""

    def found_in(self, translation: str) -> str | None:
        """Gives the words of a translation that are this term, inflected or within a compound."""
        text = unicodedata.normalize("NFC", read_markup(translation).prose)
        matches = (_pattern(target).search(_folded(text)) for target in self.targets)
        if not (match := next(filter(None, matches), None)):
            return None
        # With a bracket or quote before it, a word is cut into other tokens.
        return regex.search(r"(?r)\p{P}*$", text[: match.start()])[0] + text[slice(*match.span())]


class Glossary:
    def __init__(self, entries: Iterable[tuple[str, Sequence[str]]]) -> None:
        """Takes source terms with their translations. Those of a repeated term add up."""
        self.entries: dict[str, list[str]] = {}
        for source, targets in entries:
            composed = (unicodedata.normalize("NFC", target) for target in targets)
            self.entries[source] = list(dict.fromkeys([*self.entries.get(source, ()), *composed]))
        self._terms: dict[tuple[str, ...], list[Term]] = {}
        # `US` before `us`, so that the more particular one is tried first.
        for source in sorted(self.entries):
            self._terms.setdefault(_words(source.lower()), []).append(Term(source, tuple(self.entries[source])))
        self._prefixes = {key[:length] for key in self._terms for length in range(1, len(key))}

    def terms(self, sentence: str) -> list[Term]:
        """Gives the terms in a sentence's prose. Of two that overlap, the first or else the longer counts."""
        words, found, start = _words(read_markup(sentence).prose) if self._terms else (), [], 0
        while start < len(words):
            *_, (length, term) = (1, None), *self._starting(words, start)
            found += [term] if term else []
            start += length
        return list(dict.fromkeys(found))

    def missing(self, sentence: str, translation: str) -> list[Term]:
        return [term for term in self.terms(sentence) if not term.found_in(translation)]

    def _starting(self, words: Sequence[str], start: int) -> Iterator[tuple[int, Term]]:
        """Yields the terms that start at this word, with their lengths. The last word may be a plural."""
        before: tuple[str, ...] = ()
        for stop in range(start + 1, len(words) + 1):
            last = words[stop - 1].lower()
            forms = (last.removesuffix(ending) + stem for ending, stem in _PLURALS if last.endswith(ending))
            terms = (term for form in forms for term in self._terms.get((*before, form), ()))
            if term := next((each for each in terms if _has_capitals(words[start:stop], each)), None):
                yield stop - start, term
            if (before := (*before, last)) not in self._prefixes:
                return


NO_GLOSSARY = Glossary([])


def _words(text: str) -> tuple[str, ...]:
    return tuple(_WORD.findall(unicodedata.normalize("NFC", text)))


def _has_capitals(words: Sequence[str], term: Term) -> bool:
    """Says whether an abbreviation is written as one. Other terms match in any case, as tables often capitalise."""
    return all(word.startswith(own) for word, own in zip(words, _words(term.source), strict=False) if own.isupper())


def _folded(text: str) -> str:
    """Drops case and accents, which inflection can change, and keeps each character's place."""
    return "".join(unicodedata.normalize("NFD", each)[0].lower()[0] if each < "\u0530" else each for each in text)


@lru_cache(maxsize=4096)
def _pattern(target: str) -> regex.Pattern[str]:
    parts = []
    for word in _words(target):
        whole, stem = regex.escape(_folded(word)), regex.escape(_ENDING.sub("", _folded(word)))
        if regex.match(rf"{UNSPACED}|\W", word):
            parts.append(whole)
        elif len(word) > 3 and not word.isupper():
            # An ending is short, and a compound's next part long. In between are suffixes that make another word.
            parts.append(rf"\b\w*?(?:{stem}\w{{0,3}}|{whole}\w{{5,}})\b")
        else:
            parts.append(rf"\b{whole}(?:e?s|e[nr]?)?\b")
    return regex.compile(r"\W{0,3}".join(parts))
