"""Keeps the mean of each part of a mixed reward. It travels as a sum and a number, since actors' counts add up."""

import math
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from rlmt.rewards.base import Reward, TextGroup

_SUM, _NUMBER = "sum/", "number/"


@dataclass(frozen=True)
class Tallied:
    """A reward that adds its scores to `counts`."""

    reward: Reward
    name: str
    counts: MutableMapping[str, Any]

    def score(self, groups: Sequence[TextGroup]) -> list[list[float]]:
        scores = self.reward.score(groups)
        given = [score for score in chain.from_iterable(scores) if not math.isnan(score)]
        self.counts[_SUM + self.name] += sum(given)
        self.counts[_NUMBER + self.name] += len(given)
        return scores


def without_parts(counts: Mapping[str, float]) -> dict[str, float]:
    return {key: value for key, value in counts.items() if not key.startswith((_SUM, _NUMBER))}


def with_part_means(counts: Mapping[str, float]) -> dict[str, float]:
    """Puts each part's mean, as "reward/NAME", in place of its sum and number."""
    names = [key.removeprefix(_NUMBER) for key, number in counts.items() if key.startswith(_NUMBER) and number]
    return without_parts(counts) | {f"reward/{name}": counts[_SUM + name] / counts[_NUMBER + name] for name in names}
