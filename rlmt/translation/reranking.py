"""Chooses among a sentence's candidates by a reward, rather than by the model's own probability."""

from collections.abc import Sequence
from math import inf, isnan
from pathlib import Path
from statistics import fmean

from rlmt.common.languages import LanguagePair
from rlmt.config.rewards import RewardSpec
from rlmt.rewards.base import TextGroup
from rlmt.rewards.build import build_reward, needs_references


class Reranker:
    """Scores candidates. A reward that needs references gets the candidates in their place: minimum Bayes risk."""

    def __init__(self, spec: RewardSpec, languages: LanguagePair, reward_model: Path | None = None) -> None:
        # Broken candidates never get this far.
        self._reward = build_reward(spec.model_copy(update={"guards": ()}), languages, reward_model)
        self._by_consensus = needs_references(spec, languages)

    def scores(self, sources: Sequence[str], candidates: Sequence[Sequence[str]]) -> list[list[float]]:
        """Returns a score for each candidate of each source. Higher is better, and the unscored come last."""
        return [[-inf if isnan(score) else score for score in each] for each in self._scores(sources, candidates)]

    def _scores(self, sources: Sequence[str], candidates: Sequence[Sequence[str]]) -> list[list[float]]:
        pairs = list(zip(sources, candidates, strict=True))
        if not self._by_consensus:
            return self._reward.score([TextGroup(source, [], texts, [True] * len(texts)) for source, texts in pairs])
        groups = [TextGroup(source, [text], texts, [True] * len(texts)) for source, texts in pairs for text in texts]
        by_reference = iter(self._reward.score(groups))
        return [list(map(fmean, zip(*[next(by_reference) for _ in texts], strict=True))) for texts in candidates]
