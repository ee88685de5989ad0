"""Decides which model a stage keeps: the best on dev, among its base model and all its validations."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from rlmt.common.files import atomic_folder, complete_folder, write_record
from rlmt.common.progress import Progress
from rlmt.training.folder import FORMAT, SELECTION_FILE, StageFolder, read_selection
from rlmt.training.protocols import Metrics


class Competitor(NamedTuple):
    """A model that has been scored on dev."""

    scores: Metrics
    save: Callable[[Path], None]
    """Writes the model into a folder."""


def shown(scores: Metrics) -> str:
    return ", ".join(f"{name.replace('_', ' ')} {value:.2f}" for name, value in scores.items())


class Selector(ABC):
    """Keeps the competitor with the highest `metric` in the stage's model folder. A tie goes to the earlier one."""

    def __init__(self, folder: StageFolder, metric: str, progress: Progress) -> None:
        self._folder, self._metric, self._progress = folder, metric, progress
        complete_folder(folder.model)

    @abstractmethod
    def evaluate(self, step: int) -> Competitor:
        """Scores the trainer's weights after `step` steps. At step 0 they are the base model's."""

    def fingerprint(self, model: Path) -> str | None:
        """Identifies all that the scores of a saved model depend on, where they can be used again."""
        return None

    def resume(self) -> None:  # noqa: B027
        """Prepares to go on from a checkpoint."""

    def objection(self, scores: Metrics, base_scores: Metrics) -> str | None:
        """Says why a competitor cannot win, whatever its metric."""
        return None

    def is_satisfied(self) -> bool:
        """Says whether further steps could not show a better model."""
        return False

    def finish(self) -> None:  # noqa: B027
        """Has a last look at the selected model, once training has ended."""

    def validate(self, step: int) -> Metrics:
        """Has the trainer's weights compete, and returns their scores."""
        competitor, best = self.evaluate(step), read_selection(self._folder.model) if step else None
        objection = self.objection(competitor.scores, best["start"]) if best else None
        wins = best is None or (not objection and self._beats(competitor.scores, best["dev"]))
        verdict = f" (refused: {objection})" if objection else " (best)" if wins and step else ""
        self._progress.note(f"{self._folder.name}: dev at step {step}: {shown(competitor.scores)}{verdict}")
        if wins:
            self._keep(step, competitor, best["start"] if best else competitor.scores)
        return competitor.scores

    def result(self) -> dict[str, Any]:
        """The selected step, its dev scores, and the base model's."""
        selection = read_selection(self._folder.model) or {}
        return {key: value for key, value in selection.items() if key != "fingerprint"}

    def _beats(self, scores: Metrics, others: Metrics) -> bool:
        return scores[self._metric] > others[self._metric]

    def _keep(self, step: int, competitor: Competitor, base_scores: Metrics) -> None:
        with atomic_folder(self._folder.model) as partial:
            competitor.save(partial)
            selection = {"step": step, "metric": self._metric, "dev": competitor.scores, "start": base_scores}
            write_record(partial / SELECTION_FILE, FORMAT, selection | {"fingerprint": self.fingerprint(partial)})
