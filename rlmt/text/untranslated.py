"""Finds text that is not in the target language: copied from the source, in English, or in another script."""

from functools import lru_cache
from itertools import groupby, pairwise

import regex

from rlmt.common.languages import LanguagePair, base_language, script
from rlmt.text.lengths import size

_SCRIPT_PARTS = {"Hans": "Hani", "Hant": "Hani", "Jpan": "Hani Hira Kana", "Kore": "Hang Hani"}
# Nothing marks words in Chinese, so four characters count as one.
_WORD = regex.compile(r"\p{Han}{1,4}|\p{LC}[\p{LC}\p{M}]*|[\p{Lo}\p{Lm}][\p{Lo}\p{Lm}\p{M}]*")
_WITHIN_NAMES = {"al", "and", "da", "de", "del", "den", "der", "di", "el", "in", "la", "of", "the", "van", "von", "y"}
# In words. A higher limit spares long names, and lets more title-case headlines be copied.
_LONGEST_NAME = 5
# Copied words in a row that are no names. Fewer would catch short phrases, and loans such as "chief executive" too.
_SHORTEST_STRETCH = 4
_QUOTED = regex.compile(r"""["“„«»‘(（《][^"“”„«»()（）《》]{1,120}["”“»«’)）》]""")
# Models fall back into English, whatever the source says. These words are common in no other language.
_ENGLISH = frozenset("the and were with that this very which have they you from would their there not".split())  # noqa: SIM905


def _is_plain(word: str) -> bool:
    """Says whether the word is no name, as far as spelling can tell."""
    return word == word.lower() and word not in _WITHIN_NAMES


@lru_cache(maxsize=1)
def _pairs_to_translate(source: str) -> set[tuple[str, str]]:
    """Returns the pairs of neighbouring words in a source, or none if it may be only a name."""
    words = _WORD.findall(source)
    is_shouted = source.isupper() and len(words) > 3
    if len(words) <= _LONGEST_NAME and not any(map(_is_plain, words)) and not is_shouted:
        return set()
    return set(pairwise(word.lower() for word in words))


class LanguageCheck:
    """Takes texts without their tags and placeholders."""

    def __init__(self, languages: LanguagePair) -> None:
        source, target = base_language(languages.source), base_language(languages.target)
        self._may_copy = source == target
        self._may_be_english = target in ("en", "sco", "pcm")
        # Close relatives, such as Danish and Norwegian, share whole phrases.
        self._are_distant = "en" in (source, target) or script(source) != script(target)
        written_in = script(languages.target)
        letters = "".join(rf"\p{{scx={part}}}" for part in _SCRIPT_PARTS.get(written_in, written_in).split())
        try:
            self._foreign = regex.compile(rf"[^\P{{L}}{letters}]")
        except regex.error:
            # A script that Unicode does not name, as for a private language code.
            self._foreign = regex.compile("(?!)")

    def is_copied(self, source: str, translation: str) -> bool:
        if self._may_copy:
            return False
        tokens, source_tokens = translation.lower().split(), source.lower().split()
        english = _ENGLISH.intersection(tokens)
        if not self._may_be_english and len(english) >= max(2, len(tokens) / 4) and english.difference(source_tokens):
            return True
        # Splitting at spaces is far quicker than finding words, and clears almost every text.
        if len(source_tokens) > 8 and len(set(tokens).intersection(source_tokens)) < 3:
            return False
        pairs = _pairs_to_translate(source)
        if len(pairs) <= 2:  # "Dashboard-Designer" is German for "dashboard designer".
            return bool(pairs) and source.lower().rstrip(".") in translation.lower()
        # A lower share would catch sentences that are mostly names.
        if len(pairs.intersection(pairwise(_WORD.findall(translation.lower())))) >= 0.8 * len(pairs):
            return True
        # Titles and sayings are often quoted as they are.
        neighbours = pairwise(_WORD.findall(_QUOTED.sub(" x ", translation)) if self._are_distant else [])
        for is_shared, stretch in groupby(neighbours, lambda pair: (pair[0].lower(), pair[1].lower()) in pairs):
            if is_shared and sum(map(_is_plain, {word for pair in stretch for word in pair})) >= _SHORTEST_STRETCH:
                return True
        return False

    def is_wrong_script(self, translation: str) -> bool:
        if not self._foreign.search(translation):
            return False
        words = _WORD.findall(translation)
        foreign = "".join(word for word in words if self._foreign.search(word) and _is_plain(word))
        native = "".join(word for word in words if not self._foreign.search(word))
        return size(foreign) > size(native)
