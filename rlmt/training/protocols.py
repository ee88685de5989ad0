"""What a stage asks of the processes that it runs on. The `actors` package provides it on Ray."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from rlmt.common.progress import Progress
from rlmt.config.search import Search
from rlmt.llm.answer import RunLlm
from rlmt.models.types import Weights
from rlmt.rewards.base import Reward

if TYPE_CHECKING:
    from rlmt.models.policy import TokenGroup
    from rlmt.translation.translator import Candidate, Seed

Metrics = dict[str, float]


class Sized(Protocol):
    @property
    def size(self) -> int:
        """The item's tokens, by which work is shared among ranks and micro-batches."""


@dataclass(frozen=True)
class Update:
    """The items of one optimizer step."""

    items: Sequence[Sized]
    normalizer: float
    """Divides the items' summed loss, as their number or their tokens would."""


class Generator(Protocol):
    """Decodes with the weights that it was last given, and at first with the base model's."""

    def load(self, weights: Weights) -> None: ...

    def candidates(
        self, sentences: Sequence[str], search: Search, seeds: Sequence["Seed"] | None = None
    ) -> list[list["Candidate"]]: ...


class Scorer(Reward, Protocol):
    counts: Counter[str]
    """How many translations the reward has guarded against or cut, by kind."""


class Reference(Protocol):
    def logprobs(self, groups: Sequence["TokenGroup"], temperature: float) -> list[np.ndarray]:
        """Gives, for each group, the frozen base model's log-probabilities of its targets' tokens, end to end."""


@dataclass(frozen=True)
class Workers:
    """The processes beside the trainer. A stage gets those that its `Needs` name."""

    progress: Progress
    generator: Generator | None = None
    reward: Scorer | None = None
    reference: Reference | None = None
    overlap: bool = False
    """Whether the generator has its own hardware, and so can work during an update."""
    llm: RunLlm | None = None
    """For a stage that trains nothing: runs an LLM on the trainer's hardware."""
    metric: Scorer | None = None
    """The reward that selects the stage's model, if one does."""


class Trainer(Protocol):
    """The model and its optimizer. The leader calls it, and it shares the work among all ranks."""

    module: Any
    """What `Stage.build` returned. Under ZeRO-3 its parameters are only shards: see `weights`."""
    updates: int
    """The optimizer steps taken so far."""

    def update(self, update: Update, learning_rate: float) -> Metrics:
        """Takes one optimizer step on `Stage.loss`, and returns its terms and the gradient's norm."""

    def map[Item: Sized, Result](
        self, items: Sequence[Item], work: Callable[[Any, Sequence[Item]], Sequence[Result]]
    ) -> list[Result]:
        """Gives one result per item, from `work(model, micro_batch)` without gradients. `work` must pickle."""

    def weights(self) -> Weights:
        """Gives the whole parameters in fp32, each gathered when it is read. They are valid until the next update."""

    def save(self, folder: Path) -> None:
        """Writes parameters and optimizer state, in a form that any number of ranks can load."""
