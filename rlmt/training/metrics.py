"""A stage's figures, in metrics.jsonl and as TensorBoard events."""

import json
from collections.abc import Mapping
from pathlib import Path

from tensorboardX import SummaryWriter

from rlmt.common.files import write_text

_FILE = "metrics.jsonl"


def read_metrics(folder: Path) -> list[dict[str, float]]:
    """A crash can leave a last line without its end."""
    path = folder / _FILE
    return [json.loads(line) for line in path.read_text(encoding="utf-8").split("\n")[:-1]] if path.exists() else []


class MetricsLogger:
    def __init__(self, folder: Path, resumed_step: int | None) -> None:
        """Forgets whatever came after the checkpoint, since those steps are taken again."""
        folder.mkdir(parents=True, exist_ok=True)
        self._path = folder / _FILE
        last = -1 if resumed_step is None else resumed_step
        write_text(
            self._path, "".join(json.dumps(line) + "\n" for line in read_metrics(folder) if line["step"] <= last)
        )
        self._events = SummaryWriter(str(folder), purge_step=last + 1, flush_secs=10)

    def write(self, step: int, figures: Mapping[str, float]) -> None:
        with self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps({"step": step, **figures}) + "\n")
        for name, value in figures.items():
            self._events.add_scalar(name, value, step)

    def close(self) -> None:
        self._events.close()
