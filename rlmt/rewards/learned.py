"""Scores with a trained reward model."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from rlmt.common.hardware import compute_dtype, default_device
from rlmt.models.reward_model import PairTokenizer, RewardModel
from rlmt.rewards.base import TextGroup
from rlmt.rewards.inference import map_by_length, prepare_for_inference
from rlmt.rewards.reward_model_folder import RewardModelInfo


class LearnedReward:
    """Gives the sigmoid of the standardised score: 0.5 is average, and wildly overrated text gains little more."""

    def __init__(self, folder: Path, info: RewardModelInfo, counts: Counter[str]) -> None:
        self._info, self._counts = info, counts
        self._tokenizer = PairTokenizer(folder, info.reads_source)
        self._model = RewardModel.load(folder, compute_dtype("auto" if info.bf16 else "fp32", default_device()))
        self._device = prepare_for_inference(self._model)

    def score(self, groups: Sequence[TextGroup]) -> list[list[float]]:
        distinct = list(dict.fromkeys((group.source, text) for group in groups for text in group.candidates))
        pairs = self._tokenizer.encode(*zip(*distinct, strict=True))
        self._counts["truncated"] += sum(pair.truncated for pair in pairs)
        lengths = [len(pair.ids) for pair in pairs]
        raw = map_by_length(lambda batch: self._model([pairs[index] for index in batch]), lengths, self._device)
        scores = dict(zip(distinct, ((raw - self._info.mean) / self._info.deviation).sigmoid().tolist(), strict=True))
        return [[scores[group.source, text] for text in group.candidates] for group in groups]
