"""Checkpoint averaging."""

from pathlib import Path

from safetensors.torch import load_file, save

from rlmt.common.files import atomic_file
from rlmt.models.types import Weights


class RecentWeights:
    """The weights at the last few validations, on disk so that they outlast an interruption."""

    def __init__(self, stage_folder: Path, count: int) -> None:
        self._folder, self._count = stage_folder / "recent", count

    def add(self, step: int, weights: Weights) -> None:
        self._folder.mkdir(exist_ok=True)
        with atomic_file(self._folder / f"step-{step:09}.safetensors") as partial:
            partial.write_bytes(save(dict(weights)))
        for older in self._files()[: -self._count]:
            older.unlink()

    def mean(self) -> Weights:
        first, *others = self._files()
        sums = {name: tensor.clone() for name, tensor in load_file(first).items()}
        for file in others:
            for name, tensor in load_file(file).items():
                sums[name] += tensor
        return {name: tensor / (1 + len(others)) for name, tensor in sums.items()}

    def _files(self) -> list[Path]:
        return sorted(self._folder.glob("step-*.safetensors"))
