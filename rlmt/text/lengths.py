"""Compares a translation's length with its source's."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from rlmt.common.languages import LanguagePair, base_language

_DENSE = re.compile("[\u3005-\u3007\u3400-\u9fff\uac00-\ud7a3\uf900-\ufaff\U00020000-\U0003ffff]+")
_GLOSS = re.compile(r"[(（][^()（）]*+[)）]")
_WORD = re.compile(r"\w+")
# The usual size of a text whose English has size 1, and the range that is allowed for any other language.
_RELATIVE_SIZE = {"en": 1.0, "de": 1.12, "fr": 1.17, "zh": 0.87, "th": 0.96, "lo": 0.98}
_LEAST, _MOST = 0.75, 1.3


def size(text: str) -> int:
    """Returns the length in letters. A Chinese character or Korean syllable says about as much as three."""
    if text.isascii():
        return len(text)
    return len(text) - text.count("\u200b") + 2 * sum(map(len, _DENSE.findall(text)))


def is_wrong_size(source: str, translation: str, references: Sequence[str]) -> bool:
    sizes, factor = ([*map(size, references)], 2) if references else ([size(source)], 2.5)
    # Short sentences vary most: "OK" may become "In Ordnung".
    slack = 10
    return not min(sizes) / factor - slack / 2 <= size(translation) <= (max(sizes) + slack) * factor


def _repeats(text: str) -> int:
    """Counts the long words, and the pairs of words, that have occurred before."""
    words = _WORD.findall(text.lower())
    counts = Counter([*pairwise(words), *(word for word in words if len(word) > 7)])
    return counts.total() - len(counts)


class LengthCheck:
    """Each limit has a factor and an allowance in letters, since short sentences vary most.

    About one human translation in a thousand lies beyond each. Tighter limits notice shorter clauses, and flag more.
    """

    def __init__(self, languages: LanguagePair) -> None:
        source, target = base_language(languages.source), base_language(languages.target)
        # Two languages differ more from each other than either does from English.
        spread = 1 if "en" in (source, target) else 1.1
        self._least = _RELATIVE_SIZE.get(target, _LEAST) / _RELATIVE_SIZE.get(source, _MOST) / spread
        self._most = _RELATIVE_SIZE.get(target, _MOST) / _RELATIVE_SIZE.get(source, _LEAST) * spread

    def is_shortish(self, source: str, translation: str) -> bool:
        """Returns whether the translation is shorter than most are, which by itself is no fault."""
        return size(translation) < 0.94 * self._least * size(source) - 6

    def says_less(self, source: str, translation: str) -> bool:
        expected = self._least * size(source)
        return size(translation) < max(0.62 * expected - 9, 0.8 * expected - 70)

    def says_more(self, source: str, translation: str) -> bool:
        """Returns whether the translation is far too long, or is long and repeats what the source says once."""
        expected = self._most * size(source)
        longish = max(1.4 * expected + 10, 32)
        if size(translation) <= longish:
            return False
        # Translators into other scripts add each name's own spelling in brackets.
        length = size(_GLOSS.sub("", translation))
        return length > longish and (length > 1.72 * expected + 9 or _repeats(translation) > _repeats(source))
