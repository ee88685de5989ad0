"""Finds the parts of a sentence that must come back unchanged."""

import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Literal

import regex

from rlmt.text.patterns import PROTECTED, UNSPACED, element_of, may_be_protected

# `\X` alone is quadratic in a row of flags: at each, it counts back to the first to see which letters pair up.
_GRAPHEME = regex.compile(r"\p{Regional_Indicator}{1,2}[\p{GCB=Extend}\p{GCB=ZWJ}]*+|\X")
_EMOJI = regex.compile(r"[\p{Extended_Pictographic}\p{Regional_Indicator}\p{Emoji_Modifier}\u20e3\p{Cs}]")
SPACED_LETTER = regex.compile(rf"[\w--{UNSPACED}]", regex.V1)
_WORD_OR_GRAPHEME = regex.compile(rf"(?:(?=[\p{{L}}\p{{N}}])(?!{UNSPACED}|\d\ufe0f?\u20e3)\X)++|{_GRAPHEME.pattern}")
_LINE_BREAK = r"(?P<break>(?<!\s)[^\S\n]*+\n\s*+)"
# Translation tools put these for a value that is filled in later.
_VALUE_TAG = regex.compile(r"<(?:x\d*|ph|img|input)\b[^<>]*(?<=/|img[^<>]*|input[^<>]*)>")


@dataclass(frozen=True)
class Part:
    """A stretch of a sentence that is hidden from the model."""

    start: int
    text: str
    kind: Literal["tag", "value", "sequential", "frame", "symbol", "word", "break"]
    """Those of `PROTECTED`, an emoji or other lost `symbol`, a `word` with a lost letter, or a line `break`."""
    element: str = ""
    """`b` for `<b>`, `/b` for `</b>`, and empty for what opens or closes nothing."""

    @property
    def end(self) -> int:
        return self.start + len(self.text)


class PartFinder:
    """Finds markup, placeholders, addresses, and whatever one tokenizer would lose or take for a special token."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._is_lost = lru_cache(maxsize=100_000)(self._tokenizer_loses)
        self._kept: set[str] = set()
        added = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
        specials = {token for token in [*added, *tokenizer.all_special_tokens] if not PROTECTED.fullmatch(token)}
        self._first_characters = {"\n", *(token[0] for token in specials)}
        self._pattern = regex.compile(
            "|".join(
                [PROTECTED.pattern, _LINE_BREAK, *(f"(?P<value>{regex.escape(token)})" for token in sorted(specials))]
            ),
            regex.V1,
        )

    def find(self, text: str) -> list[Part]:
        parts: list[Part] = []
        position = 0
        is_plain = self._first_characters.isdisjoint(text) and not may_be_protected(text)
        for match in () if is_plain else self._pattern.finditer(text):
            parts += self._lost_parts(text, position, match.start())
            kind: Any = next(name for name in ("tag", "value", "sequential", "frame", "break") if match[name])
            parts.append(Part(match.start(), match[0], kind, element_of(match)))
            position = match.end()
        return [*parts, *self._lost_parts(text, position, len(text))]

    def can_write(self, text: str) -> bool:
        return not any(map(self._is_lost, text))

    def _lost_parts(self, text: str, start: int, end: int) -> Iterator[Part]:
        unknown = set(text[start:end]) - self._kept
        if not any(map(self._is_lost, unknown)):
            self._kept |= unknown
            return
        # One lost letter protects its whole word: half a name cannot be translated.
        for match in _WORD_OR_GRAPHEME.finditer(text, start, end):
            if any(map(self._is_lost, _GRAPHEME.findall(match[0]))):
                is_word = match[0][0].isalnum() and not _EMOJI.search(match[0])
                yield Part(match.start(), match[0], "word" if is_word else "symbol")

    def _tokenizer_loses(self, grapheme: str) -> bool:
        if _EMOJI.search(grapheme):
            return True  # Models drop emoji even where their tokenizer has them.
        if grapheme.isspace():
            return False
        ids = self._tokenizer.encode(grapheme, add_special_tokens=False, verbose=False)
        # Normalisation turns m² into m2 and ½ into 1⁄2, with no unknown token to show for it.
        is_sign = unicodedata.category(grapheme[0]) in ("No", "So")
        return self._tokenizer.unk_token_id in ids or (is_sign and self._tokenizer.decode(ids).strip() != grapheme)


def join_parts(text: str, parts: list[Part]) -> list[Part]:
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


def without_edges(text: str, parts: list[Part]) -> tuple[int, list[Part], int]:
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
