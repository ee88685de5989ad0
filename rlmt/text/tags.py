"""Puts a sentence's tags, which the model never sees, into its translation."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from rlmt.text.alignment import Alignment, Span, word_spans
from rlmt.text.parts import Part
from rlmt.text.patterns import unpaired

Insertion = tuple[int, str]
"""A place in the translation, and the text that goes there."""
# Longer phrases are not translated on their own: attention finds their ends as well, at a fraction of the cost.
_LONGEST_PHRASE = 12


@dataclass(frozen=True, eq=False)
class Mark:
    """A part that has been taken out of a sentence."""

    part: Part
    position: int
    """Where it stood, in the text that is left."""
    space_before: bool = False
    space_after: bool = False


@dataclass(eq=False)
class _Element:
    """Words of the source between two tags. One tag is missing if it stands in another sentence."""

    opening: Mark | None
    closing: Mark | None = None
    children: list["_Element"] = field(default_factory=list)
    span: Span = (0, 0)
    phrase: str = ""


class Tags:
    """The marks of one sentence, as nested elements and as points between words."""

    def __init__(self, text: str, marks: Sequence[Mark]) -> None:
        self._marks, self._words = marks, word_spans(text)
        self._root, self._elements = _nest(marks), []
        pending = [self._root]
        while pending:
            parent = pending.pop()
            for child in parent.children:
                start = child.opening.position if child.opening else 0
                end = child.closing.position if child.closing else len(text)
                first, stop = np.searchsorted(self._words[:, 1], start, "right"), self._gap(end)
                child.span, child.phrase = (int(first), stop), text[start:end].strip()
            # An element without words is only its two points.
            parent.children = [child for child in parent.children if child.phrase]
            pending += parent.children
            self._elements += parent.children
        paired = {mark for element in self._elements for mark in (element.opening, element.closing)}
        self._points = [mark for mark in marks if mark not in paired]

    @property
    def phrases(self) -> list[str]:
        """The tagged phrases whose own translations help to place their tags."""
        short = (each.phrase for each in self._elements if each.span[1] - each.span[0] <= _LONGEST_PHRASE)
        return [phrase for phrase in dict.fromkeys(short) if any(map(str.isalpha, phrase))]

    def place(self, target: str, alignment: Alignment | None, phrases: Mapping[str, str]) -> list[Insertion]:
        """Gives every mark a place, in the order of writing. The tags nest as validly as the source's do."""
        if alignment is None:
            return [(len(target), mark.part.text) for mark in self._marks]
        words = alignment.target_spans
        # At one place: closing tags, the innermost first; then points; then opening tags, the outermost first.
        placed: list[tuple[tuple[int, ...], Mark, str]] = []
        order = {mark: index for index, mark in enumerate(self._marks)}
        for element, (first, stop), depth in self._spans(alignment, phrases):
            if element.opening:
                placed.append(((words[first, 0], 2, -stop, depth, order[element.opening]), element.opening, ""))
            if element.closing:
                placed.append(((words[stop - 1, 1], 0, -first, -depth, -order[element.closing]), element.closing, ""))
        gap = 0
        for mark in self._points:
            # Points keep their order, as one may begin what another ends.
            gap = max(gap, alignment.gap(self._gap(mark.position)))
            leans_right = gap < len(words) and (gap == 0 or (mark.space_before and not mark.space_after))
            position = words[gap, 0] if leans_right else words[gap - 1, 1]
            space = " " if mark.space_before and mark.space_after and gap else ""
            placed.append(((position, 1, order[mark]), mark, space))
        placed.sort(key=lambda entry: entry[0])
        marks = [mark for _, mark, _ in placed]
        if unpaired(mark.part.element for mark in marks) != unpaired(mark.part.element for mark in self._marks):
            marks = list(self._marks)
        return [(int(key[0]), space + mark.part.text) for (key, _, space), mark in zip(placed, marks, strict=True)]

    def _gap(self, position: int) -> int:
        return int(np.searchsorted(self._words[:, 0], position))

    def _spans(self, alignment: Alignment, phrases: Mapping[str, str]) -> Iterator[tuple[_Element, Span, int]]:
        """Yields each element with its span in the translation, inside its parent's, and its depth."""
        count = len(alignment.target_spans)
        pending = [(self._root, (0, count), (0, len(self._words)), 0)]
        while pending:
            parent, (low, high), whole, depth = pending.pop()
            tables = {
                child.span: alignment.scores(child.span, [child.phrase, phrases.get(child.phrase, child.phrase)])
                for child in {child.span: child for child in parent.children if child.span != whole}.values()
            }
            taken = np.zeros(count, dtype=bool)
            # The surest first, so that a doubtful element cannot take its words.
            for child in sorted(
                parent.children, key=lambda each: -tables[each.span].max() if each.span != whole else 0
            ):
                span = (low, high) if child.span == whole else _best_span(tables[child.span], child, low, high, taken)
                taken[slice(*span)] = True
                yield child, span, depth
                pending.append((child, span, child.span, depth + 1))


def _best_span(scores: np.ndarray, element: _Element, low: int, high: int, taken: np.ndarray) -> Span:
    """Chooses among the words from `low` to `high`. If all are taken, it shares one with another element."""
    used = np.append(0, np.cumsum(taken[low:high]))
    lengths = np.arange(len(used)) - np.arange(len(used))[:, None]
    scores = scores[low : high + 1, low : high + 1] - np.where(used > used[:, None], np.where(lengths > 1, 40, 20), 0)
    # A tag whose partner is in another sentence reaches to that end of this one.
    scores[1:] -= 0 if element.opening else 80
    scores[:, :-1] -= 0 if element.closing else 80
    first, stop = np.unravel_index(scores.argmax(), scores.shape)
    return low + int(first), low + int(stop)


def _nest(marks: Sequence[Mark]) -> _Element:
    """Pairs tags, and returns an element that holds the outermost. A tag that crosses another is in no element."""
    stack = [_Element(None)]
    for mark in marks:
        element, top = mark.part.element, stack[-1]
        if element and not element.startswith("/"):
            top.children.append(_Element(mark))
            stack.append(top.children[-1])
        elif top.opening and element == f"/{top.opening.part.element}":
            stack.pop().closing = mark
        elif element and not top.opening:
            top.children = [_Element(None, mark, top.children)]
    return stack[0]
