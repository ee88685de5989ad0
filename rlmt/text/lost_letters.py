"""Finds the traces of letters that a tokenizer lacks: the signs for an unknown one, and stumps such as "ffnen"."""

import re

from rlmt.common.languages import LanguagePair, base_language

_WORD = re.compile(r"\w+")
_UNKNOWN = ("\ufffd", "⁇", "<unk>", "[UNK]")
# What is left of a word without its accented first letter. German stumps mostly begin as no word does.
_STUMPS = {
    "de": r"(?:ff|ss|(?!mn)[hlmnr][bcdfgklmnpqrstz]|st[lh])[a-zß]*[aeiouäöü]\w*|ber|ra"
    r"|(?:gypt|sterreich|thiop|kolog|konom|kosys|kumen|quator|quival|ußer|pfel|bung|brig|blich)\w*"
    r"|ber(?:[bdfhkmnprtwz]|s(?!t[e])|le|gang|gab|gew|ein[sk])\w*",
    "fr": r"tre|uvres?|tats?|gypte|glises?|coles?|quipes?",
}


class LetterCheck:
    def __init__(self, languages: LanguagePair) -> None:
        stumps = _STUMPS.get(base_language(languages.target), "(?!)")
        self._stump = re.compile(rf" [\"„«(]?({stumps})\b")

    def are_lost(self, source: str, translation: str, prose: str, is_sentence: bool) -> bool:
        """`prose` is the translation without its markup. A sentence that begins with a capital must keep one."""
        if any(sign in translation and sign not in source for sign in _UNKNOWN):
            return True
        suspects = self._stump.findall(f" {prose}")
        if is_sentence and prose[:1].islower() and source[:1].isupper():
            suspects += filter(str.islower, _WORD.findall(prose)[:1])
        return bool(suspects) and not set(suspects) <= set(_WORD.findall(source.lower()))
