"""Sets DeepSpeed up. Trained parameters stay in fp32, and each module autocasts its own matrix products."""

import warnings
from collections import defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from rlmt.config.training import Training

if TYPE_CHECKING:
    from torch import nn

BUCKET = 1 << 25
"""The values that ZeRO moves or steps at once. More mean fewer calls, and the default buckets take 2 GB each."""


@dataclass(frozen=True)
class EngineOptions:
    """The `resources` that the engine is set up with, once all are decided."""

    precision: str = "auto"
    zero: int = 0
    offload: bool = False
    gradient_checkpointing: bool = False
    micro_batch_tokens: int = 2048
    frees_memory: bool = False
    """Whether a rank gives its working memory back after each call, for vLLM on the same GPU."""


def start_engine(module: "nn.Module", settings: Training, options: EngineOptions) -> tuple[Any, Any]:
    """Places the module on this rank's device, and returns the engine and the plain AdamW inside it."""
    import torch

    from actors.deepspeed_internals import initialize, sharder
    from rlmt.common.hardware import compute_dtype, default_device
    from rlmt.models.weights import place

    # DeepSpeed calls torch by old names, which no user can mend.
    warnings.filterwarnings("ignore", ".*(all_gather_into|reduce_scatter)_tensor", FutureWarning)
    config, device = _config(settings, options), default_device()
    place(module, device, compute_dtype(options.precision, device), sharder(config) if options.zero == 3 else None)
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
    return initialize(module, optimizer, config), optimizer


def _config(settings: Training, options: EngineOptions) -> dict[str, Any]:
    buckets = "reduce_bucket_size", "allgather_bucket_size", "stage3_prefetch_bucket_size", "sub_group_size"
    zero: dict[str, Any] = {"stage": options.zero, **dict.fromkeys(buckets, BUCKET)}
    # By default ZeRO-3 keeps up to a billion parameters whole between their uses, which is all of most translators.
    zero |= {"stage3_max_live_parameters": BUCKET, "stage3_max_reuse_distance": BUCKET}
    if options.offload:
        zero["offload_optimizer"] = {"device": "cpu"}
    return {
        "train_micro_batch_size_per_gpu": 1,
        # The trainer marks each step's last micro-batch itself. Some paths only accumulate if this is above 1.
        "gradient_accumulation_steps": 2,
        "gradient_clipping": settings.max_grad_norm,
        "zero_optimization": zero,
        "zero_force_ds_cpu_optimizer": False,
    }
