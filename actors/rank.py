"""What each of Ray Train's workers runs. Its controller unpickles this too, so heavy imports wait until the call."""

import os
from functools import partial

import ray

from actors.worker import set_threads
from actors.zero import EngineOptions
from rlmt.common.errors import UserError, describe_error
from rlmt.common.remote import fetch


class RankCrash(Exception):
    """A failure that a restart may mend: of a collective, a device or Ray."""


def run_rank(stored: ray.ObjectRef, threads: int, options: EngineOptions) -> None:
    """`stored` holds the stage and its workers. The leader runs the loop, and the other ranks follow its trainer."""
    set_threads(threads)
    try:
        from rlmt.common.hardware import default_device

        # DeepSpeed would look for a GPU by itself, and takes the local rank for its number.
        device = default_device()
        os.environ.setdefault("DS_ACCELERATOR", device.type)
        if device.type == "cuda":
            os.environ["LOCAL_RANK"] = str(device.index)

        from actors.pools import transport_clock
        from actors.trainer import DeepSpeedTrainer
        from rlmt.training.loop import Loop

        stage, workers = ray.get(stored)
        workers.progress.end_with_driver()
        fetch(stage.folder.path)
        trainer, publish = DeepSpeedTrainer(stage, options), partial(workers.progress.publish, stage.folder.name)
        trainer.lead(Loop(stage, trainer, workers, publish, transport_clock).run)
    except (RuntimeError, ray.exceptions.RayError) as error:
        raise RankCrash(describe_error(error)) from None
    except Exception as error:
        raise UserError(describe_error(error)) from None
