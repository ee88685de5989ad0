"""Has an LLM score each translation from 0 to 100, as in GEMBA (Kocmi and Federmann 2023)."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import regex

from rlmt.common.languages import LanguagePair
from rlmt.common.progress import Silent
from rlmt.config.llm import Judge
from rlmt.llm.answer import Answer
from rlmt.llm.client import LlmClient, check_llm
from rlmt.preferences import PreferenceDatabase
from rlmt.rewards.base import RewardFactory, TextGroup, by_group

_SCORE = regex.compile(r"[\s*]*([0-9]{1,3}(?:\.[0-9]+)?)(?:\s*/\s*100)?[\s*.]*")


def llm_factory(settings: Judge, languages: LanguagePair) -> RewardFactory:
    check_llm(settings, languages)
    return RewardFactory(needs_references=False, build=lambda counts: LlmReward(settings, languages, counts))


class LlmReward:
    def __init__(self, settings: Judge, languages: LanguagePair, counts: Counter[str]) -> None:
        self._counts, folder = counts, settings.cache
        if folder is None:
            self._scratch = TemporaryDirectory(prefix="rlmt-judge-")
            folder = Path(self._scratch.name)
        self._llm = LlmClient(settings, PreferenceDatabase.in_folder(folder, languages), Silent())

    def score(self, groups: Sequence[TextGroup]) -> list[list[float]]:
        prompts = [
            self._llm.prompts.fill(
                "score", source=group.source, reference=next(iter(group.references), None), translation=text
            )
            for group in groups
            for text in group.candidates
        ]
        return by_group(map(self._read, self._llm.ask("score", prompts, may_fail=True)), groups)

    def _read(self, answer: Answer) -> float:
        found = _SCORE.fullmatch(answer.tagged("score")[0])
        if found and float(found[1]) <= 100 and not answer.fault:
            return float(found[1]) / 100
        self._counts[f"llm_{answer.fault or 'chatty'}"] += 1
        return math.nan
