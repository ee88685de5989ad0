"""Estimates each role's memory, and chooses the DeepSpeed settings that follow from it."""

from dataclasses import dataclass

from actors.zero import BUCKET, EngineOptions
from rlmt.common.errors import UserError
from rlmt.config.resources import Resources
from rlmt.models.size import ModelSize

GB = 1 << 30
USABLE = 0.9
"""The share of a device that plans fill. More picks faster settings, and leaves less for the estimates' errors."""
CONTEXT = 0.6 * GB
"""What a process takes before its first tensor: on a GPU for CUDA, and on a CPU for Python and its libraries."""
REWARD_BYTES = 4 * GB
"""A neural reward the size of COMET-22, in fp32."""
# The output head's slices on a CPU (False) and on a GPU (True), and the most logits that it keeps.
_HEAD_BYTES, _KEPT_LOGITS = {False: GB / 32, True: 0.75 * GB}, GB / 4
# The sizes to try on a CPU and on a GPU. A larger pass is faster, and holds more activations.
MICRO_BATCH_TOKENS = {False: (2048, 1024), True: (16384, 8192, 4096, 2048, 1024)}
# What the backward pass keeps for each of `ModelSize.activations`, in fp32 (False) and in bf16 (True).
_ACTIVATION_BYTES = {False: 6.5, True: 4.25}
# The places for one row's source and translation. rlmt's decoder rounds them up, and copies them to regroup a batch.
_ROW_TOKENS = {"rlmt": 256, "vllm": 128}
# Fewer rows would leave a GPU idle, and more would not make it any faster.
FEWEST_ROWS, MOST_ROWS = 32, {"rlmt": 2048, "vllm": 512}


@dataclass(frozen=True)
class Device:
    """What one process computes on, with the bytes that it may use if that is known."""

    memory: float | None
    is_gpu: bool = False
    has_bf16: bool = False

    def uses_bf16(self, precision: str) -> bool:
        return precision == "bf16" or (precision == "auto" and self.has_bf16)


def trainer_state_bytes(size: ModelSize, options: EngineOptions, ranks: int, bf16: bool) -> float:
    """Estimates what stays on each rank's device between updates."""
    rounded = bf16 * size.linear * (1 - size.trains_linear)
    weights = 4 * (size.parameters + size.has_adapters * size.trained) - 2 * rounded
    # For each trained value: its gradient and Adam's two moments. ZeRO-1 and 2 add a copy of the rank's share.
    optimizer = 0 if options.offload else (12 / ranks if options.zero else 8) * size.trained
    return CONTEXT + weights / (ranks if options.zero == 3 else 1) + optimizer


def trainer_bytes(size: ModelSize, options: EngineOptions, ranks: int, bf16: bool, is_gpu: bool = True) -> float:
    """Estimates the peak memory on each rank's device."""
    embeddings, zero = 4 * size.vocabulary * size.width, options.zero
    # ZeRO-3's are in its state. ZeRO-1 and 2 flatten a copy of the rank's share for the step.
    gradients = 4 * size.trained * (zero < 2) + (8 * size.trained / ranks if zero in (1, 2) else 0) * (
        not options.offload
    )
    # The gradients of the embeddings and of the output head exist whole before they are accumulated.
    gradients += 2 * embeddings * size.trains_embeddings
    buckets = 4 * BUCKET * bool(zero) + (embeddings + 8 * BUCKET) * (zero == 3)
    per_token = size.activations * _ACTIVATION_BYTES[bf16]
    rounded_weights = 2 * size.linear * size.trains_linear * (bf16 and zero < 3)
    if options.gradient_checkpointing:
        # Each layer's input, and one layer's activations with their gradients.
        per_token, rounded_weights = 4 * size.width * size.layers + 2 * per_token / size.layers, 0
    head = _HEAD_BYTES[is_gpu] + min(_KEPT_LOGITS, options.micro_batch_tokens * size.vocabulary * (2 if bf16 else 4))
    working = gradients + buckets + rounded_weights + per_token * options.micro_batch_tokens + head
    return trainer_state_bytes(size, options, ranks, bf16) + working


def offloaded_bytes(size: ModelSize, ranks: int) -> float:
    """Estimates the host memory of a rank that offloads: its share of the weights, gradients and moments."""
    return 16 * size.trained / ranks


def reference_bytes(size: ModelSize, bf16: bool) -> float:
    # A pass of 16,384 tokens holds one layer's activations.
    return CONTEXT + _frozen_bytes(size, bf16) + _HEAD_BYTES[True] + 16384 * 4 * size.activations / size.layers


def decoder_bytes(size: ModelSize, engine: str, bf16: bool, rows: int, gpus: int = 1) -> float:
    """Estimates the memory on each of `gpus` GPUs of an engine that decodes `rows` rows at once."""
    value, embeddings = 2 if bf16 else 4, size.vocabulary * size.width
    # rlmt's decoder has a copy of a tied output head. vLLM has its CUDA graphs.
    weights = value * size.parameters if engine == "vllm" else _frozen_bytes(size, bf16) + value * embeddings
    # A row's logits exist about three times in fp32.
    working = rows * 12 * size.vocabulary + (1.5 if engine == "vllm" else 0.5) * GB
    return CONTEXT + (weights + cache_bytes(size, engine, bf16, rows)) / gpus + working


def cache_bytes(size: ModelSize, engine: str, bf16: bool, rows: int) -> int:
    per_token = size.cached * (2 if bf16 else 4) * (1 if engine == "vllm" else size.queries_per_key)
    return rows * _ROW_TOKENS[engine] * per_token


def decoder_rows(size: ModelSize, engine: str, bf16: bool, memory: float, gpus: int = 1) -> int:
    """Counts the rows that an engine can decode at once in `memory` bytes of each GPU."""
    empty, one = (decoder_bytes(size, engine, bf16, rows, gpus) for rows in (0, 1))
    rows = int(max(0, min(MOST_ROWS[engine], (memory - empty) / (one - empty))))
    # rlmt's decoder makes room in powers of two.
    return rows if engine == "vllm" else (1 << rows.bit_length()) // 2


def _frozen_bytes(size: ModelSize, bf16: bool) -> float:
    return 4 * size.parameters - 2 * size.linear * bf16


def choose_zero(size: ModelSize, device: Device, ranks: int, settings: Resources) -> EngineOptions:
    """Returns the fastest settings that fit, among those that the user left open, or else the leanest."""
    if settings.offload and settings.zero == 0:
        raise UserError("resources.offload needs resources.zero of 1 or more")

    def either(chosen: object, *defaults: object) -> tuple:
        return defaults if chosen is None else (chosen,)

    def needed(option: EngineOptions) -> float:
        return trainer_bytes(size, option, ranks, device.uses_bf16(settings.precision), device.is_gpu)

    options = [
        EngineOptions(settings.precision, zero, offload, recompute, tokens)
        for offload in either(settings.offload, *((False, True) if device.is_gpu and settings.zero != 0 else (False,)))
        for recompute in either(settings.gradient_checkpointing, False, True)
        for zero in either(settings.zero, *((2, 3) if ranks > 1 else (2,) if offload else (0,)))
        for tokens in either(settings.micro_batch_tokens, *MICRO_BATCH_TOKENS[device.is_gpu])
    ]
    fitting = (option for option in options if device.memory is None or needed(option) <= device.memory)
    return next(fitting, None) or min(options, key=needed)
