"""Finds the parts of a sentence that must come back unchanged."""

import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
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
