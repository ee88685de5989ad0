"""The loop that every rank of every stage runs: resume, step, validate, checkpoint."""

import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rlmt.common.progress import Progress
from rlmt.config.training import Training
from rlmt.training.folder import StageFolder
from rlmt.training.metrics import MetricsLogger
from rlmt.training.protocols import Metrics, Stage, Trainer

_SHOWN = ("loss", "reward", "kl")


def stage_steps(settings: Training, steps_per_epoch: int) -> int:
    return settings.steps or math.ceil(settings.epochs * steps_per_epoch)


def learning_rate(settings: Training, index: int, steps: int) -> float:
    warmup = min(steps // 10, 4000) if settings.warmup_steps is None else settings.warmup_steps
    if index < warmup:
        return settings.peak_rate * (index + 1) / warmup
    factors = {
        "constant": 1.0,
        "linear": (steps - index) / (steps - warmup),
        "inverse_sqrt": math.sqrt(max(warmup, 1) / (index + 1)),
    }
    return settings.peak_rate * factors[settings.schedule]


class Loop:
    def __init__(
        self,
        stage: Stage,
        trainer: Trainer,
        folder: StageFolder,
        progress: Progress,
        publish: Callable[[Metrics], None] = lambda figures: None,
        transport_clock: Callable[[], float] = float,
    ) -> None:
        """`trainer` has loaded the folder's checkpoint, if there is one. `publish` gets each step's figures.

        `transport_clock` runs only while calls and weights travel to other processes.
        """
        self._stage, self._trainer, self._folder = stage, trainer, folder
        self._progress, self._publish, self._transport_clock = progress, publish, transport_clock
        self._journal: MetricsLogger | None = None

    def run(self) -> None:
        stage, trainer = self._stage, self._trainer
        resumed = trainer.from_leader(self._open)
        try:
            if resumed:
                stage.state = resumed["stage"]
            else:
                self._validate(0)
            every = stage.settings.validate_every or min(math.ceil(stage.steps / 4), 2000)
            self._saved_at = time.monotonic()
            for index in range(resumed["step"] if resumed else 0, stage.steps):
                self._step(index)
                if validates := (index + 1) % every == 0 or index + 1 == stage.steps:
                    self._validate(index + 1)
                if validates or trainer.from_leader(self._checkpoint_is_due):
                    self._checkpoint(index + 1)
            trainer.from_leader(lambda: self._folder.finish({"steps": stage.steps, **(self._folder.selection or {})}))
        finally:
            if self._journal:
                self._journal.close()

    def _open(self) -> dict[str, Any] | None:
        state = self._folder.checkpoint_state()
        self._journal = MetricsLogger(self._folder.path, state["step"] if state else None)
        if state:
            self._progress.note(f"{self._stage.name}: resuming after step {state['step']}")
        return state

    def _step(self, index: int) -> None:
        stage, started, transported = self._stage, time.perf_counter(), self._transport_clock()
        rate = learning_rate(stage.settings, index, stage.steps)
        self._trainer.set_learning_rate(rate)
        figures = stage.step(self._trainer, index)
        figures |= {"learning_rate": rate, "seconds": time.perf_counter() - started}
        figures["transport_seconds"] = self._transport_clock() - transported
        if "tokens" in figures:
            figures["tokens_per_second"] = figures["tokens"] / figures["seconds"]
        detail = "  ".join(f"{name} {figures[name]:.3f}" for name in _SHOWN if name in figures)
        self._trainer.from_leader(lambda: self._record(index + 1, figures))
        if self._trainer.is_leader:
            self._progress.update(stage.name, index + 1, stage.steps, detail)

    def _record(self, step: int, figures: Metrics) -> None:
        assert self._journal
        self._journal.write(step, figures)
        self._publish(figures)

    def _validate(self, step: int) -> None:
        """The start competes too, so the stage never hands on a model that is worse on dev."""
        stage, trainer = self._stage, self._trainer
        scores = stage.validate(trainer)
        trainer.from_leader(lambda: self._record(step, {f"dev_{name}": value for name, value in scores.items()}))
        best = trainer.from_leader(lambda: self._folder.selection)
        is_best = best is None or scores[stage.metric] > best["dev"][stage.metric]
        if trainer.is_leader:
            shown = ", ".join(f"{name} {value:.2f}" for name, value in scores.items())
            self._progress.note(f"{stage.name}: dev at step {step}: {shown}{' (best)' if is_best and step else ''}")
        if is_best:
            selection = {
                "step": step,
                "metric": stage.metric,
                "dev": scores,
                "start": best["start"] if best else scores,
            }
            unfinished: Path = trainer.from_leader(self._folder.unfinished)
            stage.export(trainer, unfinished)
            trainer.from_leader(lambda: self._folder.keep_model(unfinished, selection))

    def _checkpoint_is_due(self) -> bool:
        return time.monotonic() - self._saved_at >= 60 * self._stage.settings.checkpoint_minutes

    def _checkpoint(self, step: int) -> None:
        unfinished = self._trainer.from_leader(self._folder.unfinished)
        self._trainer.save(unfinished)
        self._trainer.from_leader(lambda: self._folder.keep_checkpoint(unfinished, step, self._stage.state))
        self._saved_at = time.monotonic()
