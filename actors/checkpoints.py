"""A trainer's state as whole tensors by name, in safetensors files.

DeepSpeed's own checkpoints are pickles, tied to its version, the ZeRO stage and the number of ranks.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from deepspeed.utils import (
    safe_get_full_fp32_param,
    safe_get_full_optimizer_state,
    safe_set_full_optimizer_state,
    safe_set_local_optimizer_state,
)
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor, distributed, nn

from actors.deepspeed_internals import MOMENTS, create_moments, has_sharded_state, own_shard
from rlmt.models.loading import FILE_BYTES


def save_checkpoint(module: nn.Module, optimizer: Any, updates: int, folder: Path) -> None:
    """Writes the trained parameters and their moments. All ranks must call it, and the leader writes."""
    trained = [(name, parameter) for name, parameter in module.named_parameters() if parameter.requires_grad]
    tensors, leads = {"updates": torch.tensor(updates)}, distributed.get_rank() == 0
    for place, (name, parameter) in enumerate(trained, start=1):
        if has_sharded_state(parameter):
            moments = [safe_get_full_optimizer_state(parameter, key) for key in MOMENTS]
            state = [safe_get_full_fp32_param(parameter), *moments]
        else:
            state = [parameter, *(optimizer.state[parameter].get(key, torch.zeros_like(parameter)) for key in MOMENTS)]
        for kind, value in zip(("value", *MOMENTS), state, strict=True):
            if leads:
                tensors[f"{kind}/{name}"] = value.detach().cpu()
        if leads and (place == len(trained) or sum(tensor.nbytes for tensor in tensors.values()) > FILE_BYTES):
            save_file(tensors, folder / f"trainer-{place:05}.safetensors")
            tensors = {}


def load_parameters(module: nn.Module, folder: Path) -> None:
    """Maps the trained parameters, before the engine places them. Frozen ones come from the base model."""
    stored = _open(folder)
    for name, parameter in module.named_parameters():
        if parameter.requires_grad:
            parameter.data = stored(f"value/{name}").view(parameter.shape)


def load_moments(engine: Any, optimizer: Any, folder: Path | None) -> int:
    """Restores AdamW's state, and returns the number of updates made. Without a checkpoint, the moments are zero."""
    stored, zero = _open(folder) if folder else None, engine.zero_optimization_stage()
    updates = int(stored("updates")) if stored else 0
    if zero or stored:
        create_moments(engine, optimizer, updates)
    if stored is None:
        return 0
    for name, parameter in engine.module.named_parameters():
        for key in MOMENTS if parameter.requires_grad else ():
            whole = stored(f"{key}/{name}")
            if zero == 3:
                # DeepSpeed's setter for whole tensors fails where the ranks do not divide the parameter evenly.
                safe_set_local_optimizer_state(parameter, own_shard(parameter, whole), key)
            elif zero:
                safe_set_full_optimizer_state(parameter, whole, key)
            else:
                optimizer.state[parameter][key].copy_(whole)
    return updates


def _open(folder: Path) -> Callable[[str], Tensor]:
    files = [safe_open(path, "pt") for path in folder.glob("trainer-*.safetensors")]
    homes = {name: file for file in files for name in file.keys()}  # noqa: SIM118
    return lambda name: homes[name].get_tensor(name)
