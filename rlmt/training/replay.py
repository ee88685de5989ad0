"""Keeps the model from forgetting: it rehearses its own translations of text that the feedback does not concern."""

import numpy as np

from rlmt.common.files import read_record, write_record
from rlmt.data.batching import Batches
from rlmt.models.policy import TokenGroup
from rlmt.training.examples import Example
from rlmt.training.folder import FORMAT
from rlmt.training.rollouts import Rollouts
from rlmt.training.stage import StageContext

# More sentences hold more of the model in place, and take longer to translate before the first step.
_MOST_SENTENCES = 600


class Replay:
    """Gives each step `size` sentences of the corpus, each with the base model's translation as its target."""

    def __init__(self, context: StageContext, size: int, steps: int) -> None:
        self._path, self._search, self._seed, self._size = (
            context.folder.replay,
            context.base.search,
            context.seed,
            size,
        )
        self._sources: list[Example] = []
        self._pairs: list[TokenGroup] = []
        if context.feedback and size:
            self._scope, examples = context.feedback.scope, context.examples
            asked = {ranking.source for ranking in context.rankings}
            rows = np.flatnonzero(~examples.has_unknown[: len(examples) - context.added_examples])
            drawn = examples.take(np.random.default_rng([self._seed, 3]).permutation(rows)[: 10 * _MOST_SENTENCES])
            others = [each for each in drawn if each.source not in asked and not self._scope.has_topic(each.source)]
            self._sources = others[: min(size * steps, _MOST_SENTENCES)]

    def start(self, rollouts: Rollouts, unknown: int | None) -> None:
        """Translates the sentences. They are stored, as a resumed stage no longer holds the base model."""
        if self._sources and not self._path.exists():
            translated = rollouts.load(rollouts.weights()).candidates(
                [each.source for each in self._sources], self._search
            )
            pairs = [
                (each.source_ids, best.tokens)
                for each, (best, *_) in zip(self._sources, translated, strict=True)
                if best.finished and unknown not in best.tokens and not self._scope.rejects(best.text)
            ]
            write_record(self._path, FORMAT, {"pairs": pairs})
        if self._sources:
            self._pairs = [TokenGroup(source, [target]) for source, target in read_record(self._path, FORMAT)["pairs"]]
            self._batches = Batches(np.arange(len(self._pairs)), self._size, self._seed)

    def __getitem__(self, step: int) -> list[TokenGroup]:
        return [self._pairs[row] for row in self._batches[step]] if self._pairs else []
