"""What a run asks of the cluster. `actors.backend` provides it on Ray."""

from pathlib import Path
from typing import Protocol

from rlmt.common.progress import Progress
from rlmt.config.rewards import RewardSpec
from rlmt.llm.answer import RunLlm
from rlmt.models.card import Card
from rlmt.training.protocols import Generator, Reference, Scorer, Workers
from rlmt.training.stage import Stage


class Backend(Protocol):
    """Where the work runs. Asking for a generator, reward or reference again replaces the one before."""

    @property
    def progress(self) -> Progress:
        """Reaches the user from any process."""

    @property
    def overlaps(self) -> bool: ...

    def require_visible(self, path: Path, what: str) -> None:
        """Refuses a file that some node cannot read."""

    def generator(self, card: Card) -> Generator: ...

    def reward(self, spec: RewardSpec, reward_model: Path) -> Scorer: ...

    def reference(self, card: Card) -> Reference: ...

    def llm(self) -> RunLlm: ...

    def train(self, stage: Stage, workers: Workers) -> None:
        """Runs the training loop to its end, and restarts it from its checkpoint if a rank dies."""
