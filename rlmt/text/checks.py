"""Finds what is wrong with a translation, from its text and its source's alone."""

from typing import Literal

from rlmt.common.languages import LanguagePair
from rlmt.text.loops import is_looping

Fault = Literal[
    "placeholder",
    "lost_letters",
    "wrong_number",
    "omission",
    "cut_off",
    "unfinished",
    "wrong_size",
    "copied",
    "wrong_script",
    "invented",
    "looping",
    "empty",
    "unreadable",
]
FAULTS: dict[Fault, str] = {
    "placeholder": "a tag or placeholder is missing, doubled or out of place",
    "lost_letters": "a word has lost letters",
    "wrong_number": "a number or a currency differs from the source's",
    "omission": "the translation is so short that part of the source may be missing",
    "cut_off": "the translation ends before the sentence does",
    "unfinished": "the model did not finish the sentence",
    "wrong_size": "the translation is far too short or too long",
    "copied": "words of the source are left untranslated",
    "wrong_script": "the translation is not in its language's script",
    "invented": "the translation seems to say something other than the source",
    "looping": "the translation repeats itself",
    "empty": "the model wrote nothing, so the sentence is untranslated",
    "unreadable": "the model cannot read these words, so they are untranslated",
}
"""Each kind's message, mildest first. Only a tokenizer can tell what is `unreadable`, so `Checks` never says so."""


class Checks:
    """Checks translations between two languages."""

    def __init__(self, languages: LanguagePair) -> None:
        self._languages = languages

    def faults(self, source: str, translation: str, finished: bool = True) -> list[Fault]:
        """Returns the translation's faults, worst first. `finished` is false if decoding reached its length limit."""
        if any(map(str.isalnum, source)) and not any(map(str.isalnum, translation)):
            return ["empty"]
        found: dict[Fault, bool] = {"looping": is_looping(translation, source), "unfinished": not finished}
        return [fault for fault in reversed(FAULTS) if found.get(fault)]
