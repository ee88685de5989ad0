"""A trainer's state as whole tensors by name, in safetensors files.

DeepSpeed's own checkpoints are pickles, tied to its version, the ZeRO stage and the number of ranks.
"""

import errno
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from deepspeed import zero as deepspeed_zero
from deepspeed.utils import (
    safe_get_full_fp32_param,
    safe_get_full_optimizer_state,
    safe_set_full_optimizer_state,
    safe_set_local_optimizer_state,
)
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, distributed, nn

_MOMENTS = ("exp_avg", "exp_avg_sq")
_FILE_BYTES = 1 << 31


def whole_parameters(named: Iterable[tuple[str, nn.Parameter]], keep: bool) -> Iterator[tuple[str, Tensor]]:
    """All ranks must run through this: under ZeRO-3 each holds a part of every parameter."""
    for name, parameter in named:
        is_split = hasattr(parameter, "ds_id")
        with deepspeed_zero.GatheredParameters(parameter, enabled=is_split):
            whole = parameter.detach().to("cpu", copy=is_split) if keep else None
        if whole is not None:
            yield name, whole


def save_snapshot(
    module: nn.Module, optimizer: Any, updates: int, folder: Path, from_leader: Callable[[Callable[[], None]], None]
) -> None:
    """Frozen parameters are left out: they come from the start model."""
    trained = [(name, parameter) for name, parameter in module.named_parameters() if parameter.requires_grad]
    tensors = {"updates": torch.tensor(updates)}
    for place, (name, parameter) in enumerate(trained, start=1):
        if _is_partitioned(parameter):
            state = [
                safe_get_full_fp32_param(parameter),
                *(safe_get_full_optimizer_state(parameter, key) for key in _MOMENTS),
            ]
        else:
            state = [parameter, *(optimizer.state[parameter].get(key, torch.zeros_like(parameter)) for key in _MOMENTS)]
        tensors |= {
            f"{kind}/{name}": value.detach().cpu() for kind, value in zip(("value", *_MOMENTS), state, strict=True)
        }
        if place == len(trained) or sum(tensor.nbytes for tensor in tensors.values()) > _FILE_BYTES:
            from_leader(partial(_write, tensors, folder / f"trainer-{place:05}.safetensors"))
            tensors = {}


def load_parameters(module: nn.Module, folder: Path) -> None:
    """Before the engine partitions them."""
    stored = _open(folder)
    for name, parameter in module.named_parameters():
        if parameter.requires_grad:
            parameter.detach().copy_(stored(f"value/{name}"))


def load_moments(engine: Any, optimizer: Any, folder: Path | None) -> int:
    """Returns the number of updates made. Without a checkpoint, the moments are zero."""
    stored = _open(folder) if folder else None
    updates = int(stored("updates")) if stored else 0
    zero = engine.zero_optimization_stage()
    if not (zero or stored):
        return 0
    # Left to itself, Adam makes its state group by group, and ZeRO links only the first group's to the parameters.
    in_groups = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    for tensor in engine.optimizer.fp32_partitioned_groups_flat if zero == 3 else in_groups:
        step = torch.tensor(float(updates), device=tensor.device)
        optimizer.state[tensor] = {"step": step, **{key: torch.zeros_like(tensor) for key in _MOMENTS}}
    if zero in (1, 2):
        engine.optimizer._lazy_init_hp_params_optimizer_state()
    if stored is None:
        return 0
    for name, parameter in engine.module.named_parameters():
        for key in _MOMENTS if parameter.requires_grad else ():
            whole = stored(f"{key}/{name}")
            if zero == 3:
                # DeepSpeed's own setter fails where the ranks do not divide the parameter evenly.
                size = parameter.ds_tensor.numel()
                share = whole.flatten()[distributed.get_rank() * size :][:size]
                safe_set_local_optimizer_state(parameter, nn.functional.pad(share, (0, size - len(share))), key)
            elif zero:
                safe_set_full_optimizer_state(parameter, whole, key)
            else:
                optimizer.state[parameter][key].copy_(whole)
    return updates


def _is_partitioned(parameter: nn.Parameter) -> bool:
    return hasattr(parameter, "ds_id") or hasattr(parameter, "_hp_mapping")


def _write(tensors: dict[str, Tensor], path: Path) -> None:
    try:
        save_file(tensors, path)
    except SafetensorError as error:
        raise OSError(errno.EIO, str(error), str(path)) from None


def _open(folder: Path) -> Callable[[str], Tensor]:
    files = [safe_open(path, "pt") for path in folder.glob("trainer-*.safetensors")]
    homes = {name: file for file in files for name in file.keys()}  # noqa: SIM118
    return lambda name: homes[name].get_tensor(name)
