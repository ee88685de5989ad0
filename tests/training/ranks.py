"""One of two ranks: `python -m tests.training.ranks RANK MODEL FOLDER`."""

import shutil
import sys
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

from torch import distributed

from actors import zero as zero_module
from actors.trainer import DeepSpeedTrainer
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
# Their output heads are their embeddings.
TIED = [("t5", "sft"), ("llama", "sft"), ("llama", "lora")]
TWO_STEPS = {"steps": 2}


class Interrupted(Exception):
    pass


def run_case(case, model, folder, options=None, **changes):
    name, settings = CASES[case]
    run_stage(toy_stage(name, model, folder, **COMMON | settings | changes), **options or {})
    return folder


def run_half(case, model, folder, options=None, **changes):
    """Stops after two steps, as a crash would."""
    name, settings = CASES[case]
    stage = toy_stage(name, model, folder, **COMMON | settings | changes)
    prepare, lead = stage.prepare, DeepSpeedTrainer.lead

    def prepare_or_stop(step):
        if step == 2:
            raise Interrupted
        return prepare(step)

    # The other ranks are let go, which in a run is Ray Train's doing.
    stage.prepare = prepare_or_stop
    with patch.object(DeepSpeedTrainer, "lead", lambda trainer, work: lead(trainer, until_interrupted(work))):
        run_stage(stage, **options or {})
    return folder


def until_interrupted(work):
    def run():
        with suppress(Interrupted):
            work()

    return run


if __name__ == "__main__":
    rank, model, root = int(sys.argv[1]), Path(sys.argv[2]), Path(sys.argv[3])
    join_ranks(rank, 2, root / "meeting")
    for case, zero in TWO_RANKS:
        options = {"zero": zero, "micro_batch_tokens": 120, "gradient_checkpointing": zero == 3}
        folder = run_half(case, model, root / f"{case}-{zero}", options)
        if rank == 0:
            shutil.copytree(folder, root / f"{case}-{zero}-half")
        distributed.barrier()
        run_case(case, model, folder, options)
    # ZeRO-3 never releases tensors as small as these, unless it is told to.
    config = zero_module._config

    def releasing(*arguments):
        settings = config(*arguments)
        settings["zero_optimization"] |= {"stage3_param_persistence_threshold": 0, "stage3_max_reuse_distance": 0}
        return settings

    with patch.object(zero_module, "_config", releasing):
        for kind, case in TIED:
            run_case(case, root / kind, root / f"{kind}-{case}", {"zero": 3}, **TWO_STEPS)
