"""DPO (Rafailov et al. 2023) and CPO (Xu et al. 2024), straight from stored rankings and post-edits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlmt.common.errors import UserError
from rlmt.config.stages import Dpo
from rlmt.data.batching import Batches
from rlmt.losses.preference import cpo_loss, dpo_loss
from rlmt.models.codec import Codec
from rlmt.models.policy import TokenGroup
from rlmt.preferences.rankings import ScoredTexts
from rlmt.training.policy_stage import StageContext, TuningStage
from rlmt.training.protocols import Metrics, Trainer


@dataclass(frozen=True)
class _Group(TokenGroup):
    judged: Sequence[float]
    reference: np.ndarray | None = None


class DpoStage(TuningStage):
    name = "dpo"
    settings: Dpo

    def __init__(self, settings: Dpo, bench: StageContext, rankings: Sequence[ScoredTexts]) -> None:
        codec, groups = Codec(bench.start), []
        for ranking in rankings:
            sources, targets = codec.encode_pairs([ranking.source] * len(ranking.scores), list(ranking.scores))
            if max(map(len, [sources[0], *targets])) <= bench.examples.max_tokens:
                groups.append(_Group(sources[0], targets, list(ranking.scores.values())))
        if not groups:
            raise UserError(
                "dpo has no ranking to learn from: those that are all ties, longer than data.max_tokens,"
                " or of a source in data.dev or data.test, do not count"
            )
        rows = np.arange(len(groups))
        super().__init__(settings, bench, Batches(rows, np.ones_like(rows), settings.rankings, bench.seed))
        self._groups = groups

    def _step(self, trainer: Trainer, index: int) -> Metrics:
        groups = [self._groups[row] for row in self.batches[index]]
        if self.settings.objective == "dpo":
            references = self.reference_logprobs(trainer, groups, temperature=1)
            groups = [replace(group, reference=each) for group, each in zip(groups, references, strict=True)]
        figures = trainer.update(groups, partial(self._loss, len(groups)))
        return figures | {"tokens": sum(sum(group.lengths) for group in groups)}

    def _loss(self, rankings: int, policy: Any, batch: Sequence[_Group]) -> dict[str, Tensor]:
        beta, losses = self.settings.beta, []
        by_group = policy(batch).logprobs.split([sum(group.lengths) for group in batch])
        for group, logprobs in zip(batch, by_group, strict=True):
            judged = logprobs.new_tensor(group.judged)
            if group.reference is None:
                losses.append(cpo_loss(logprobs, group.lengths, judged, beta))
            else:
                losses.append(dpo_loss(logprobs, logprobs.new_tensor(group.reference), group.lengths, judged, beta))
        return {"loss": torch.stack(losses).sum() / rankings}
