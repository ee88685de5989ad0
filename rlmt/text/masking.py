"""Turns a sentence into the plain text that a model translates best, and its output back.

Tags are taken out and put back by alignment. Placeholders get stand-ins, which the model copies. Text in capitals is
shown in small letters, and a menu label without its accelerator mark.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import regex

from rlmt.common.languages import script
from rlmt.text.alignment import Alignment, Attention
from rlmt.text.labels import find_accelerator, place_accelerator, without_accelerator
from rlmt.text.parts import SPACED_LETTER, Part, PartFinder
from rlmt.text.patterns import has_words
from rlmt.text.stand_ins import NAMES, NEUTRAL, StandIns
from rlmt.text.tags import Mark, Tags

_SOFT_HYPHEN = "\u00ad"
# Fewer capitals than this are mostly an abbreviation.
_SHOUTED = regex.compile(r"(?:\p{Lu}\P{L}*+){4}")
_LETTERS = regex.compile(r"\p{L}++")
# Translation tools put these for a value that is filled in later.
_VALUE_TAG = regex.compile(r"<(?:x\d*|ph|img|input)\b[^<>]*(?<=/|img[^<>]*|input[^<>]*)>")


@dataclass(frozen=True)
class _Value:
    """A placeholder, or other text that the model sees a stand-in for."""

    stand_in: str
    part: Part
    position: int
    joins_left: bool
    joins_right: bool
    """Whether the space on that side of the stand-in was put there for the model only."""


@dataclass(frozen=True)
class Masked:
    """A source sentence as the model sees it."""

    text: str
    values: tuple[_Value, ...] = ()
    marks: tuple[Mark, ...] = ()
    before: str = ""
    after: str = ""
    """Emoji and lone tags around the sentence."""
    accelerator: str = ""
    """The mark and its key, as `&F`."""
    in_capitals: bool = False
    doubles_ampersands: bool = False

    @cached_property
    def _stand_ins(self) -> regex.Pattern[str]:
        own = [value.stand_in for value in self.values if not NEUTRAL.fullmatch(value.stand_in)]
        patterns = [rf"(?<!\d){each}(?!\d)" if each.isdigit() else rf"\b{each}(?=s?\b)" for each in own]
        return regex.compile("|".join([NEUTRAL.pattern, *patterns]))

    @cached_property
    def _tags(self) -> Tags:
        return Tags(self.text, self.marks)

    @property
    def has_words(self) -> bool:
        return has_words(self._stand_ins.sub("", self.text) if self.values else self.text)

    @property
    def is_label(self) -> bool:
        return bool(self.accelerator) or self.doubles_ampersands

    @property
    def has_marks(self) -> bool:
        return bool(self.marks)

    @property
    def phrases(self) -> list[str]:
        """The tagged phrases whose translations `restore` can use."""
        return self._tags.phrases if self.marks else []

    def is_intact(self, output: str) -> bool:
        """Says whether the model itself wrote every stand-in, once."""
        found = self._stand_ins.findall(output) if self.values else []
        return all(found.count(value.stand_in) == 1 for value in self.values)

    def restore(self, output: str, attention: Attention | None = None, phrases: Mapping[str, str] | None = None) -> str:
        """Puts each part back exactly once, whatever the model wrote."""
        if not (self.values or self.marks or self.accelerator):
            return self.before + self._styled(output) + self.after
        output, found, missing = self._find_values(output)
        # A value that the model dropped is placed as a lone tag is.
        marks = sorted([*self.marks, *(Mark(each.part, each.position, True, True) for each in missing)], key=_position)
        edits = [(start, start, text) for start, text in self._place(marks, output, attention, phrases or {})]
        if self.accelerator:
            words = self._stand_ins.sub(lambda match: " " * len(match[0]), output)
            start, text = place_accelerator(self.accelerator, words)
            edits.append((start, start, text))
        for (start, end), value in found:
            start -= value.joins_left and output[:start].endswith(" ")
            edits.append((start, end + (value.joins_right and output[end:].startswith(" ")), value.part.text))
        pieces, position = [], 0
        for start, end, text in sorted(edits, key=lambda edit: edit[:2]):
            pieces += [self._styled(output[position:start]), text]
            position = max(position, end)
        restored = "".join([*pieces, self._styled(output[position:])])
        return self.before + _BLANKED.sub("", restored).strip(" ") + self.after

    def _place(
        self, marks: list[Mark], output: str, attention: Attention | None, phrases: Mapping[str, str]
    ) -> list[tuple[int, str]]:
        if not marks:
            return []
        words = output.replace(_BLANK, " ")
        alignment = Alignment(self.text, words, attention) if words.strip() and self.text.strip() else None
        return (self._tags if len(marks) == len(self.marks) else Tags(self.text, marks)).place(
            words, alignment, phrases
        )

    def _find_values(self, output: str) -> tuple[str, list[tuple[tuple[int, int], _Value]], list[_Value]]:
        """Gives the output with surplus stand-ins blanked, each value that it has with its span, and the others."""
        missing, found = {value.stand_in: value for value in self.values}, []
        literal = set(NEUTRAL.findall(self.text)) - missing.keys()

        def keep_or_blank(match: regex.Match[str]) -> str:
            if match[0] in missing:
                found.append((match.span(), missing.pop(match[0])))
            elif match[0] not in literal:
                return _BLANK * len(match[0])
            return match[0]

        output = self._stand_ins.sub(keep_or_blank, output) if self.values else output
        # `%s` and `%d` are filled in by their order, which must stay.
        ordered = iter(sorted((value for _, value in found if value.part.kind == "sequential"), key=_position))
        found = [(span, next(ordered) if value.part.kind == "sequential" else value) for span, value in found]
        return output, found, list(missing.values())

    def _styled(self, words: str) -> str:
        words = words.replace("&", "&&") if self.doubles_ampersands else words
        return words.upper() if self.in_capitals else words


# Holds the place of a stand-in that the model doubled or made up, until all else has been placed.
_BLANK = "\uffff"
_BLANKED = regex.compile(f" ?{_BLANK}++")


def _position(item: Mark | _Value) -> int:
    return item.position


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
        parts = self._joined(reference, self._finder.find(reference)) if masked.values or masked.marks else []
        text, position = "", 0
        for part in parts:
            stand_ins = waiting.get(part.text) or waiting.get(_TAGS_AROUND.sub("", part.text))
            if stand_ins or part.kind in ("tag", "break"):
                text += self._plain(masked, reference[position : part.start])
                position = part.end
                text += (
                    _padded(text, stand_ins.pop(0), reference[position : position + 1])
                    if stand_ins
                    else " " * (part.kind == "break")
                )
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
        start, parts, end = _without_edges(source, self._joined(source, parts))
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
                values.append(_Value(stand_in, part, len(text), shown[0] == " ", shown[-1] == " "))
                text += shown
            text += following
        text = text.rstrip() if marks else text
        return replace(
            style, text=text, values=tuple(values), marks=tuple(marks), before=source[:start], after=source[end:]
        )

    def _joined(self, text: str, parts: list[Part]) -> list[Part]:
        """Makes one value of those that touch, of a row of symbols or foreign words, and of a value and its tags."""
        joined: list[Part] = []
        for part in parts:
            is_spaced = text[part.start - 1 : part.start] == " " and not SPACED_LETTER.match(text, part.end)
            if part.kind == "tag" and is_spaced and _VALUE_TAG.fullmatch(part.text):
                part = replace(part, kind="value")
            joined.append(part)
            if len(joined) > 2 and _wraps_value(*joined[-3:]):
                joined[-3:] = [_merged(text, joined[-3], part, joined[-2])]
            if len(joined) > 1 and _belong_together(text, *joined[-2:]):
                kind = next((each for each in joined[-2:] if each.kind == "sequential"), joined[-2])
                joined[-2:] = [_merged(text, joined[-2], joined[-1], kind)]
        return joined


_TAGS_AROUND = regex.compile(r"^(?:<[^<>]*+>)++|(?<!>)(?:</[^<>]*+>)++$")


def _is_value(part: Part) -> bool:
    return part.kind not in ("tag", "break")


def _wraps_value(opening: Part, value: Part, closing: Part) -> bool:
    touch = opening.end == value.start and value.end == closing.start
    return touch and _is_value(value) and bool(opening.element) and closing.element == f"/{opening.element}"


def _belong_together(text: str, first: Part, second: Part) -> bool:
    """Models lose count of many stand-ins in a row."""
    is_row = first.kind == second.kind in ("symbol", "word") and text[first.end : second.start].isspace()
    return _is_value(first) and _is_value(second) and (first.end == second.start or is_row)


def _merged(text: str, first: Part, last: Part, like: Part) -> Part:
    return Part(first.start, text[first.start : last.end], like.kind)


def _without_edges(text: str, parts: list[Part]) -> tuple[int, list[Part], int]:
    """Gives the start, parts and end of what lies between the emoji and lone tags at either end."""
    start, end, low, high = 0, len(text), 0, len(parts)

    def is_decoration(part: Part) -> bool:
        return part.kind == "symbol" or (part.kind == "tag" and not part.element)

    while low < high and is_decoration(parts[low]) and not text[start : parts[low].start].strip():
        start, low = parts[low].end, low + 1
    while low < high and is_decoration(parts[high - 1]) and not text[parts[high - 1].end : end].strip():
        end, high = parts[high - 1].start, high - 1
    first, last = (parts[low].start, parts[high - 1].end) if low < high else (end, start)
    start = min(first, end - len(text[start:end].lstrip())) if start else start
    end = max(start, last, start + len(text[start:end].rstrip())) if end < len(text) else end
    return start, parts[low:high], end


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
