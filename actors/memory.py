"""Rough memory needs, and the DeepSpeed settings that follow from them."""

from dataclasses import dataclass

from actors.zero import EngineOptions
from rlmt.common.errors import UserError
from rlmt.config.resources import Resources
from rlmt.models.size import ModelSize

GB = 1 << 30
# The CUDA context, ZeRO's buckets, the output head's slices and fragmentation. More is safer, and picks
# slower settings sooner.
_OVERHEAD = 1.5 * GB
# The sizes to try on a CPU (False) and on a GPU (True). A larger pass is faster, and holds more activations.
MICRO_BATCH_TOKENS = {False: (2048, 1024), True: (16384, 8192, 4096, 2048, 1024)}


@dataclass(frozen=True)
class Device:
    """What one rank computes on, with its memory in bytes if that is known."""

    memory: float | None
    is_gpu: bool = False
    has_bf16: bool = False


def trainer_bytes(size: ModelSize, options: EngineOptions, ranks: int, bf16: bool) -> float:
    """Estimates the peak memory on each rank's device."""
    weights = 4 * size.parameters / (ranks if options.zero == 3 else 1)
    gradients = 4 * size.trained / (ranks if options.zero >= 2 else 1)
    # Adam's two moments, and under ZeRO a second copy of the rank's share of the weights and of their gradients.
    optimizer = 0 if options.offload else (16 * size.trained / ranks if options.zero else 8 * size.trained)
    rounded_weights = 2 * size.parameters if bf16 and not options.gradient_checkpointing else 0
    per_layer = size.width * (50 if bf16 else 80)
    per_token = per_layer + size.layers * (4 * size.width if options.gradient_checkpointing else per_layer)
    # The gradients of the embeddings and of the output head exist whole before they are accumulated.
    activations = per_token * options.micro_batch_tokens + 8 * size.vocabulary * size.width
    return weights + gradients + optimizer + rounded_weights + activations + _OVERHEAD


def choose_zero(size: ModelSize, device: Device, ranks: int, settings: Resources) -> EngineOptions:
    """Returns the fastest settings that fit, among those that the user left open."""
    bf16 = settings.precision == "bf16" or (settings.precision == "auto" and device.has_bf16)
    if settings.offload and settings.zero == 0:
        raise UserError("resources.offload needs resources.zero of 1 or more")

    def either(chosen: object, *defaults: object) -> tuple:
        return defaults if chosen is None else (chosen,)

    options = [
        EngineOptions(settings.precision, zero, offload, recompute, tokens)
        for offload in either(settings.offload, *((False, True) if device.is_gpu and settings.zero != 0 else (False,)))
        for recompute in either(settings.gradient_checkpointing, False, True)
        for zero in either(settings.zero, *((2, 3) if ranks > 1 else (2,) if offload else (0,)))
        for tokens in either(settings.micro_batch_tokens, *MICRO_BATCH_TOKENS[device.is_gpu])
    ]
    if device.memory is None:
        return options[0]
    for option in options:
        if trainer_bytes(size, option, ranks, bf16) <= 0.95 * device.memory:
            return option
    # An estimate is no reason to refuse; the plan shows it beside what there is.
    return min(options, key=lambda option: trainer_bytes(size, option, ranks, bf16))
