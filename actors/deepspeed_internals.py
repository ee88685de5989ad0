"""Every use of DeepSpeed's private APIs. pyproject.toml ties DeepSpeed to one minor version for them."""

from collections.abc import Callable
from typing import Any

import deepspeed
import torch
from torch import Tensor, distributed, nn

MOMENTS = ("exp_avg", "exp_avg_sq")
"""The keys of AdamW's state."""
# It would compile for 40 s at each start, and gloo does its job.
deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False


def sharder(config: dict[str, Any]) -> Callable[[nn.Parameter], None]:
    """Returns what splits one parameter for ZeRO-3, where `initialize` would first put the whole model on a device."""
    zero = deepspeed.zero.Init(module=nn.Module(), config_dict_or_path=config, dtype=torch.float32)
    return lambda parameter: zero._convert_to_zero_parameters([parameter])


def initialize(module: nn.Module, optimizer: Any, config: dict[str, Any]) -> Any:
    """Calls `deepspeed.initialize`, without a cost that it has no setting for."""
    engine, *_ = deepspeed.initialize(model=module, optimizer=optimizer, config=config)
    # A lone rank would copy all its gradients into one buffer, only to average them with nothing.
    engine.enable_backward_allreduce = bool(engine.zero_optimization_stage()) or distributed.get_world_size() > 1
    return engine


def is_sharded(parameter: nn.Parameter) -> bool:
    """Says whether each rank holds only a part of the parameter, as under ZeRO-3."""
    return hasattr(parameter, "ds_id")


def has_sharded_state(parameter: nn.Parameter) -> bool:
    """Says whether each rank holds only a part of its optimizer state, as under any ZeRO stage."""
    return is_sharded(parameter) or hasattr(parameter, "_hp_mapping")


def own_shard(parameter: Any, whole: Tensor) -> Tensor:
    """Cuts this rank's part out of a tensor that has a ZeRO-3 parameter's shape, and pads it as DeepSpeed does."""
    size = parameter.ds_tensor.numel()
    shard = whole.flatten()[distributed.get_rank() * size :][:size]
    return nn.functional.pad(shard, (0, size - len(shard)))


def create_moments(engine: Any, optimizer: Any, updates: int) -> None:
    """Makes all of AdamW's state, as zeros. AdamW makes it group by group, and ZeRO then links only the first's."""
    zero = engine.zero_optimization_stage()
    in_groups = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    for tensor in engine.optimizer.fp32_partitioned_groups_flat if zero == 3 else in_groups:
        step = torch.tensor(float(updates), device=tensor.device)
        optimizer.state[tensor] = {"step": step, **{key: torch.zeros_like(tensor) for key in MOMENTS}}
    if zero in (1, 2):
        engine.optimizer._lazy_init_hp_params_optimizer_state()
