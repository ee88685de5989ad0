"""Runs a stage's loop on Ray Train's workers, which it restarts from the last checkpoint if one dies."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait

import ray

from actors.placement import Allocation
from actors.progress import RemoteProgress
from actors.rank import run_rank
from actors.reaper import reaped_folder
from actors.zero import EngineOptions
from rlmt.common.errors import UserError
from rlmt.common.progress import Progress
from rlmt.common.remote import fetch
from rlmt.training.folder import StageFolder
from rlmt.training.protocols import Stage


def train_stage(
    stage: Stage,
    folder: StageFolder,
    seed: int,
    seats: Allocation,
    options: EngineOptions,
    restarts: int,
    board: RemoteProgress,
    progress: Progress,
) -> None:
    from ray.train import FailureConfig, LoggingConfig, RunConfig, ScalingConfig

    from actors.ray_internals.train import OnNodeAddress, TrainerWithoutDatasets

    stored_stage = ray.put(stage)
    resources = {"CPU": seats.cpus, **({"GPU": seats.gpus} if seats.gpus else {})}
    with reaped_folder() as scratch:
        trainer = TrainerWithoutDatasets(
            lambda: run_rank(stored_stage, folder, seed, seats.threads, options, board),
            torch_config=OnNodeAddress("nccl" if seats.gpus else "gloo"),
            scaling_config=ScalingConfig(
                num_workers=seats.count,
                use_gpu=bool(seats.gpus),
                resources_per_worker=resources,
                placement_strategy="PACK" if seats.gpus else "SPREAD",
            ),
            run_config=RunConfig(
                name=f"{folder.path.parent.name}-{stage.name}",
                storage_path=scratch,
                failure_config=FailureConfig(max_failures=restarts),
                logging_config=LoggingConfig(log_level="CRITICAL"),
            ),
        )
        # Off the main thread, Ray Train leaves Ctrl-C to us; its own handler exits with status 0.
        fitting, failures = _in_background(trainer.fit), []
        while not fitting.done():
            wait([fitting], timeout=0.25)
            failures += board.relay(progress)
    if failures := failures + board.relay(progress):
        raise UserError(failures[0])
    fitting.result()
    fetch(folder.path, skip=("checkpoints",))


def _in_background(work: Callable[[], object]) -> Future[object]:
    """An executor's thread would keep the process from exiting."""
    future: Future[object] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
