"""Aligns the sentences of two versions of a text, by the wording that they share."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from itertools import pairwise
from typing import NamedTuple

import regex

from rlmt.text.lengths import size

# Runs of four letters, or of two Chinese characters or Korean syllables.
_GRAM = regex.compile(r"[\p{Han}\p{Hangul}]{2}|.{4}")
_SIGNS = regex.compile(r"\W++")
# Two sentences belong together if they alone share this many runs, and this share of the shorter one's. Lower limits
# join more sentences by chance, and higher ones overlook a clause that has moved.
_LEAST_SHARED, _LEAST_SHARE = 4, 0.13
# A change of length by more than this factor and allowance suggests words from or for a neighbour.
_MOST_GROWTH, _ALLOWANCE = 1.4, 6
# So do this many letters gained by one sentence and lost by the next.
_MOST_SHIFTED = 8


class Cut(NamedTuple):
    """A place that divides both versions alike, as the number of sentences before it in each."""

    old: int
    new: int


def align(old: Sequence[str], new: Sequence[str]) -> list[tuple[range, range]]:
    """Divides both lists into groups that say the same. Where that is in doubt, a group takes in its neighbours."""
    same = {
        Cut(first + step, second + step)
        for first, second, length in SequenceMatcher(None, old, new).get_matching_blocks()
        for step in range(length)
    }
    kept_old, kept_new = {link.old for link in same}, {link.new for link in same}
    similar = _similar(
        {place: text for place, text in enumerate(old) if place not in kept_old},
        {place: text for place, text in enumerate(new) if place not in kept_new},
    )
    ends = {Cut(0, 0), Cut(len(old), len(new))}
    cuts = sorted(ends.union(*_uncrossed(sorted([*same, *similar]))))
    beside_same = same | {Cut(link.old + 1, link.new + 1) for link in same}
    doubtful: set[Cut] = set()
    gained_before = 0
    for start, end in pairwise(cuts):
        before, after = size("".join(old[start.old : end.old])), size("".join(new[start.new : end.new]))
        gained = after - before
        if not (before and after):
            doubtful |= {start, end}
        elif max(before, after) > _MOST_GROWTH * min(before, after) + _ALLOWANCE:
            doubtful |= {start, end} - beside_same
        if gained * gained_before < 0 and min(abs(gained), abs(gained_before)) > _MOST_SHIFTED:
            doubtful.add(start)
        gained_before = gained
    sure = sorted(ends | (set(cuts) - doubtful))
    return [(range(start.old, end.old), range(start.new, end.new)) for start, end in pairwise(sure)]


def _owners(texts: Mapping[int, str]) -> dict[str, int]:
    """Returns the runs of letters that only one of the texts has, each with that text's place."""
    found: dict[str, list[int]] = {}
    for place, text in texts.items():
        for gram in set(_GRAM.findall(_SIGNS.sub(" ", f" {text.casefold()} "), overlapped=True)):
            found.setdefault(gram, []).append(place)
    return {gram: places[0] for gram, places in found.items() if len(places) == 1}


def _similar(old: Mapping[int, str], new: Mapping[int, str]) -> Iterator[Cut]:
    before, after = _owners(old), _owners(new)
    sizes_before, sizes_after = Counter(before.values()), Counter(after.values())
    for link, shared in Counter(Cut(place, after[gram]) for gram, place in before.items() if gram in after).items():
        if shared >= max(_LEAST_SHARED, _LEAST_SHARE * min(sizes_before[link.old], sizes_after[link.new])):
            yield link


def _uncrossed(links: Sequence[Cut]) -> list[tuple[Cut, Cut]]:
    """Returns the start and end of the smallest groups that no link leaves. `links` are sorted pairs of places."""
    groups: list[tuple[Cut, Cut]] = []
    for link in links:
        start, end = link, Cut(link.old + 1, link.new + 1)
        while groups and (groups[-1][1].old > start.old or groups[-1][1].new > start.new):
            earlier, its_end = groups.pop()
            start, end = Cut(earlier.old, min(earlier.new, start.new)), Cut(end.old, max(its_end.new, end.new))
        groups.append((start, end))
    return groups
