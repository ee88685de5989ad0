"""Defines what every reward takes and gives."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from statistics import fmean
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
        """Returns one score per candidate. Higher is better, and fair translations lie roughly within 0 to 1.

        NaN marks a candidate that could not be scored, which is then left out of its group.
        """


@dataclass(frozen=True)
class RewardFactory:
    """A reward whose settings are checked, and whose weights are not loaded yet."""

    needs_references: bool
    build: Callable[[Counter[str]], Reward]
    """Loads the reward. It may add to the counter, which is logged with a stage's metrics."""


def by_group(scores: Iterable[float], groups: Sequence[TextGroup]) -> list[list[float]]:
    """Splits a flat run of scores, one per candidate, into a list for each group."""
    remaining = iter(scores)
    return [list(islice(remaining, len(group.candidates))) for group in groups]


def reward_metric(scores: Iterable[Iterable[float]]) -> dict[str, float]:
    """Gives the groups' mean score as "reward", if any candidate has one."""
    given = [score for group in scores for score in group if not math.isnan(score)]
    return {"reward": fmean(given)} if given else {}
