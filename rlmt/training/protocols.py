"""What the stages ask of the places where they run. The `actors` package provides it on Ray."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np
from torch import Tensor, nn

from rlmt.config.search import Search
from rlmt.config.training import Training
from rlmt.models.policy import TokenGroup
from rlmt.models.types import Weights
from rlmt.rewards.base import Reward
from rlmt.translation.translator import Candidate, Seed

Metrics = dict[str, float]


class Sized(Protocol):
    @property
    def size(self) -> int:
        """In tokens."""


Item = TypeVar("Item", bound=Sized)
Result = TypeVar("Result")


class Generator(Protocol):
    def load(self, weights: Weights) -> None: ...

    def candidates(
        self, sentences: Sequence[str], search: Search, seeds: Sequence[Seed] | None = None
    ) -> list[list[Candidate]]: ...


class Scorer(Reward, Protocol):
    counts: Counter[str]


class Reference(Protocol):
    def logprobs(self, groups: Sequence[TokenGroup], temperature: float) -> list[np.ndarray]:
        """For each group, the frozen model's log-probabilities of its targets' tokens, end to end."""


class Trainer(Protocol):
    """Every rank makes the same calls with the same items, and gets the same results.

    The trainer shares the items out, and hands each micro-batch to a function, with the module to call once.
    """

    is_leader: bool

    def from_leader(self, work: Callable[[], Result]) -> Result:
        """Runs `work` on rank 0 alone."""

    def map(self, items: Sequence[Item], work: Callable[[Any, Sequence[Item]], Sequence[Result]]) -> list[Result]:
        """One result per item, computed without gradients or dropout."""

    def update(self, items: Sequence[Item], loss: Callable[[Any, Sequence[Item]], Mapping[str, Tensor]]) -> Metrics:
        """One optimizer step on the sum of each micro-batch's "loss". Returns the sums of all that `loss` gives."""

    def weights(self) -> Weights:
        """The module's whole parameters on the leader, and nothing elsewhere. Valid until the next update."""

    def set_learning_rate(self, rate: float) -> None: ...

    def save(self, folder: Path) -> None:
        """Parameters and optimizer state, in a form that any number of ranks can load."""


class Stage(Protocol):
    """Built by the driver and pickled to every rank."""

    name: str
    settings: Training
    steps: int
    metric: str
    """The dev figure to raise."""
    state: dict[str, Any]
    """What a checkpoint must keep, as JSON."""

    def build(self, device: Any, dtype: Any, recompute_layers: bool) -> nn.Module:
        """The module to train, in fp32. `dtype` is for its own autocast.

        Its optional `rate_factors` scale the learning rate of parameters by the start of their names.
        """

    def step(self, trainer: Trainer, index: int) -> Metrics: ...

    def validate(self, trainer: Trainer) -> Metrics: ...

    def export(self, trainer: Trainer, folder: Path) -> None:
        """All ranks call it, and the leader writes the model that was last validated into the empty `folder`."""
