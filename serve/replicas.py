"""Decides how much of a GPU each replica gets, and how many rows it decodes there."""

import math
from collections.abc import Sequence

from actors.memory import FEWEST_ROWS, GB, USABLE, Device, decoder_bytes, decoder_rows
from rlmt.common.errors import UserError
from rlmt.models.size import ModelSize

# A lone GPU keeps room for a successor if each replica still gets this many rows. More favour speed over updates.
_ROWS_BESIDE_A_SUCCESSOR = 256


def gpu_share(models: Sequence[tuple[ModelSize, str]], gpus: int, gpu: Device) -> float:
    """Gives the part of a GPU that a replica reserves, for the models' sizes and engines.

    Ray packs fractions onto one GPU while others idle, so a replica gets a whole one wherever there are enough.
    """
    share = 1 / math.ceil(len(models) / gpus)
    if gpus == 1:
        halved = (decoder_rows(*model, gpu.has_bf16, _usable(gpu, share / 2)) for model in models)
        share /= 2 if min(halved) >= _ROWS_BESIDE_A_SUCCESSOR else 1
    # Ray counts in ten-thousandths.
    return math.floor(share * 1e4) / 1e4


def replica_rows(name: str, size: ModelSize, engine: str, gpu: Device, share: float) -> int:
    """Counts the rows that fit `share` GPUs, and refuses a model that leaves too little room."""
    split, memory = max(1, int(share)) if engine == "vllm" else 1, _usable(gpu, share)
    if (rows := decoder_rows(size, engine, gpu.has_bf16, memory, split)) < FEWEST_ROWS:
        raise UserError(
            f"{name} needs {decoder_bytes(size, engine, gpu.has_bf16, FEWEST_ROWS, split) / GB:.0f} GB of a GPU, and a"
            f" replica has {memory / GB:.0f} GB. Serve fewer models, use more or larger GPUs, or with vLLM split the"
            " model (`num_gpus: 2` or more under `deployments` in a Serve config)"
        )
    return rows


def _usable(gpu: Device, share: float) -> float:
    return USABLE * (gpu.memory or 0) * min(1, share)
