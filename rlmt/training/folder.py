"""A stage's folder: its best model so far, its checkpoint and its result."""

import shutil
from pathlib import Path
from typing import Any

from rlmt.common.files import _flush as flush_to_disk
from rlmt.common.files import read_record, write_record
from rlmt.common.remote import store

FORMAT = 1
_SELECTION, _STATE, _RESULT = "selection.json", "state.json", "result.json"


class StageFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.model = path / "model"
        self._checkpoints = path / "checkpoints"

    def unfinished(self) -> Path:
        """An empty folder in which to write a model or checkpoint before it counts."""
        folder = self.path / ".unfinished"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        return folder

    @property
    def selection(self) -> dict[str, Any] | None:
        """The step and dev scores of `model`, and the start's. Kept beside the weights, so it cannot fall behind."""
        return self._read(self.model / _SELECTION)

    def keep_model(self, unfinished: Path, selection: dict[str, Any]) -> None:
        self.model.mkdir(exist_ok=True)
        for file in unfinished.iterdir():
            flush_to_disk(file)
            file.replace(self.model / file.name)
        write_record(self.model / _SELECTION, FORMAT, selection)
        unfinished.rmdir()

    @property
    def checkpoint(self) -> Path | None:
        return max((state.parent for state in self._checkpoints.glob(f"step-*/{_STATE}")), default=None)

    def checkpoint_state(self) -> dict[str, Any] | None:
        return self._read(checkpoint / _STATE) if (checkpoint := self.checkpoint) else None

    def keep_checkpoint(self, unfinished: Path, step: int, state: dict[str, Any]) -> None:
        """The one before is removed only once this one is whole."""
        for file in unfinished.iterdir():
            flush_to_disk(file)
        write_record(unfinished / _STATE, FORMAT, {"step": step, "stage": state})
        self._checkpoints.mkdir(exist_ok=True)
        kept = unfinished.rename(self._checkpoints / f"step-{step:09}")
        flush_to_disk(self._checkpoints)
        for older in set(self._checkpoints.iterdir()) - {kept}:
            shutil.rmtree(older)
        store(self.path)

    @property
    def result(self) -> dict[str, Any] | None:
        """Present once the stage has finished."""
        return self._read(self.path / _RESULT)

    @property
    def has_begun(self) -> bool:
        """Whether it has work to lose."""
        return self.checkpoint is not None or self.result is not None

    def finish(self, result: dict[str, Any]) -> None:
        self.path.mkdir(exist_ok=True)
        write_record(self.path / _RESULT, FORMAT, result)
        store(self.path)

    def reopen(self) -> None:
        (self.path / _RESULT).unlink(missing_ok=True)

    def _read(self, path: Path) -> dict[str, Any] | None:
        return read_record(path, FORMAT) if path.exists() else None
