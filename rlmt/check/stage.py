"""The stage that the check trains with: `sft`, which also reports what its ranks see."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

from rlmt.check.results import Process
from rlmt.common.errors import describe_error
from rlmt.common.progress import Silent
from rlmt.config.search import Search
from rlmt.config.stages import Sft
from rlmt.models.loading import save_translator
from rlmt.models.policy import TokenGroup
from rlmt.stages.sft import SftStage
from rlmt.training.folder import StageFolder
from rlmt.training.protocols import Generator, Trainer, Workers
from rlmt.training.rollouts import Rollouts
from rlmt.training.selector import Competitor, Selector
from rlmt.training.stage import StageContext, Step

# Above 1, so that samples leave the sentences that the model knows, and a forgotten temperature shows.
SAMPLING = Search(method="sample", candidates=4, temperature=1.3, max_length_ratio=1)
# No fewer than any cluster has ranks.
_MOST_RANKS = 4096


def sample(generator: Generator, sources: Sequence[str]) -> dict[str, Any]:
    """Gives the samples of each source as token ids, and all their log-probabilities end to end."""
    groups = generator.candidates(sources, SAMPLING, [(index,) for index in range(len(sources))])
    return {
        "tokens": [[[int(token) for token in each.tokens] for each in group] for group in groups],
        "logprobs": [float(value) for group in groups for each in group for value in each.logprobs],
    }


class CheckedStage(SftStage):
    """Keeps its last weights. Its result says where the ranks ran, and what the rollouts made of those weights."""

    def __init__(
        self,
        settings: Sft,
        context: StageContext,
        describe: Callable[[], Process],
        sources: Sequence[str],
        branch: StageFolder | None = None,
    ) -> None:
        """`describe` runs on each rank. Halfway, a checkpoint is stored in `branch`, for another stage to resume."""
        super().__init__(settings, context)
        self._describe, self._sources, self._branch, self._first_step = describe, sources, branch, self.steps

    def start(self, trainer: Trainer, workers: Workers) -> Selector:
        self.rollouts = Rollouts(trainer, workers, self.seed)
        self._has_generator = workers.generator is not None
        return _LastStep(self)

    def prepare(self, step: int) -> Step:
        self._first_step = min(self._first_step, step)
        if self._branch and step == self.steps // 2:
            self._branch.keep_checkpoint(step, self.state, self.rollouts.trainer.save)
        return super().prepare(step)

    def findings(self) -> dict[str, Any]:
        ranks = self.rollouts.trainer.map([TokenGroup([0], [])] * _MOST_RANKS, partial(_on_rank, self._describe))
        found = {"ranks": [asdict(rank) for rank in dict.fromkeys(ranks)], "first_step": self._first_step}
        if not self._has_generator:
            return found
        try:
            return found | {"samples": sample(self.rollouts.load(self.rollouts.weights()), self._sources)}
        except Exception as error:
            return found | {"sync_error": describe_error(error)}


def _on_rank(describe: Callable[[], Process], model: Any, items: Sequence[TokenGroup]) -> list[Process]:
    return [describe()] * len(items)


class _LastStep(Selector):
    """Needs no dev scores, so that a rollout that fails does not take the update with it."""

    def __init__(self, stage: CheckedStage) -> None:
        super().__init__(stage.folder, "step", Silent())
        self._stage = stage

    def evaluate(self, step: int) -> Competitor:
        rollouts = self._stage.rollouts
        family = rollouts.trainer.module.family
        return Competitor({"step": step}, partial(save_translator, family, rollouts.weights(), self._stage.base))

    def result(self) -> dict[str, Any]:
        return self._stage.findings()
