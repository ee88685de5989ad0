"""Shows protected parts to the model as short names (ZX1, ZX2), which it copies, and puts them back afterwards."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import regex

from rlmt.text.parts import SPACED_LETTER, Part, PartFinder, unpaired
from rlmt.text.patterns import UNSPACED, has_words

_NAME = regex.compile(r"(ZX[0-9]+)")
_GAP = regex.compile(rf"^|(?<=\S)(?=\s)|(?<={UNSPACED})(?=\p{{L}})|(?=[\p{{Term}}\s]*+$)(?<![\p{{Term}}\s])")
_SOFT_HYPHEN = "\u00ad"


@dataclass(frozen=True)
class _Slot:
    """Neighbouring parts that the model sees as one name."""

    name: str
    text: str
    parts: list[Part]
    share_before: float
    """How far into the sentence it stands, from 0 to 1."""
    joins_left: bool
    joins_right: bool
    """Whether the space on that side of the name was put there for the model only."""
    shown: bool
    """Whether the model sees the name. It does not for the break in a wrapped line."""


@dataclass(frozen=True)
class Masked:
    """A source sentence as the model sees it."""

    text: str
    slots: tuple[_Slot, ...] = ()
    before: str = ""
    after: str = ""
    """Tags and emoji around the sentence, which the model never sees."""

    @property
    def has_words(self) -> bool:
        return has_words(_NAME.sub("", self.text) if self.slots else self.text)

    def is_empty(self, candidate: str) -> bool:
        return not any(map(str.isalnum, _NAME.sub("", candidate) if self.slots else candidate))

    def mask_reference(self, reference: str) -> str:
        """Returns a translation of this sentence as the model should write it."""
        reference = reference.replace(_SOFT_HYPHEN, "")
        if self.before:
            reference = reference.replace(self.before.strip(), "", 1).lstrip()
        if self.after:
            reference = "".join(reference.rsplit(self.after.strip(), 1)).rstrip()
        # Longest first, so that `%s` is not found inside `<b>%s</b>`.
        for slot in sorted(self.slots, key=lambda slot: -len(slot.text)):
            head, found, tail = reference.partition(slot.text)
            if found and slot.shown:
                left, right = _padding(head[-1:], slot.parts, tail[:1])
                reference = head + " " * left + slot.name + " " * right + tail
        return reference

    def is_intact(self, candidate: str) -> bool:
        """Returns whether the model itself placed every part, once."""
        names = _NAME.findall(candidate)
        return all(names.count(slot.name) == 1 for slot in self.slots if slot.shown)

    def restore(self, candidate: str, escape: Callable[[str], str] = str) -> str:
        """Puts each part back exactly once, whatever the model did. `escape` is applied to the model's own words."""
        if not self.slots:
            return self.before + escape(candidate) + self.after
        texts, slots = self._locate(candidate)
        restored = escape(texts[0])
        for slot, text in zip(self._in_valid_order(slots), texts[1:], strict=True):
            restored = (restored.rstrip(" ") if slot.joins_left else restored) + slot.text
            restored += escape(text.lstrip(" ") if slot.joins_right else text)
        return self.before + restored + self.after

    def _locate(self, candidate: str) -> tuple[list[str], list[_Slot]]:
        """Returns the texts around the slots, and the slots in the candidate's order."""
        missing = {slot.name: slot for slot in self.slots}
        literal = set(_NAME.findall(self.text)) - missing.keys()
        words, *rest = _NAME.split(candidate)
        places: list[tuple[int, _Slot, bool]] = []
        for name, text in zip(rest[::2], rest[1::2], strict=True):
            if name in missing:
                places.append((len(words), missing.pop(name), False))
            elif name in literal:
                words += name
            elif words.endswith(" ") and not text[:1].isalnum() and (not places or places[-1][0] < len(words)):
                words = words[:-1]
            words += text
        # What the model dropped goes as far into the translation as it stood in the source.
        gaps = [gap.start() for gap in _GAP.finditer(words)] if missing else []
        for slot in missing.values():
            places.append((min(gaps, key=lambda gap: abs(gap - slot.share_before * len(words))), slot, True))
        places.sort(key=lambda place: place[0])
        texts = [words[start:end] for start, end in itertools.pairwise([0, *(p[0] for p in places), len(words)])]
        for index, (_, _, dropped) in enumerate(places):
            if dropped and not texts[index].endswith(" "):
                texts[index] += " "
            if dropped and not regex.match(r"[\s\p{Term}]", texts[index + 1]):
                texts[index + 1] = " " + texts[index + 1]
        texts[0] = texts[0].lstrip(" ")
        texts[-1] = texts[-1].rstrip(" ")
        return texts, [slot for _, slot, _ in places]

    def _in_valid_order(self, slots: list[_Slot]) -> list[_Slot]:
        """Undoes moves that would break the nesting of tags, or swap the arguments of `%s` and `%d`."""

        def structure(order: list[_Slot]) -> tuple[list[str], list[str]]:
            parts = [part for slot in order for part in slot.parts]
            return unpaired(parts), [part.text for part in parts if part.kind == "sequential"]

        def is_bound(slot: _Slot) -> bool:
            return any(structure([slot]))

        if structure(slots) == structure(list(self.slots)):
            return slots
        in_source_order = filter(is_bound, self.slots)
        return [next(in_source_order) if is_bound(slot) else slot for slot in slots]


def _padding(left: str, parts: list[Part], right: str) -> tuple[bool, bool]:
    """Returns whether the name needs a space on its left and on its right, to be a word of its own."""
    is_closing = [tag.startswith("/") for tag in unpaired(parts)]
    return (
        bool(left.strip() and (any(is_closing) or SPACED_LETTER.match(left))),
        bool(right.strip() and (not all(is_closing) or SPACED_LETTER.match(right))),
    )


def _runs(text: str, parts: list[Part]) -> list[list[Part]]:
    """Groups parts that touch, and rows of tags, symbols or foreign words, since models lose count of many names."""
    runs: list[list[Part]] = []
    for part in parts:
        last = runs[-1][-1] if runs else None
        is_alike = last and (_is_decoration([last, part]) or last.kind == part.kind == "word")
        if last and (last.end == part.start or (is_alike and text[last.end : part.start].isspace())):
            runs[-1].append(part)
        else:
            runs.append([part])
    return runs


def _is_decoration(run: list[Part]) -> bool:
    return all(part.kind in ("tag", "symbol") for part in run)


def _edges(text: str, runs: list[list[Part]]) -> tuple[list[Part], list[Part]]:
    """Returns the runs at either end that the model need not see. A tag whose partner it sees is not one."""
    first = runs[0] if not text[: runs[0][0].start].strip() and _is_decoration(runs[0]) else []
    last = runs[-1] if not text[runs[-1][-1].end :].strip() and _is_decoration(runs[-1]) else []
    last = [] if last is first else last
    inner = {tag.lstrip("/") for tag in unpaired([p for run in runs if run not in (first, last) for p in run])}
    first, last = ([] if inner & {tag.lstrip("/") for tag in unpaired(run)} else run for run in (first, last))
    return first, last


class Masker:
    """Masks sentences for one tokenizer."""

    def __init__(self, tokenizer: Any) -> None:
        self._finder = PartFinder(tokenizer)

    def mask(self, source: str) -> Masked:
        source = source.replace(_SOFT_HYPHEN, "")
        runs = _runs(source, self._finder.find(source))
        if not runs:
            return Masked(source)
        first, last = _edges(source, runs)
        start = len(source) - len(source[first[-1].end :].lstrip()) if first else 0
        end = max(start, len(source[: last[0].start].rstrip()) if last else len(source))
        taken = set(_NAME.findall(source))
        names = (name for number in itertools.count(1) if (name := f"ZX{number}") not in taken)
        text, position, slots = "", start, []
        for run, name in zip((run for run in runs if run not in (first, last)), names, strict=False):
            left, right = run[0].start, run[-1].end
            shown = not source[left:right].isspace()
            padding = _padding(source[position:left][-1:], run, source[right:end][:1]) if shown else (True, True)
            text += source[position:left] + (" " * padding[0] + name + " " * padding[1] if shown else " ")
            share_before = (left - start) / max(1, end - start - (right - left))
            slots.append(_Slot(name, source[left:right], run, share_before, *padding, shown))
            position = right
        return Masked(text + source[position:end], tuple(slots), source[:start], source[end:])
