"""The interface between a training algorithm and the loop that runs it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from rlmt.common.progress import Progress
from rlmt.data.batching import Batches
from rlmt.data.corpus import Corpus
from rlmt.models.card import Card
from rlmt.preferences.feedback import Feedback
from rlmt.preferences.rankings import ScoredTexts
from rlmt.training.examples import Examples
from rlmt.training.folder import StageFolder
from rlmt.training.protocols import Metrics, Trainer, Update, Workers
from rlmt.training.selector import Selector

if TYPE_CHECKING:
    from torch import Tensor, dtype, nn

    from rlmt.models.size import ModelSize


@dataclass(frozen=True)
class StageContext:
    """The data that a stage is built from. A stage keeps only the parts that it needs, as it is sent to every rank."""

    folder: StageFolder
    base: Card
    """The translator that the stages before have selected."""
    train: Corpus
    examples: Examples
    """`train`, tokenized, and after it any that the feedback adds."""
    dev: Corpus
    seed: int
    progress: Progress
    rankings: Sequence[ScoredTexts] = ()
    """All that the run has. No source of dev or test is among them."""
    needs_references: bool = True
    """Whether the stage or its reward can use only examples that have a reference."""
    tunes_length_penalty: bool = False
    feedback: Feedback | None = None
    """For a stage that tunes the translator: `rankings`, of which some are held out."""
    added_examples: int = 0
    """How many of `examples` are the feedback's."""


@dataclass(frozen=True)
class Step:
    """What one step learns from."""

    updates: Sequence[Update]
    metrics: Metrics = field(default_factory=dict)


class Stage(ABC):
    """A training algorithm. `build` and `loss` run on every rank, and all else on the leader alone."""

    early_validations: tuple[int, ...] = ()
    """Steps that are validated too, unless `validate_every` is set, for a stage that can end early."""

    def __init__(self, settings: Any, context: StageContext, batches: Batches, usual_steps: int = 0) -> None:
        """`usual_steps`, or else one epoch, is the length where the settings give none."""
        self.settings, self.batches, self.folder, self.seed = settings, batches, context.folder, context.seed
        self.steps: int = settings.steps or math.ceil((settings.epochs or 0) * batches.per_epoch)
        self.steps = self.steps or usual_steps or batches.per_epoch
        self.state: dict[str, Any] = {}
        """What a checkpoint must keep besides the weights, as JSON."""

    @abstractmethod
    def model_size(self) -> "ModelSize":
        """Sizes the model without loading it, so that memory can be planned."""

    @abstractmethod
    def build(self, dtype: "dtype", recompute_layers: bool) -> "nn.Module":
        """Makes the module to train, on the CPU, from where the trainer places it. `dtype` is for its own autocast.

        The module's optional `rate_factors` scale the learning rate of parameters by the start of their names.
        """

    @abstractmethod
    def start(self, trainer: Trainer, workers: Workers) -> Selector:
        """Connects the stage to its processes before the first step, and returns what selects its model."""

    @abstractmethod
    def prepare(self, step: int) -> Step:
        """Makes the step's items: it reads, generates, scores and ranks. Steps count from 0."""

    @abstractmethod
    def loss(self, model: Any, items: Sequence[Any]) -> dict[str, "Tensor"]:
        """Gives "loss" and any terms to log, each summed over `items`. It calls `model` once, and changes nothing."""

    def review(self, metrics: Metrics) -> Metrics:
        """Sees a step's metrics after its updates, and returns those to log."""
        return metrics
