"""The base class of stages that train the translator."""

from dataclasses import replace

import numpy as np
import torch

from rlmt.common.errors import UserError
from rlmt.common.remote import fetch
from rlmt.config.stages import Tuning
from rlmt.data.batching import Batches
from rlmt.evaluation.dev_set import DevSet
from rlmt.models.adapters import choose_trainable
from rlmt.models.codec import Codec
from rlmt.models.family import Family
from rlmt.models.loading import map_family
from rlmt.models.policy import Policy
from rlmt.models.rates import weight_sizes
from rlmt.models.size import ModelSize, model_size
from rlmt.training.examples import Example
from rlmt.training.policy_selector import PolicySelector
from rlmt.training.protocols import Metrics, Trainer, Workers
from rlmt.training.rollouts import Rollouts
from rlmt.training.selector import Selector
from rlmt.training.stage import Stage, StageContext


class PolicyStage(Stage):
    """Builds the policy and selects it on dev. A subclass gives its batches, `prepare` and `loss`."""

    def __init__(self, settings: Tuning, context: StageContext, batches: Batches, usual_steps: int = 0) -> None:
        super().__init__(settings, context, batches, usual_steps)
        self.base, self.examples = context.base, context.examples
        self.unknown = Codec(context.base).unknown
        """The unknown token. Rollouts can have it, and no loss may teach it."""
        self.dev = DevSet(
            context.dev, settings.metric, context.tunes_length_penalty, context.feedback, settings.max_drift
        )

    def model_size(self) -> ModelSize:
        return model_size(self.base.folder, self.settings)

    def build(self, dtype: torch.dtype, recompute_layers: bool) -> Policy:
        family = map_family(self.base)
        family.recompute_layers = recompute_layers
        choose_trainable(family, self.settings)
        policy = self.make_policy(family, dtype)
        if not self.settings.learning_rate:
            policy.rate_factors |= {f"model.{name}": size for name, size in weight_sizes(family.model).items()}
        return policy

    def make_policy(self, family: Family, dtype: torch.dtype) -> Policy:
        return Policy(family, dtype, dropout=getattr(self.settings, "dropout", 0))

    def start(self, trainer: Trainer, workers: Workers) -> Selector:
        fetch(self.examples.folder)
        self.rollouts = Rollouts(trainer, workers, self.seed)
        dev = replace(self.dev, reward=workers.metric, base_translations=[])
        blending = self.settings.average_last, self.settings.base_share
        return PolicySelector(self.folder, self.base, dev, self.rollouts, workers.progress, self.steps, *blending)

    def batch(self, step: int) -> list[Example]:
        return self.examples.take(self.batches[step])

    def review(self, metrics: Metrics) -> Metrics:
        return self.rollouts.review(metrics)


def usable_rows(context: StageContext) -> np.ndarray:
    """Gives the indices of the examples that the stage can learn from."""
    rows = np.flatnonzero((context.examples.target_lengths >= context.needs_references) & ~context.examples.has_unknown)
    if not len(rows):
        raise UserError(
            "data.train has no pair with a reference translation within data.max_tokens that the tokenizer can spell"
        )
    return rows
