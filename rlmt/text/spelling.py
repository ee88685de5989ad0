"""Finds the letter that a model meant by its unknown token: `<unk>ffnen` is `Öffnen`, and `c<unk>ur` is `cœur`.

A model that was pretrained without some of a language's letters writes that token wherever they belong. Banning it
gives other words, and often wrong ones.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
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

    def __init__(self, language: str, lacks: Callable[[str], bool], added: Collection[str] = ()) -> None:
        """`added` holds the letters that the tokenizer got after pretraining, which a model is apt to confuse."""
        import wordfreq

        code, self._added = base_language(language), set(added)
        self._frequencies = wordfreq.get_frequency_dict(code) if code in wordfreq.available_languages() else {}
        listed = "".join(set("".join(self._frequencies)))
        # A tokenizer that lacks plain Latin letters lacks too many for one to be told.
        cased = {each for each in listed + listed.upper() if each.lower() != each.upper() and not each.isascii()}
        letters = sorted(letter for letter in cased if letter in self._added or lacks(letter))
        self._small, self._capitals = [*filter(str.islower, letters)], [*filter(str.isupper, letters)]
        # A word that starts with a foreign letter is a name.
        own = set("".join(islice(self._frequencies, _ALPHABET_WORDS)))
        self._initials = [letter for letter in self._small if letter in own] + self._capitals

    def restore(self, text: str) -> str:
        """Returns `text` with its lost letters. U+FFFD stays where no known word tells the letter."""
        in_capitals = text.isupper()

        def spell(match: regex.Match[str]) -> str:
            word, opens_sentence = match["word"], in_capitals or match["opens"] is not None
            return self._fill(word, opens_sentence) if LOST in word else self._correct(word)

        return _WORD.sub(spell, text)

    def _fill(self, word: str, opens_sentence: bool) -> str:
        if word.count(LOST) > 1 or (word == LOST and not opens_sentence):
            return word
        place = word.index(LOST)
        if (word.isupper() and len(word) > 2) or (opens_sentence and not place):
            letters = self._capitals
        else:
            letters = self._small if place else self._initials
        least = _LEAST_FREQUENCY_ALONE if word == LOST else 0
        found = (self._likeliest(stem, letters, least) for stem in self._stems(word))
        return word.replace(LOST, next(filter(None, found), LOST))

    def _correct(self, word: str) -> str:
        """Exchanges a word's one added letter where it makes no known word and another does, as in `Äffnen`."""
        added = [letter for letter in word if letter in self._added]
        if len(added) != 1 or len(word) == 1:
            return word
        [letter], blanked = added, word.replace(added[0], LOST)
        if self._likeliest(blanked, [letter]):
            return word
        others = self._capitals if letter.isupper() else self._small if letter.islower() else []
        return word.replace(letter, self._likeliest(blanked, others) or letter)

    def _likeliest(self, word: str, letters: Sequence[str], least: float = 0) -> str | None:
        known = {letter: self._frequencies.get(word.replace(LOST, letter).casefold(), 0) for letter in letters}
        return max(known, key=known.__getitem__) if max(known.values(), default=0) > least else None

    def _stems(self, word: str) -> Iterator[str]:
        """Yields the word, and then the starts that can tell the letter of an unlisted compound or inflected form."""
        yield word
        for end in range(min(len(word) - 1, _LONGEST_PART), word.index(LOST) + 1, -1):
            rest = word[end:].casefold()
            if end >= _SHORTEST_PART or (len(rest) >= _SHORTEST_PART and rest in self._frequencies):
                yield word[:end]
