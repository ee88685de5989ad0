"""What every reward takes and gives."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Protocol


@dataclass(frozen=True)
class TextGroup:
    """One source and its candidate translations."""

    source: str
    references: Sequence[str]
    candidates: Sequence[str]
    finished: Sequence[bool]
    """Per candidate: False where decoding hit the length limit."""


class Reward(Protocol):
    def score(self, groups: Sequence[TextGroup]) -> list[list[float]]:
        """One score per candidate. Higher is better, and fair translations lie roughly within 0 to 1."""


def by_group(scores: Iterable[float], groups: Sequence[TextGroup]) -> list[list[float]]:
    """Deals out scores that are in the order of all groups' candidates."""
    remaining = iter(scores)
    return [list(islice(remaining, len(group.candidates))) for group in groups]
