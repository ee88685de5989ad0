"""What each of Ray Train's workers runs. Its controller unpickles this too, so heavy imports wait until the call."""

import errno
import os
from functools import partial

import ray

from actors.progress import RemoteProgress
from actors.worker import set_threads
from actors.zero import EngineOptions
from rlmt.common.errors import UserError
from rlmt.common.remote import fetch
from rlmt.training.folder import StageFolder


def run_rank(
    stored_stage: ray.ObjectRef,
    folder: StageFolder,
    seed: int,
    threads: int,
    options: EngineOptions,
    board: RemoteProgress,
) -> None:
    board.end_with_driver()
    set_threads(threads)
    os.environ.setdefault("DS_ACCELERATOR", "cuda" if ray.get_gpu_ids() else "cpu")
    from actors.pools import transport_clock
    from actors.trainer import DeepSpeedTrainer
    from rlmt.training.loop import Loop

    stage = ray.get(stored_stage)
    # No restart would mend these.
    try:
        fetch(folder.path)
        trainer = DeepSpeedTrainer(stage, options, seed, folder.checkpoint)
        Loop(stage, trainer, folder, board, partial(board.publish, stage.name), transport_clock).run()
    except UserError as error:
        board.fail(str(error))
    except OSError as error:
        if error.filename is None and error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        board.fail(f"{error.filename or folder.path}: {error.strerror}. Once that is mended, the same command resumes.")
