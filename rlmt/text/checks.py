"""Finds what is wrong with a translation, from its text and its source's alone."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

import regex

from rlmt.common.languages import LanguagePair, base_language, script
from rlmt.text.lengths import LengthCheck, is_wrong_size, size
from rlmt.text.loops import is_looping
from rlmt.text.lost_letters import LetterCheck
from rlmt.text.markup import keeps_markup, read_markup
from rlmt.text.numbers import NumberCheck
from rlmt.text.untranslated import LanguageCheck

Fault = Literal[
    "missing_term",
    "placeholder",
    "lost_letters",
    "wrong_number",
    "omission",
    "cut_off",
    "unfinished",
    "wrong_size",
    "wrong_script",
    "copied",
    "invented",
    "looping",
    "empty",
    "unreadable",
]
FAULTS: dict[Fault, str] = {
    "missing_term": "a term of the glossary is missing",
    "placeholder": "a tag or placeholder is missing, doubled or out of place",
    "lost_letters": "a word has lost letters",
    "wrong_number": "a number or a currency differs from the source's",
    "omission": "the translation is so short that part of the source may be missing",
    "cut_off": "the translation ends before the sentence does",
    "unfinished": "the model did not finish the sentence",
    "wrong_size": "the translation is far too short or too long",
    "wrong_script": "the translation is not in its language's script",
    "copied": "words are left untranslated",
    "invented": "the translation seems to say something other than the source",
    "looping": "the translation repeats itself",
    "empty": "the model wrote nothing, so the sentence is untranslated",
    "unreadable": "the model cannot read these words, so they are untranslated",
}
"""Each kind's message, mildest first. `Checks` lacks the tokenizer for `unreadable`, and the glossary."""

_WORST_FIRST = tuple(reversed(FAULTS))
_CLOSERS = " \t\r\n\xa0\u202f\u200b\"'“”‘’„«»‹›)]）」』》】*_"
# The stop of "a.m." or "Inc." may be no sentence's.
_FINAL_STOP = regex.compile(r"(?<![.\s]\p{L}|\b(?:etc|Inc|Ltd|Co|Corp|Jr)|\.)\p{Sentence_Terminal}")
_ANY_STOP = regex.compile(r"[\p{Sentence_Terminal}…:;\u037e]|(?<=\.)\w")  # A footnote's mark may follow it.
_WITHOUT_STOPS = ("Thai", "Laoo", "Khmr", "Mymr", "Tibt")
_COMMAS = (",", "，", "、", "-")
_NEVER_LAST = {
    "de": "als am beim das dass dem den der des die eine einem einen einer für im in oder und vom von weil wie zum zur",
    "en": "a an and because but its of or than the their which with",
    "fr": "à au aux avec ce d' dans de des du en est et l' la le les ou par pour qu' que qui sur un une",
}
_LONGEST_HEADLINE = 200

_read_source = lru_cache(maxsize=1)(read_markup)


def _has_content(text: str) -> bool:
    return any(map(str.isalnum, text))


def _ends_with(stop: regex.Pattern[str], text: str) -> bool:
    text = text.rstrip(_CLOSERS)
    return bool(stop.match(text, max(0, len(text) - 1)))


class Checks:
    """Checks translations between two languages. It takes texts as readers get them, with tags and placeholders."""

    def __init__(self, languages: LanguagePair) -> None:
        self._language, self._lengths = LanguageCheck(languages), LengthCheck(languages)
        self._letters, self._numbers = LetterCheck(languages), NumberCheck(languages)
        self._writes_stops = script(languages.target) not in _WITHOUT_STOPS
        self._never_last = _NEVER_LAST.get(base_language(languages.target), "").split()

    def faults(
        self, source: str, translation: str, finished: bool = True, references: Sequence[str] = ()
    ) -> list[Fault]:
        """Returns the translation's faults, worst first. `finished` is false if decoding reached its length limit.

        What one of the `references` does too is no fault.
        """
        found = self._test(source, translation, references)
        for reference in references if found else ():
            found -= self._test(source, reference, references)
        if not finished:
            found = found - {"cut_off"} | {"unfinished"}
        return sorted(found, key=_WORST_FIRST.index)

    def _test(self, source: str, translation: str, references: Sequence[str]) -> set[Fault]:
        original, translated = _read_source(source), read_markup(translation)
        before, after = original.prose, translated.prose
        is_sentence = _ends_with(_FINAL_STOP, before)
        is_blank = not translation.strip() and source != translation
        if is_blank or (_has_content(before) and not _has_content(after)):
            return {"empty"}
        tests: dict[Fault, bool] = {
            "placeholder": not keeps_markup(original, translated),
            "lost_letters": self._letters.are_lost(source, translation, after, is_sentence),
            "wrong_number": self._numbers.differ(before, after),
            "omission": self._lengths.says_less(before, after),
            "cut_off": self._is_cut_off(before, after, is_sentence),
            "wrong_size": is_wrong_size(source, translation, references),
            "wrong_script": self._language.is_wrong_script(after),
            "copied": self._language.is_copied(before, after),
            "invented": self._lengths.says_more(before, after),
            "looping": is_looping(translation, source),
        }
        return {fault for fault, is_found in tests.items() if is_found}

    def _is_cut_off(self, source: str, translation: str, is_sentence: bool) -> bool:
        if not (is_sentence and self._writes_stops):
            return translation.endswith(_COMMAS) and source[-1:].isalnum()
        if _ends_with(_ANY_STOP, translation):
            return False
        # Translators leave the stop off a headline or a caption, so there must be another sign.
        return (
            size(source) > _LONGEST_HEADLINE
            or self._lengths.is_shortish(source, translation)
            or translation.endswith(_COMMAS)
            or translation.rpartition(" ")[2] in self._never_last
        )
