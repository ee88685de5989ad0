"""The driver's actor, through which ranks report progress and learn that the driver has died."""

import asyncio
import os
import threading
from contextlib import suppress
from typing import Any

import ray
from ray.util.metrics import Gauge

from actors.survey import on_this_node
from rlmt.common.progress import Progress


@ray.remote(num_cpus=0)
class ProgressActor:
    def __init__(self) -> None:
        self._events: list[tuple[str, tuple[Any, ...]]] = []
        self._gauges: dict[str, Gauge] = {}

    async def post(self, kind: str, *arguments: Any) -> None:
        self._events.append((kind, arguments))

    async def take(self) -> list[tuple[str, tuple[Any, ...]]]:
        events, self._events = self._events, []
        return events

    async def publish(self, tags: dict[str, str], figures: dict[str, float]) -> None:
        for name, value in figures.items():
            if name not in self._gauges:
                self._gauges[name] = Gauge(f"rlmt_{name}", f"{name} at the latest step", tuple(tags))
            self._gauges[name].set(value, tags)

    async def wait_forever(self) -> None:
        await asyncio.Event().wait()


class RemoteProgress:
    """Implements `Progress` from any process."""

    def __init__(self, run_name: str) -> None:
        self._run_name = run_name
        self._actor = ProgressActor.options(name="board", scheduling_strategy=on_this_node()).remote()  # type: ignore[attr-defined]

    def update(self, task: str, done: int, total: int, detail: str = "") -> None:
        ray.get(self._actor.post.remote("update", task, done, total, detail))

    def note(self, text: str) -> None:
        ray.get(self._actor.post.remote("note", text))

    def fail(self, message: str) -> None:
        ray.get(self._actor.post.remote("fail", message))

    def publish(self, stage: str, figures: dict[str, float]) -> None:
        """As Ray metrics."""
        self._actor.publish.remote({"run": self._run_name, "stage": stage}, figures)

    def relay(self, progress: Progress) -> list[str]:
        """Shows what has been posted, and returns the failures among it."""
        failures: list[str] = []
        for kind, arguments in ray.get(self._actor.take.remote()):
            (failures.append if kind == "fail" else getattr(progress, kind))(*arguments)
        return failures

    def end_with_driver(self) -> None:
        """Left to Ray Train, a rank goes on writing checkpoints for a minute, under the feet of a rerun."""

        def watch() -> None:
            with suppress(ray.exceptions.RayError):
                ray.get(self._actor.wait_forever.remote())
            os._exit(1)

        threading.Thread(target=watch, daemon=True).start()

    def close(self) -> None:
        ray.kill(self._actor)
