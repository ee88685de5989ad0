"""Sets DeepSpeed up. Parameters stay in fp32, and each module autocasts its own matrix products."""

import warnings
from collections import defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from rlmt.config.training import Training

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class EngineOptions:
    """The `resources` that the engine is set up with, once all are decided."""

    precision: str = "auto"
    zero: int = 0
    offload: bool = False
    gradient_checkpointing: bool = False
    micro_batch_tokens: int = 2048


def start_engine(module: "nn.Module", settings: Training, options: EngineOptions) -> tuple[Any, Any]:
    """Returns the engine, and the plain AdamW inside it."""
    import torch

    from actors.deepspeed_internals import initialize

    # DeepSpeed calls torch by old names, which no user can mend.
    warnings.filterwarnings("ignore", ".*(all_gather_into|reduce_scatter)_tensor", FutureWarning)
    by_factor = defaultdict(list)
    factors = getattr(module, "rate_factors", {})
    for name, parameter in module.named_parameters():
        if parameter.requires_grad:
            by_factor[next((factors[start] for start in factors if name.startswith(start)), 1.0)].append(parameter)
    optimizer = torch.optim.AdamW(
        [{"params": parameters, "rate_factor": factor} for factor, parameters in by_factor.items()],
        betas=(0.9, settings.adam_beta2),
        weight_decay=settings.weight_decay,
        fused=True,
    )
    # Larger buckets mean fewer collectives, and the default ones take 2 GB each in fp32.
    zero: dict[str, Any] = {"stage": options.zero, "reduce_bucket_size": 1 << 25, "allgather_bucket_size": 1 << 25}
    if options.offload:
        zero["offload_optimizer"] = {"device": "cpu"}
    config = {
        "train_micro_batch_size_per_gpu": 1,
        # The trainer marks each step's last micro-batch itself. Some paths only accumulate if this is above 1.
        "gradient_accumulation_steps": 2,
        "gradient_clipping": settings.max_grad_norm,
        "zero_optimization": zero,
        "zero_force_ds_cpu_optimizer": False,
    }
    return initialize(module, optimizer, config), optimizer
