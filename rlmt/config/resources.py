"""The `resources` section. What is unset follows from the cluster, and all of it may change on resume."""

from typing import Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from rlmt.common.section import Section


class Role(Section):
    count: PositiveInt | None = None
    """Trainer ranks, or actors."""
    cpus: NonNegativeFloat | None = None
    """CPUs that each reserves; 1 or more also sets its threads."""
    gpus: NonNegativeFloat | None = None
    """GPUs that each reserves, or a fraction of one."""


class Resources(Section):
    trainer: Role = Role()
    """The DeepSpeed ranks."""
    rollout: Role = Role()
    """The actors that generate. With vLLM, several GPUs each give tensor parallelism."""
    reward: Role = Role()
    """The actors that score text."""
    reference: Role = Role()
    """The actors that hold the frozen base model."""
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    """Of matrix products; `auto` is bf16 where the hardware has it. Weights are trained and saved in fp32."""
    engine: Literal["auto", "vllm", "rlmt"] = "auto"
    """What generates; `auto` is vLLM for decoder-only models where it is installed."""
    weight_sync: Literal["object_store", "nccl"] = "object_store"
    """How weights reach the rollouts. `nccl` is vLLM's own transfer between GPUs, and has never been run."""
    zero: Literal[0, 1, 2, 3] | None = None
    """DeepSpeed's ZeRO stage."""
    offload: bool | None = None
    """Keep the optimizer in host memory."""
    gradient_checkpointing: bool | None = None
    """Compute each layer again in the backward pass, to save memory."""
    micro_batch_tokens: PositiveInt | None = None
    """Tokens per forward pass. It changes memory and speed, and not the result."""
    gpu_memory_gb: PositiveFloat | None = None
    """Plan for GPUs of this size, not the measured one."""
    overlap: bool | None = None
    """PPO: roll out the next step during the update, one step stale. Unset: if rollouts have their own GPUs."""
    restarts: NonNegativeInt = 3
    """How often a dead actor, or the group of ranks, is started again within a stage."""
