"""Tells the text that feedback concerns from the rest, by the statistics of its words alone."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import regex
import scipy

from rlmt.text.patterns import UNSPACED

_RUN = regex.compile(rf"({UNSPACED}+)|((?:(?!{UNSPACED})\w)+)")
# Without spaces, every stretch up to this length stands for a word. Longer ones are surer, and rarer.
_LONGEST_STRETCH = 4
# A topic word is this unlikely to be so frequent by chance. A higher level finds more, and more false ones.
_CHANCE = 1e-4
# Topic words are sought until they cover this share of the feedback. The last few would be chance ones.
_COVERED = 0.85


def words(text: str) -> set[str]:
    found = set()
    for unspaced, word in _RUN.findall(text):
        sizes = range(1, _LONGEST_STRETCH + 1)
        found |= {word} if word else {unspaced[at : at + size] for at in range(len(unspaced)) for size in sizes}
    return found


@dataclass(frozen=True)
class Scope:
    """The words that set a body of feedback apart."""

    topic: tuple[str, ...] = ()
    """Source words of which most of the feedback has one, and other text seldom. Empty for feedback on anything."""
    rejected: frozenset[str] = frozenset()
    """Words of translations that the feedback usually takes out."""
    preferred: frozenset[str] = frozenset()
    """Those that it usually puts in."""

    @classmethod
    def of(cls, preferences: Sequence[tuple[str, str, str]], other_sources: Sequence[str]) -> Self:
        """Finds the scope of (source, best translation, worst translation) triples, against ordinary sources."""
        best, worst = ([words(each[side]) for each in preferences] for side in (1, 2))
        topic = _topic([words(source.lower()) for source, _, _ in preferences], other_sources)
        return cls(topic, _only_in(worst, best), _only_in(best, worst))

    def has_topic(self, source: str) -> bool:
        return not words(source.lower()).isdisjoint(self.topic)

    def covers(self, source: str) -> bool:
        """Says whether the feedback can speak for this source: it is on the topic, or there is none."""
        return not self.topic or self.has_topic(source)

    def rejects(self, translation: str) -> bool:
        return not self.rejected.isdisjoint(words(translation))

    def concerns(self, source: str, translation: str) -> bool:
        """Says whether the feedback may ask for a change to this translation."""
        return self.has_topic(source) or self.rejects(translation)


def _only_in(texts: Sequence[set[str]], others: Sequence[set[str]]) -> frozenset[str]:
    """Gives the words that the other side lacks more than once, and more than twice as often as it has them."""
    alone = Counter(word for own, other in zip(texts, others, strict=True) for word in own - other)
    opposite = Counter(word for other in others for word in other)
    return frozenset(word for word, count in alone.items() if count > max(1, 2 * opposite[word]))


def _topic(sources: Sequence[set[str]], other_sources: Sequence[str]) -> tuple[str, ...]:
    """Covers the sources greedily, each time with the word that is in most of them beyond chance."""
    usual = Counter(word for source in other_sources for word in words(source.lower()))
    total, left, topic = usual.total() + 2, list(sources), []
    while len(left) > (1 - _COVERED) * len(sources):
        # By the word, as a longer sentence has more chances to hold any.
        length = sum(map(len, left)) / len(left)
        counts = Counter(word for source in left for word in source)
        chances = {word: 1 - (1 - (usual[word] + 1) / total) ** length for word in counts}
        word = max(sorted(counts), key=lambda each: counts[each] - chances[each] * len(left), default=None)
        if word is None or scipy.stats.binom.sf(counts[word] - 1, len(left), chances[word]) > _CHANCE:
            break
        topic.append(word)
        left = [source for source in left if word not in source]
    return tuple(topic) if 2 * len(left) < len(sources) else ()
