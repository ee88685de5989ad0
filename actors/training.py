"""Runs a stage's loop on Ray Train's workers, and restarts them from the last checkpoint if one dies."""

from concurrent.futures import wait

import ray

from actors.placement import Allocation
from actors.progress import RemoteProgress
from actors.rank import RankCrash, run_rank
from actors.reaper import reaped_folder
from actors.survey import OWN_GPUS_ONLY
from actors.zero import EngineOptions
from rlmt.common.errors import UserError
from rlmt.common.remote import fetch
from rlmt.common.threads import in_background
from rlmt.training.protocols import Workers
from rlmt.training.stage import Stage


def train_stage(
    stage: Stage, workers: Workers, ranks: Allocation, options: EngineOptions, restarts: int, progress: RemoteProgress
) -> None:
    """Ray Train would restart after every failure, so the restarts are made here, where the cause is known."""
    stored, folder = ray.put((stage, workers)), stage.folder
    for attempt in range(1, restarts + 2):
        failures = _fit(f"{folder.path.parent.name}-{folder.name}", stored, ranks, options, progress)
        if not failures:
            fetch(folder.path, skip=("checkpoints",))
            return
        if fatal := [error for error in failures.values() if isinstance(error, UserError)]:
            raise UserError(f"{folder.name}: {fatal[0]}")
        # A rank that dies makes the others' collectives fail, so its death is the cause.
        rank, error = min(failures.items(), key=lambda failure: isinstance(failure[1], RankCrash))
        cause = f"rank {rank} had {error}" if isinstance(error, RankCrash) else f"rank {rank} died"
        if attempt <= restarts:
            progress.note(f"{folder.name}: restart {attempt} of {restarts}: {cause.splitlines()[-1]}")
    hint = "" if isinstance(error, RankCrash) else ". If memory ran out, lower resources.micro_batch_tokens"
    raise UserError(f"{folder.name}: gave up after {restarts} restart(s): {cause}{hint}")


def _fit(
    name: str, stored: ray.ObjectRef, ranks: Allocation, options: EngineOptions, progress: RemoteProgress
) -> dict[int, Exception]:
    """Runs the ranks until all have ended or one has failed, and returns the failures by rank."""
    from ray.train import LoggingConfig, RunConfig, ScalingConfig, WorkerGroupError

    from actors.ray_internals.train import OnNodeAddress, TrainerWithoutDatasets

    with reaped_folder() as scratch:
        trainer = TrainerWithoutDatasets(
            lambda: run_rank(stored, ranks.threads, options),
            torch_config=OnNodeAddress(),
            scaling_config=ScalingConfig(
                num_workers=ranks.count,
                use_gpu=bool(ranks.gpus),
                resources_per_worker={"CPU": ranks.cpus, **({"GPU": ranks.gpus} if ranks.gpus else {})},
                placement_strategy="PACK" if ranks.gpus else "SPREAD",
                label_selector=dict(ranks.selector) or None,
            ),
            run_config=RunConfig(
                name=name,
                storage_path=scratch,
                logging_config=LoggingConfig(log_level="CRITICAL"),
                worker_runtime_env={"env_vars": dict(OWN_GPUS_ONLY)},
            ),
        )
        # Off the main thread, Ray Train leaves Ctrl-C to us; its own handler exits with status 0.
        fitting = in_background(trainer.fit)
        while wait([fitting], timeout=0.25).not_done:
            progress.relay()
    progress.relay()
    if isinstance(error := fitting.exception(), WorkerGroupError) and error.worker_failures:
        return error.worker_failures
    fitting.result()
    return {}
