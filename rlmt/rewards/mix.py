"""Takes the weighted mean of several rewards, and lowers the score of outputs that trip a guard."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from rlmt.common.errors import UserError
from rlmt.rewards.base import Reward, TextGroup, by_group
from rlmt.rewards.guards import Guards
from rlmt.text.forms import restore_orthography

# The gap between the worst fair score and the best broken one. A wider gap would drown the differences among fair ones.
_MARGIN = 0.1
# Whether most translations go unscored is judged on this many. Fewer would stop sooner, and now and then by chance.
_WINDOW = 64


class MixedReward:
    def __init__(
        self, parts: Sequence[tuple[Reward, float]], guards: Guards, language: str, counts: Counter[str]
    ) -> None:
        self._parts, self._guards, self._language = parts, guards, language
        self.counts = counts
        """How often each guard tripped, and how many texts were `truncated` or `unscored`. The reader may clear it."""
        self._recent: list[bool] = []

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
        is_unscored, is_broken = np.isnan(scores), np.array([fault is not None for fault in faults])
        self._count_unscored(is_unscored, is_broken)
        highest, lowest = np.nanmax(scores, initial=1), np.nanmin(scores, initial=0)
        # Otherwise output that is too broken to be scored would escape its guard.
        scores[is_unscored & is_broken] = lowest
        # A shift and not a constant, so that a group of nothing but broken outputs still has a best one.
        return by_group((scores - (highest - lowest + _MARGIN) * is_broken).tolist(), groups)

    def _count_unscored(self, is_unscored: np.ndarray, is_broken: np.ndarray) -> None:
        self.counts.update(["unscored"] * is_unscored.sum())
        self._recent += is_unscored[~is_broken].tolist()
        if len(self._recent) < _WINDOW:
            return
        unscored, seen, self._recent = sum(self._recent), len(self._recent), []
        if unscored > seen / 2:
            why = [f"{key[4:].replace('_', ' ')}: {n:,}" for key, n in self.counts.items() if key.startswith("llm_")]
            cause = f"The LLM's answers were {', '.join(why)}" if why else "A function returned None for them"
            raise UserError(f"the reward could not score {unscored:,} of the last {seen:,} translations. {cause}")
