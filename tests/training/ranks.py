"""One of two ranks: `python -m tests.training.ranks RANK MODEL FOLDER`."""

import shutil
import sys
from contextlib import suppress
from pathlib import Path

from torch import distributed

from tests.toy import join_ranks, run_stage, toy_stage

# Odd sizes give uneven shares, and one source leaves a rank with none. Clipping is on, and depends on the norm.
COMMON = {"steps": 4, "relative_rate": 1.5e-3, "max_grad_norm": 0.5, "validate_every": 2}
CASES = {
    "sft": ("sft", {"batch_tokens": 150, "dropout": 0}),
    "simcl": ("simcl", {"batch_sources": 5, "search": {"method": "sample", "candidates": 4}, "regenerate_every": 3}),
    "ppo": (
        "ppo",
        {"batch_sources": 3, "minibatches": 2, "kl_target": 0.1, "baseline": "critic", "value_learning_rate": 3e-3}
        | {"samples": 4, "pretrain_weight": 0.1},
    ),
    "lora": ("ppo", {"batch_sources": 3, "lora": {"rank": 4}, "freeze_layers": 1, "baseline": "rloo"}),
}
TWO_RANKS = [("sft", 0), ("sft", 1), ("simcl", 2), ("simcl", 3), ("ppo", 2), ("ppo", 3), ("lora", 3)]


class Interrupted(Exception):
    pass


def run_case(case, model, folder, options=None, stop_after=None, **changes):
    name, settings = CASES[case]
    stage = toy_stage(name, model, folder, **COMMON | settings | changes)
    step = stage.step

    def step_or_stop(trainer, index):
        if index == stop_after:
            raise Interrupted
        return step(trainer, index)

    stage.step = step_or_stop
    with suppress(Interrupted):
        run_stage(stage, folder, **options or {})
    return folder


if __name__ == "__main__":
    rank, model, root = int(sys.argv[1]), Path(sys.argv[2]), Path(sys.argv[3])
    join_ranks(rank, 2, root / "meeting")
    for case, zero in TWO_RANKS:
        options = {"zero": zero, "micro_batch_tokens": 120, "gradient_checkpointing": zero == 3}
        folder = run_case(case, model, root / f"{case}-{zero}", options, stop_after=2)
        if rank == 0:
            shutil.copytree(folder, root / f"{case}-{zero}-half")
        distributed.barrier()
        run_case(case, model, folder, options)
