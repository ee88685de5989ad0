"""Progress on stderr: bars on a terminal, and a plain line now and then in a log."""

import sys
import time
from datetime import timedelta
from typing import Self

from rich import progress as bars
from rich.console import Console

# In a log, a task gets a line this often. Less would show more life, and make long runs' logs longer.
_SECONDS_BETWEEN_LINES = 10


class Display:
    """Implements `Progress`. Its bars show while it is entered as a context manager."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._bars = bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.MofNCompleteColumn(),
            bars.TextColumn("{task.fields[detail]}", markup=False),
            console=self._console,
            transient=True,
            redirect_stdout=False,
            disable=not sys.stderr.isatty(),
        )
        self._tasks: dict[str, bars.TaskID] = {}
        self._first_seen: dict[str, tuple[float, int]] = {}
        self._printed_at = time.monotonic()

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bars.disable:
            self._bars.stop()

    def update(self, task: str, done: int, total: int, detail: str = "") -> None:
        now = time.monotonic()
        since, done_then = self._first_seen.setdefault(task, (now, done))
        if done_then < done < total:
            left = timedelta(seconds=round((now - since) / (done - done_then) * (total - done)))
            detail = f"{left} left  {detail}".rstrip()
        if task not in self._tasks:
            self._tasks[task] = self._bars.add_task(task, total=total, detail=detail)
        self._bars.update(self._tasks[task], completed=done, total=total, detail=detail)
        if self._bars.disable and 0 < done < total and now - max(since, self._printed_at) >= _SECONDS_BETWEEN_LINES:
            self.note(f"{task}: {done:,}/{total:,}  {detail}".rstrip())
            self._printed_at = now
        if done >= total:
            self._bars.remove_task(self._tasks.pop(task))
            del self._first_seen[task]

    def note(self, text: str) -> None:
        self._console.print(text)
