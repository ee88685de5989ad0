"""Takes the weighted mean of several rewards, and lowers the score of outputs that trip a guard."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from rlmt.rewards.base import Reward, TextGroup, by_group
from rlmt.rewards.guards import Guards
from rlmt.text.forms import restore_orthography

# The gap between the worst fair score and the best broken one. A wider gap would drown the differences among fair ones.
_MARGIN = 0.1


class MixedReward:
    def __init__(
        self, parts: Sequence[tuple[Reward, float]], guards: Guards, language: str, counts: Counter[str]
    ) -> None:
        self._parts, self._guards, self._language = parts, guards, language
        self.counts = counts
        """How often each guard tripped, and how many texts a model `truncated`. The reader may clear it."""

    def _formed(self, texts: Sequence[str]) -> list[str]:
        return [restore_orthography(text, self._language) for text in texts]

    def score(self, groups: Sequence[TextGroup]) -> list[list[float]]:
        groups = [
            replace(group, references=self._formed(group.references), candidates=self._formed(group.candidates))
            for group in groups
        ]
        faults = [fault for group in groups for fault in self._guards.faults(group)]
        if not faults:
            return [[] for _ in groups]
        self.counts.update(filter(None, faults))
        by_part = [list(chain.from_iterable(reward.score(groups))) for reward, _ in self._parts]
        scores = np.average(by_part, axis=0, weights=[weight for _, weight in self._parts])
        # A shift and not a constant, so that a group of nothing but broken outputs still has a best one.
        drop = scores.max(initial=1) - scores.min(initial=0) + _MARGIN
        return by_group((scores - drop * np.array([fault is not None for fault in faults])).tolist(), groups)
