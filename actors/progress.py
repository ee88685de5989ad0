"""The driver's actor, through which ranks report progress and learn that the driver has died."""

import asyncio
import os
import re
import threading
from contextlib import suppress
from typing import Any

import ray
from ray.util.metrics import Gauge

from actors.survey import on_this_node
from rlmt.common.progress import Progress

Event = tuple[str, tuple[Any, ...]]
"""The name of a `Progress` method, and its arguments."""


# It holds nothing that a run needs, so it restarts without limit.
@ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)
class ProgressActor:
    def __init__(self) -> None:
        self._events: list[Event] = []
        self._gauges: dict[str, Gauge] = {}

    async def post(self, event: Event) -> None:
        self._events.append(event)

    async def take(self) -> list[Event]:
        events, self._events = self._events, []
        return events

    async def publish(self, tags: dict[str, str], metrics: dict[str, float]) -> None:
        for name, value in metrics.items():
            if name not in self._gauges:
                # Prometheus takes no other signs, and a reward's part has a slash.
                plain = re.sub(r"[^a-zA-Z0-9]", "_", name)
                self._gauges[name] = Gauge(f"rlmt_{plain}", f"{name} at the latest step", tuple(tags))
            self._gauges[name].set(value, tags)

    async def wait_forever(self) -> None:
        await asyncio.Event().wait()


class RemoteProgress:
    """Implements `Progress` in any process. The driver shows its own events at once, and the others' in `relay`."""

    def __init__(self, run_name: str, shown: Progress) -> None:
        self._run_name, self._shown = run_name, shown
        self._actor = ProgressActor.options(name="progress", scheduling_strategy=on_this_node()).remote()  # type: ignore[attr-defined]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_shown": None}

    def update(self, task: str, done: int, total: int, detail: str = "") -> None:
        self._send(("update", (task, done, total, detail)))

    def note(self, text: str) -> None:
        self._send(("note", (text,)))

    def publish(self, stage: str, metrics: dict[str, float]) -> None:
        """Exports a step's metrics as Ray metrics."""
        self._actor.publish.remote({"run": self._run_name, "stage": stage}, metrics)

    def relay(self) -> None:
        for event in ray.get(self._actor.take.remote()):
            self._send(event)

    def end_with_driver(self) -> None:
        """Ends this process when the driver ends. Left to Ray Train, it would write checkpoints for a minute more."""

        def watch() -> None:
            with suppress(ray.exceptions.RayError):
                ray.get(self._actor.wait_forever.remote())
            os._exit(1)

        threading.Thread(target=watch, daemon=True).start()

    def close(self) -> None:
        ray.kill(self._actor)

    def _send(self, event: Event) -> None:
        if self._shown:
            getattr(self._shown, event[0])(*event[1])
        else:
            ray.get(self._actor.post.remote(event))
