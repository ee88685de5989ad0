"""A stage's folder: its selected model, its checkpoint and its result."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rlmt.common.files import atomic_folder, read_record, write_record
from rlmt.common.remote import store
from rlmt.preferences.rankings import ScoredTexts

FORMAT = 1
SELECTION_FILE = "selection.json"


def read_selection(model: Path) -> dict[str, Any] | None:
    """Reads the step and dev scores of the weights in a stage's model folder, and the base model's as "start"."""
    return _read(model / SELECTION_FILE)


class StageFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.name, self.model = path, path.name, path / "model"
        self.candidates, self.recent_weights = path / "candidates.sqlite", path / "recent"
        self._checkpoints, self._rankings = path / "checkpoints", path / "rankings.json"
        self.replay, self._result = path / "replay.json", path / "result.json"

    @property
    def checkpoint(self) -> Path | None:
        return max((state.parent for state in self._checkpoints.glob("step-*/state.json")), default=None)

    def checkpoint_state(self) -> dict[str, Any] | None:
        return _read(checkpoint / "state.json") if (checkpoint := self.checkpoint) else None

    def keep_checkpoint(self, step: int, state: dict[str, Any], save: Callable[[Path], None]) -> None:
        """Has `save` write the tensors. The checkpoint before is removed only once this one is whole."""
        kept = self._checkpoints / f"step-{step:09}"
        with atomic_folder(kept) as partial:
            save(partial)
            write_record(partial / "state.json", FORMAT, {"step": step, "stage": state})
        for older in set(self._checkpoints.iterdir()) - {kept}:
            shutil.rmtree(older)
        store(self.path)

    @property
    def result(self) -> dict[str, Any] | None:
        """What the stage achieved, once it has finished."""
        return _read(self._result)

    @property
    def has_begun(self) -> bool:
        """Whether the stage has work to lose."""
        return self.checkpoint is not None or self.result is not None

    @property
    def steps_taken(self) -> int:
        """The latest step whose weights are stored."""
        return max(record["step"] if record else 0 for record in (self.checkpoint_state(), read_selection(self.model)))

    def finish(self, result: dict[str, Any]) -> None:
        self.path.mkdir(exist_ok=True)
        write_record(self._result, FORMAT, result)
        store(self.path)

    def reopen(self) -> None:
        self._result.unlink(missing_ok=True)

    def prune(self) -> None:
        """Deletes what only resuming this stage would need."""
        for folder in (self._checkpoints, self.recent_weights):
            shutil.rmtree(folder, ignore_errors=True)
        for file in (self.candidates, self.replay):
            file.unlink(missing_ok=True)
        store(self.path)

    @property
    def rankings(self) -> list[ScoredTexts]:
        """Those that the stage began with."""
        return [ScoredTexts(**ranking) for ranking in (_read(self._rankings) or {}).get("rankings", ())]

    def pin_rankings(self, current: Sequence[ScoredTexts]) -> list[ScoredTexts]:
        """Gives the rankings that the stage began with: new ones would change its batches and its dev set."""
        if self.has_begun and self._rankings.exists():
            return self.rankings
        self.replay.unlink(missing_ok=True)
        self.path.mkdir(exist_ok=True)
        write_record(self._rankings, FORMAT, {"rankings": [asdict(ranking) for ranking in current]})
        return list(current)


def _read(path: Path) -> dict[str, Any] | None:
    return read_record(path, FORMAT) if path.exists() else None
