"""Compares the tags and placeholders of two texts."""

from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

import regex

from rlmt.text.patterns import PROTECTED, READERS_ATTRIBUTE, element_of, may_be_protected, unpaired

_VALUE = "\ufffc"  # Stands in a text's prose for a placeholder or an address.
_PRICE = regex.compile(r"\$\d")
_OPENERS = "<%{$["
_MOST_NAMED = 5
_MOST_RUN_ON = 8  # Each costs a search of the whole text.


@dataclass(frozen=True)
class Markup:
    """A text, taken apart into its words and what `PROTECTED` matches."""

    text: str
    prose: str
    parts: list[regex.Match[str]]


def read_markup(text: str) -> Markup:
    # `$2` may be a price, so it is compared as a number.
    parts = [part for part in PROTECTED.finditer(text) if not _PRICE.match(part[0])] if may_be_protected(text) else []
    prose, position = [], 0
    for part in parts:
        prose += [text[position : part.start()], " " if part["tag"] or part["frame"] else _VALUE]
        position = part.end()
    return Markup(text, "".join([*prose, text[position:]]).strip(), parts)


def keeps_markup(source: Markup, translation: Markup) -> bool:
    """Returns whether each tag and placeholder is there as often as in the source, and in a valid place."""
    if translation.prose.count("{") > source.prose.count("{") or translation.prose.count("}") > source.prose.count("}"):
        return False
    if not (source.parts or translation.parts):
        return True
    before, after = _counts(source), _counts(translation)
    # An address may run on into words that have no spaces. One that is only new is mostly a missing space.
    lost = (
        part[0] in _OPENERS or place >= _MOST_RUN_ON or translation.text.count(part) < before[part]
        for place, part in enumerate(before - after)
    )
    added = (part in before or part[0] in _OPENERS for part in after - before)
    return (
        not any(lost)
        and not any(added)
        and _sequence(source) == _sequence(translation)
        and unpaired(map(element_of, source.parts)) == unpaired(map(element_of, translation.parts))
        and _empty_pairs(translation) <= _empty_pairs(source)
    )


def markup_problem(source: str, correction: str, machine: str | None = None) -> str | None:
    """Says what a person's translation does wrong with the source's tags and placeholders, unless `machine` did so."""
    after = read_markup(correction)
    if any(keeps_markup(read_markup(text), after) for text in (source, machine) if text is not None):
        return None
    before, counts = _counts(read_markup(source)), _counts(after)
    for verb, parts in (("lacks", before - counts), ("adds", counts - before)):
        if parts:
            return f"the translation {verb} {', '.join(list(parts)[:_MOST_NAMED])}"
    return "a tag, brace or placeholder of the translation is out of place"


def _counts(markup: Markup) -> Counter[str]:
    # A language has its own plural forms, and its own use for `&amp;` and `&nbsp;`.
    kept = (part[0] for part in markup.parts if not (part["frame"] or part[0] == "#" or part[0].startswith("&")))
    return Counter(READERS_ATTRIBUTE.sub("", part) for part in kept)


def _sequence(markup: Markup) -> list[str]:
    return [part[0] for part in markup.parts if part["sequential"]]


def _empty_pairs(markup: Markup) -> int:
    return sum(
        element_of(second) == f"/{element_of(first)}"
        and not any(map(str.isalnum, markup.text[first.end() : second.start()]))
        for first, second in pairwise(markup.parts)
    )
