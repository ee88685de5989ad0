"""The training loop, which the leader runs for every stage: prepare, update, validate, checkpoint."""

import math
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from statistics import fmean

from rlmt.config.training import Training
from rlmt.training.metrics import MetricsLogger
from rlmt.training.protocols import Metrics, Trainer, Workers
from rlmt.training.stage import Stage

_SHOWN = ("loss", "reward", "kl")


def learning_rate(settings: Training, step: int, steps: int) -> float:
    """Gives the rate of a step, counted from 0: a linear warm-up, and then the schedule."""
    warmup = min(steps // 10, 4000) if settings.warmup_steps is None else settings.warmup_steps
    if step < warmup:
        return settings.peak_rate * (step + 1) / warmup
    factors = {
        "constant": 1.0,
        "linear": (steps - step) / (steps - warmup),
        "inverse_sqrt": math.sqrt(max(warmup, 1) / (step + 1)),
    }
    return settings.peak_rate * factors[settings.schedule]


@dataclass(frozen=True)
class Loop:
    stage: Stage
    trainer: Trainer
    """It has loaded the stage's checkpoint, if there is one."""
    workers: Workers
    publish: Callable[[Metrics], None] | None = None
    """Gets all that is logged."""
    transport_clock: Callable[[], float] = float
    """Runs only while calls and weights travel to other processes."""

    def run(self) -> None:
        stage, folder, progress = self.stage, self.stage.folder, self.workers.progress
        every = stage.settings.validate_every or min(math.ceil(stage.steps / 4), 2000)
        early = () if stage.settings.validate_every else stage.early_validations
        selector, checkpoint = stage.start(self.trainer, self.workers), folder.checkpoint_state()
        resumed = checkpoint["step"] if checkpoint else 0
        with closing(MetricsLogger(folder.path, resumed, self.publish)) as logger:
            if checkpoint:
                progress.note(f"{folder.name}: resuming after step {resumed}")
                stage.state = checkpoint["stage"]
                selector.resume()
            else:
                logger.write(0, selector.validate(0), prefix="dev_")
            saved_at, done = time.monotonic(), resumed
            for done in range(resumed + 1, stage.steps + 1):
                metrics = self._step(done - 1)
                logger.write(done, metrics)
                shown = "  ".join(f"{name} {metrics[name]:.3f}" for name in _SHOWN if name in metrics)
                progress.update(folder.name, done, stage.steps, shown)
                if validates := done % every == 0 or done in (*early, stage.steps):
                    logger.write(done, selector.validate(done), prefix="dev_")
                if validates or time.monotonic() - saved_at >= 60 * stage.settings.checkpoint_minutes:
                    folder.keep_checkpoint(done, stage.state, self.trainer.save)
                    saved_at = time.monotonic()
                if validates and done < stage.steps and selector.is_satisfied():
                    progress.note(f"{folder.name}: ends after step {done}, as dev leaves nothing to gain")
                    break
        selector.finish()
        folder.finish({"steps": done, **selector.result()})

    def _step(self, step: int) -> Metrics:
        stage, started, transported = self.stage, time.perf_counter(), self.transport_clock()
        prepared, rate = stage.prepare(step), learning_rate(stage.settings, step, stage.steps)
        ready = time.perf_counter()
        updates = [self.trainer.update(update, rate) for update in prepared.updates]
        metrics = stage.review(prepared.metrics | {name: fmean(each[name] for each in updates) for name in updates[0]})
        now = time.perf_counter()
        metrics |= {"learning_rate": rate, "seconds": now - started, "update_seconds": now - ready}
        metrics["transport_seconds"] = self.transport_clock() - transported
        if "tokens" in metrics:
            metrics["tokens_per_second"] = metrics["tokens"] / metrics["seconds"]
        return metrics
