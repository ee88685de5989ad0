"""Finds the letter that a model meant by its unknown token: `<unk>ffnen` is `Öffnen`, and `c<unk>ur` is `cœur`.

A model that was pretrained without some of a language's letters writes that token wherever they belong. Banning it
gives other words, and often wrong ones.
"""

from collections.abc import Callable, Iterator
from itertools import islice

import regex

from rlmt.common.languages import base_language

LOST = "\ufffd"
"""Stands where a model wrote its unknown token."""
# The letters of this many common words are the language's own. More would bring in those of foreign names.
_ALPHABET_WORDS = 10_000
# A letter that stands alone is taken for a word only if it is this common, as French `à` is. Else it may be a sign.
_LEAST_FREQUENCY_ALONE = 1e-3
# Shorter parts of an unlisted word would tell more letters, and match by chance. Each longer one costs look-ups.
_SHORTEST_PART, _LONGEST_PART = 5, 20
_WORD = regex.compile(rf"(?P<opens>(?<=(?:^|[.!?:…«„“])\W{{0,3}}))?(?P<word>[\p{{L}}{LOST}]+)")


class Speller:
    """Replaces U+FFFD with the letter that makes the most frequent word, among those that a tokenizer lacks."""

    def __init__(self, language: str, lacks: Callable[[str], bool]) -> None:
        import wordfreq

        code = base_language(language)
        self._frequencies = wordfreq.get_frequency_dict(code) if code in wordfreq.available_languages() else {}
        # A tokenizer that lacks plain Latin letters lacks too many for one to be told.
        letters = sorted(letter for letter in set("".join(self._frequencies)) if letter.islower() and not letter.isascii())
        own = set("".join(islice(self._frequencies, _ALPHABET_WORDS)))
        self._small = [letter for letter in letters if lacks(letter)]
        self._capitals = [each for each in map(str.upper, letters) if len(each) == 1 and each.isupper() and lacks(each)]
        # A word that starts with a foreign letter is a name.
        self._initials = [letter for letter in self._small if letter in own] + self._capitals

    def restore(self, text: str) -> str:
        """Returns `text` with its lost letters. U+FFFD stays where no known word tells the letter."""
        in_capitals = text.isupper()
        return _WORD.sub(lambda match: self._spell(match["word"], in_capitals or match["opens"] is not None), text)

    def _spell(self, word: str, opens_sentence: bool) -> str:
        if word.count(LOST) != 1 or (word == LOST and not opens_sentence):
            return word
        head, _, tail = word.partition(LOST)
        if (word.isupper() and len(word) > 2) or (opens_sentence and not head):
            letters = self._capitals
        else:
            letters = self._small if head else self._initials
        least = _LEAST_FREQUENCY_ALONE if word == LOST else 0
        for stem in self._stems(word):
            known = {letter: self._frequencies.get(stem.replace(LOST, letter).casefold(), 0) for letter in letters}
            if max(known.values(), default=0) > least:
                return head + max(known, key=known.__getitem__) + tail
        return word

    def _stems(self, word: str) -> Iterator[str]:
        """Yields the word, and then the starts that can tell the letter of an unlisted compound or inflected form."""
        yield word
        for end in range(min(len(word) - 1, _LONGEST_PART), word.index(LOST) + 1, -1):
            rest = word[end:].casefold()
            if end >= _SHORTEST_PART or (len(rest) >= _SHORTEST_PART and rest in self._frequencies):
                yield word[:end]
