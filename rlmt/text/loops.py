"""Finds translations that have fallen into repeating themselves."""

from collections.abc import Iterator

# Lengths are in UTF-8 bytes, so that a Chinese character weighs about as much as a syllable.
# Lower limits catch shorter loops, and flag more real repetition, such as "very, very".
_SHORTEST_LOOP = 20
_SHORTEST_DOUBLED_PHRASE = 40
# The shortest loop repeats 14 bytes, which hold a whole block of this size wherever they begin.
_BLOCK = 7
_LONGEST_PERIOD = 2000  # Searching further would find whole paragraphs that are doubled, in quadratic time.
_PROBE = 4  # Bytes that are searched for to find a repetition's period.


def _squeezed(text: str) -> bytes:
    return "".join(text.casefold().split()).encode(errors="replace")


def _repeats_a_block(data: bytes) -> bool:
    for start in range(0, len(data) - _BLOCK, _BLOCK):
        end = start + _LONGEST_PERIOD
        period = data.find(data[start : start + _BLOCK], start + 1, end) - start
        # A block is only two letters of Thai, so a distant copy must be longer to be worth a closer look.
        if period > 0 and (
            period < _SHORTEST_DOUBLED_PHRASE or data.find(data[start : start + _SHORTEST_LOOP], start + 1, end) > 0
        ):
            return True
    return False


def _runs(data: bytes) -> Iterator[tuple[int, int]]:
    """Yields the length and number of copies of each stretch that is repeated back to back."""
    start = 0
    while start + _PROBE < len(data):
        period = data.find(data[start : start + _PROBE], start + 1, start + _LONGEST_PERIOD) - start
        if period > 0 and data.startswith(data[start : start + period], start + period):
            unit, copies = data[start : start + period], 2
            while data.startswith(unit, start + copies * period):
                copies += 1
            yield period, copies
            start += (copies - 2) * period
        start += 1


def is_looping(text: str, source: str) -> bool:
    """Returns whether `text` repeats something more often than `source` gives it reason to."""
    if not _repeats_a_block(data := _squeezed(text)):
        return False
    loops = [
        (length, copies)
        for length, copies in _runs(data)
        if length >= _SHORTEST_DOUBLED_PHRASE or (copies >= 3 and length * copies >= _SHORTEST_LOOP)
    ]
    if not loops:
        return False
    # Spacing and punctuation can hide one of the source's copies: "no, no, no."
    allowed = max((copies + 1 for _, copies in _runs(_squeezed(source))), default=1)
    return any(copies > allowed for _, copies in loops)
