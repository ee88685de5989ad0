"""Reads and writes ICU messages, such as `{n, plural, one {# file} other {# files}}`.

A branch can only be translated inside its sentence. So a sentence is translated once for each branch, and what all its
translations share is moved out of the message again.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import regex

from rlmt.text.patterns import PROTECTED, UNSPACED
from rlmt.text.stand_ins import SINGULAR

_HEAD = regex.compile(r"\{\s*+(?P<variable>\w++)\s*+,\s*+(?P<kind>plural|selectordinal|select)\s*+,")
_SELECTOR = regex.compile(r"\s*+(?:offset:\s*+\d++\s*+)?(?:=\d++|\w++)\s*+(?=\{)")
_BRACE = regex.compile(r"[{}]")
_PAIRED_TAG = regex.compile(r"</?\w[^<>]*+(?<!/)>")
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
        variants = []
        for selector, branch in zip(self.selectors, self.branches, strict=True):
            count = self.count.replace("}", SINGULAR) if selector.split()[-1] in ("one", "=1") else self.count
            variants.append(before + _replace_outside_messages(branch, "#", count) + after)
        return variants

    def join(self, variants: Sequence[str]) -> str:
        """Makes one message of the variants' translations."""
        rows = [_tokens(variant.replace(self.count[:-1] + SINGULAR, self.count)) for variant in variants]
        first = self._shared(rows)
        last = self._shared([row[first:][::-1] for row in rows])
        body = ""
        for selector, branch, row in zip(self.selectors, self.branches, rows, strict=True):
            own = "".join(row[first : len(row) - last])
            own = _replace_outside_messages(own, self.count, "#") if "#" in branch else own
            body += f"{selector}{{{own}}}"
        return "".join([*rows[0][:first], self.head, body, "}", *rows[0][len(rows[0]) - last :]])

    def _shared(self, rows: Sequence[Sequence[str]]) -> int:
        """Counts the tokens that all rows begin with, short of the count or of half an element."""
        shared = depth = 0
        for place, (token, *others) in enumerate(zip(*rows, strict=False), start=1):
            if token == self.count or any(other != token for other in others):
                break
            if _PAIRED_TAG.fullmatch(token):
                depth += -1 if token.startswith("</") else 1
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


def _pieces(text: str) -> list[str]:
    """Divides a text into what lies outside messages and, at the odd places, the messages."""
    bounds = [0, *(bound for message in find_messages(text) for bound in (message.start, message.end)), len(text)]
    return [text[start:end] for start, end in pairwise(bounds)]


def _replace_outside_messages(text: str, old: str, new: str) -> str:
    return "".join(piece if place % 2 else piece.replace(old, new) for place, piece in enumerate(_pieces(text)))


def _tokens(text: str) -> list[str]:
    """Divides a text into words, signs, protected parts and whole messages."""
    tokens = []
    for place, piece in enumerate(_pieces(text)):
        tokens += [piece] if place % 2 else [token[0] for token in _TOKEN.finditer(piece)]
    return tokens
