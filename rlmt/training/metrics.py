"""A stage's metrics, in metrics.jsonl and as TensorBoard events."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from rlmt.common.files import write_text, writing
from rlmt.training.protocols import Metrics

_FILE = "metrics.jsonl"


def read_metrics(folder: Path) -> list[Metrics]:
    """Reads a stage's log, without a last line that a crash has left unfinished."""
    path = folder / _FILE
    return [json.loads(line) for line in path.read_text(encoding="utf-8").split("\n")[:-1]] if path.exists() else []


class MetricsLogger:
    """Writes in the caller's thread. `SummaryWriter` has its own, whose failure would block the caller for good."""

    def __init__(self, folder: Path, resumed_step: int, publish: Callable[[Metrics], None] | None = None) -> None:
        """Forgets whatever came after the checkpoint, if there is one, since those steps are taken again."""
        from tensorboardX.event_file_writer import EventsWriter
        from tensorboardX.proto.event_pb2 import Event, SessionLog

        folder.mkdir(parents=True, exist_ok=True)
        self._path, self._publish = folder / _FILE, publish
        first = resumed_step + 1 if resumed_step else 0
        write_text(
            self._path, "".join(json.dumps(each) + "\n" for each in read_metrics(folder) if each["step"] < first)
        )
        self._events = EventsWriter(str(folder / "events"))
        # TensorBoard drops the earlier files' events from this step on.
        self._events.write_event(Event(step=first, session_log=SessionLog(status=SessionLog.START)))

    def write(self, step: int, metrics: Metrics, prefix: str = "") -> None:
        from tensorboardX.proto.event_pb2 import Event

        named, event = (
            {prefix + name: value for name, value in metrics.items()},
            Event(wall_time=time.time(), step=step),
        )
        for name, value in named.items():
            event.summary.value.add(tag=name, simple_value=value)
        with writing(self._path), self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps({"step": step, **named}) + "\n")
            self._events.write_event(event)
            self._events.flush()
        if self._publish:
            self._publish(named)

    def close(self) -> None:
        # All is flushed, unless a write has failed, and then that is the error to show.
        with suppress(OSError):
            self._events.close()
