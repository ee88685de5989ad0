"""Turns a sentence into the plain text that a model translates best.

Tags are taken out and put back by alignment. Placeholders get stand-ins, which the model copies. Text in capitals is
shown in small letters, and a menu label without its accelerator mark.
"""

from dataclasses import replace
from functools import lru_cache
from typing import Any

import regex

from rlmt.common.languages import script
from rlmt.text.labels import find_accelerator, without_accelerator
from rlmt.text.masked import Masked, Value
from rlmt.text.parts import SPACED_LETTER, PartFinder, join_parts, without_edges
from rlmt.text.stand_ins import NAMES, StandIns
from rlmt.text.tags import Mark

_SOFT_HYPHEN = "\u00ad"
# Fewer capitals than this are mostly an abbreviation.
_SHOUTED = regex.compile(r"(?:\p{Lu}\P{L}*+){4}")
_LETTERS = regex.compile(r"\p{L}++")
_TAGS_AROUND = regex.compile(r"^(?:<[^<>]*+>)++|(?<!>)(?:</[^<>]*+>)++$")


class Masker:
    """Masks sentences for one tokenizer and target language."""

    def __init__(self, tokenizer: Any, target_language: str) -> None:
        self._tokenizer, self._finder = tokenizer, PartFinder(tokenizer)
        # In another script, a model would spell a person's name anew.
        self._has_names = script(target_language) == "Latn" and self._finder.can_write("".join(NAMES))
        self.mask = lru_cache(maxsize=4096)(self._mask)

    def mask_reference(self, masked: Masked, reference: str) -> str:
        """Gives a translation of the masked sentence as the model should write it."""
        reference = reference.replace(_SOFT_HYPHEN, "")
        if masked.before:
            reference = reference.replace(masked.before.strip(), "", 1).lstrip()
        if masked.after:
            reference = "".join(reference.rsplit(masked.after.strip(), 1)).rstrip()
        waiting: dict[str, list[str]] = {}
        for value in masked.values:
            waiting.setdefault(value.part.text, []).append(value.stand_in)
        parts = join_parts(reference, self._finder.find(reference)) if masked.values or masked.marks else []
        text, position = "", 0
        for part in parts:
            stand_ins = waiting.get(part.text) or waiting.get(_TAGS_AROUND.sub("", part.text))
            if stand_ins or part.kind in ("tag", "break"):
                text += self._plain(masked, reference[position : part.start])
                position = part.end
                if stand_ins:
                    text += _padded(text, stand_ins.pop(0), reference[position : position + 1])
                elif part.kind == "break":
                    text += " "
        text += self._plain(masked, reference[position:])
        text = without_accelerator(text, masked.accelerator[0]) if masked.accelerator else text
        return " ".join(text.split()) if masked.marks else text

    def _plain(self, masked: Masked, words: str) -> str:
        words = words.replace("&&", "&") if masked.doubles_ampersands else words
        return _LETTERS.sub(self._usual_case, words) if masked.in_capitals and words.isupper() else words

    def _usual_case(self, word: regex.Match[str]) -> str:
        """Guesses a word's case as the one that takes fewer tokens."""
        return min(word[0].lower(), word[0].capitalize(), key=lambda form: len(self._tokenizer.tokenize(form)))

    def _mask(self, source: str) -> Masked:
        source = source.replace(_SOFT_HYPHEN, "")
        parts = self._finder.find(source)
        if not parts and not ("&" in source or "_" in source or source.isupper()):
            return Masked(source)
        start, parts, end = without_edges(source, join_parts(source, parts))
        bounds = [start, *(bound for part in parts for bound in (part.start, part.end)), end]
        words = [source[left:right] for left, right in zip(bounds[::2], bounds[1::2], strict=True)]
        words, style = _plain_words(words)
        stand_ins, values, marks = StandIns(source, self._has_names), [], []
        text = words[0]
        for part, following in zip(parts, words[1:], strict=True):
            if part.kind in ("tag", "break"):
                spaces = (
                    source[max(0, part.start - 1) : part.start].isspace(),
                    source[part.end : part.end + 1].isspace(),
                )
                # A tag or a line break can be all that parts two words.
                parts_words = part.kind == "break" or (text[-1:].islower() and following[:1].isupper())
                marks += [Mark(part, len(text), *spaces)] if part.kind == "tag" else []
                text += " " * parts_words
                following = following.lstrip() if not text or text[-1].isspace() else following
            else:
                stand_in = stand_ins.take(_TAGS_AROUND.sub("", part.text) or part.text, part.end)
                shown = _padded(text, stand_in, following)
                values.append(Value(stand_in, part, len(text), shown[0] == " ", shown[-1] == " "))
                text += shown
            text += following
        text = text.rstrip() if marks else text
        return replace(
            style, text=text, values=tuple(values), marks=tuple(marks), before=source[:start], after=source[end:]
        )


def _plain_words(words: list[str]) -> tuple[list[str], Masked]:
    """Gives the texts between a sentence's parts without capitals and menu marks, and what it has undone."""
    joined, style = "\0".join(words), Masked("")
    if "\0" in "".join(words):
        return words, style
    if (mark := find_accelerator(joined)) is not None:
        style, joined = replace(style, accelerator=joined[mark : mark + 2]), joined[:mark] + joined[mark + 1 :]
    if "&&" in joined and "&" not in joined.replace("&&", ""):
        style, joined = replace(style, doubles_ampersands=True), joined.replace("&&", "&")
    if joined.isupper() and _SHOUTED.search(joined):
        style, joined = replace(style, in_capitals=True), joined.capitalize()
    return joined.split("\0"), style


def _padded(before: str, stand_in: str, after: str) -> str:
    """Gives the stand-in with the spaces that make it a word of its own."""
    return " " * bool(SPACED_LETTER.match(before[-1:])) + stand_in + " " * bool(SPACED_LETTER.match(after))
