"""Reads and writes ICU messages, such as `{n, plural, one {# file} other {# files}}`.

A branch can only be translated inside its sentence. So a sentence is translated once for each branch, and what all its
translations share is moved out of the message again.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import regex

from rlmt.text.patterns import PROTECTED, UNSPACED

_HEAD = regex.compile(r"\{\s*+(?P<variable>\w++)\s*+,\s*+(?P<kind>plural|selectordinal|select)\s*+,")
_SELECTOR = regex.compile(r"\s*+(?:offset:\s*+\d++\s*+)?(?:=\d++|\w++)\s*+(?=\{)")
_BRACE = regex.compile(r"[{}]")
_TOKEN = regex.compile(rf"{PROTECTED.pattern}|{UNSPACED}\p{{M}}*+|[\w'’-]++|(?s:.)", regex.V1)


@dataclass(frozen=True)
class Message:
    start: int
    end: int
    head: str
    selectors: list[str]
    branches: list[str]
    count: str
    """What `#` stands for in a plural's branches, and otherwise `#` itself."""

    def variants(self, before: str, after: str) -> list[str]:
        """Gives the sentence around the message, once with each branch."""
        return [
            before + _outside_messages(each, lambda text: text.replace("#", self.count)) + after
            for each in self.branches
        ]

    def join(self, variants: Sequence[str]) -> str:
        """Makes one message of the variants' translations."""
        rows = [list(_TOKEN.finditer(variant)) for variant in variants]
        first = self._shared(rows)
        last = self._shared([row[first:][::-1] for row in rows])
        texts = [[token[0] for token in row] for row in rows]
        body = ""
        for selector, branch, row in zip(self.selectors, self.branches, texts, strict=True):
            own = "".join(row[first : len(row) - last])
            own = _outside_messages(own, lambda text: text.replace(self.count, "#")) if "#" in branch else own
            body += f"{selector}{{{own}}}"
        return "".join([*texts[0][:first], self.head, body, "}", *texts[0][len(texts[0]) - last :]])

    def _shared(self, rows: Sequence[Sequence[regex.Match[str]]]) -> int:
        """Counts the tokens that all rows begin with, short of the count, another message, or half of an element."""
        shared = depth = 0
        for place, (token, *others) in enumerate(zip(*rows, strict=False), start=1):
            if token["frame"] or token[0] == self.count or any(other[0] != token[0] for other in others):
                break
            if token["name"] and not token[0].endswith("/>"):
                depth += -1 if token[0].startswith("</") else 1
            shared = shared if depth else place
        return shared


def find_messages(text: str) -> Iterator[Message]:
    """Yields the well-formed messages that are inside no other."""
    if not _HEAD.search(text):
        return
    closing, opened = {}, []
    for brace in _BRACE.finditer(text):
        if brace[0] == "{":
            opened.append(brace.start())
        elif opened:
            closing[opened.pop()] = brace.start()
    position = 0
    while head := _HEAD.search(text, position):
        position, selectors, branches = head.end(), [], []
        while (selector := _SELECTOR.match(text, position)) and selector.end() in closing:
            position = closing[selector.end()] + 1
            selectors.append(selector[0])
            branches.append(text[selector.end() + 1 : position - 1])
        end = closing.get(head.start(), 0)
        if branches and end >= position and not text[position:end].strip():
            count = "#" if head["kind"] == "select" else f"{{{head['variable']}, number}}"
            yield Message(head.start(), end + 1, head[0], selectors, branches, count)


def _outside_messages(text: str, change: Callable[[str], str]) -> str:
    pieces, position = [], 0
    for message in find_messages(text):
        pieces += [change(text[position : message.start]), text[message.start : message.end]]
        position = message.end
    return "".join([*pieces, change(text[position:])])
