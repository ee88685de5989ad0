"""A sentence as a model sees it, and the way back from the model's output to the user's text."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import regex

from rlmt.text.alignment import Alignment, Attention
from rlmt.text.labels import place_accelerator
from rlmt.text.parts import Part
from rlmt.text.patterns import has_words
from rlmt.text.stand_ins import NEUTRAL
from rlmt.text.tags import Mark, Tags

# Holds the place of a stand-in that the model doubled or made up, until all else has been placed.
_BLANK = "\uffff"
_BLANKED = regex.compile(f" ?{_BLANK}++")


@dataclass(frozen=True)
class Value:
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
    values: tuple[Value, ...] = ()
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

    def _find_values(self, output: str) -> tuple[str, list[tuple[tuple[int, int], Value]], list[Value]]:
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


def _position(item: Mark | Value) -> int:
    return item.position
