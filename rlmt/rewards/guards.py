"""Recognises outputs that no reward should favour, however a metric or a learned model happens to score them."""

from collections.abc import Callable, Collection, Iterator
from functools import lru_cache
from itertools import pairwise

import regex

from rlmt.common.languages import LanguagePair, base_language, script
from rlmt.config.rewards import Guard
from rlmt.rewards.base import TextGroup
from rlmt.text.loops import is_looping
from rlmt.text.patterns import PROTECTED, may_be_protected

_SCRIPT_PARTS = {"Hans": "Hani", "Hant": "Hani", "Jpan": "Hani Hira Kana", "Kore": "Hang Hani"}
_CONTENT = regex.compile(r"[\p{L}\p{N}]")
# Nothing marks words in Chinese, so four characters count as one.
_WORD = regex.compile(r"\p{Han}{1,4}|\p{LC}[\p{LC}\p{M}]*|[\p{Lo}\p{Lm}][\p{Lo}\p{Lm}\p{M}]*")
_WITHIN_NAMES = {"al", "and", "da", "de", "del", "den", "der", "di", "el", "in", "la", "of", "the", "van", "von", "y"}
# In words. A higher limit spares long names, and lets more title-case headlines be copied.
_LONGEST_NAME = 5
_DENSE = regex.compile(r"[\p{Han}\p{Hangul}]+")


def _words(text: str) -> list[str]:
    return _WORD.findall(PROTECTED.sub(" ", text) if may_be_protected(text) else text)


def _is_plain(word: str) -> bool:
    """Says whether the word is no name, as far as spelling can tell."""
    return word == word.lower() and word not in _WITHIN_NAMES


@lru_cache(maxsize=1)
def _pairs_to_translate(source: str) -> set[tuple[str, str]]:
    """Returns the pairs of neighbouring words in a source, or none if it may be only a name."""
    words = _words(source)
    if len(words) <= _LONGEST_NAME and not any(map(_is_plain, words)):
        return set()
    return set(pairwise(word.lower() for word in words))


def _is_copied(text: str, source: str) -> bool:
    pairs, lowered = _pairs_to_translate(source), text.lower()
    # A lower share would catch partial copies, and also sentences that are mostly names.
    enough = 0.8 * len(pairs)
    # Searching for substrings is far quicker than splitting into words, and clears almost every text.
    if not pairs or sum(first in lowered and second in lowered for first, second in pairs) < enough:
        return False
    return len(pairs.intersection(pairwise(_words(lowered)))) >= enough


def _size(text: str) -> int:
    """Returns the length in letters. A Chinese character or Korean syllable says about as much as three."""
    return len(text) - text.count("\u200b") + 2 * sum(map(len, _DENSE.findall(text)))


def _is_wrong_size(text: str, sizes: list[int], factor: float) -> bool:
    # Short sentences vary most: "OK" may become "In Ordnung".
    slack = 10
    return not min(sizes) / factor - slack / 2 <= _size(text) <= (max(sizes) + slack) * factor


class Guards:
    def __init__(self, names: Collection[Guard], languages: LanguagePair) -> None:
        self._names = set(names)
        if base_language(languages.source) == base_language(languages.target):
            self._names.discard("copied")
        written_in = script(languages.target)
        letters = "".join(rf"\p{{scx={part}}}" for part in _SCRIPT_PARTS.get(written_in, written_in).split())
        try:
            self._foreign = regex.compile(rf"[^\P{{L}}{letters}]")
        except regex.error:
            # A script that Unicode does not name, as for a private language code.
            self._names.discard("wrong_script")

    def _is_wrong_script(self, text: str) -> bool:
        if not self._foreign.search(text):
            return False
        words = _words(text)
        foreign = "".join(word for word in words if self._foreign.search(word) and _is_plain(word))
        native = "".join(word for word in words if not self._foreign.search(word))
        return _size(foreign) > _size(native)

    def _tests(self, group: TextGroup) -> Iterator[tuple[Guard, Callable[[str], bool]]]:
        source = group.source
        has_content = _CONTENT.search(source)
        yield "empty", lambda text: not _CONTENT.search(text) if has_content else not text.strip() and source != text
        yield "looping", lambda text: is_looping(text, source)
        yield "copied", lambda text: _is_copied(text, source)
        yield "wrong_script", self._is_wrong_script
        sizes = [_size(text) for text in group.references or [source]]
        yield "wrong_size", lambda text: _is_wrong_size(text, sizes, 2 if group.references else 2.5)

    def faults(self, group: TextGroup) -> list[Guard | None]:
        """Returns the first guard that each candidate trips. A guard that a reference trips too does not count."""
        tests = [(name, test) for name, test in self._tests(group) if name in self._names]
        found = {
            text: next((name for name, test in tests if test(text) and not any(map(test, group.references))), None)
            for text in set(group.candidates)
        }
        return [
            "unfinished" if not finished and "unfinished" in self._names else found[text]
            for text, finished in zip(group.candidates, group.finished, strict=True)
        ]
