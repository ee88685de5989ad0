"""A run's actors and ranks on one cluster."""

import math
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Any

import ray

from actors.memory import GB, Device, choose_zero, trainer_bytes
from actors.placement import describe_shortfall, plan
from actors.pools import GpuRolloutPool, ReferencePool, RewardPool, RolloutPool, start_actors
from actors.progress import RemoteProgress
from actors.survey import require_visible, survey
from actors.training import train_stage
from actors.translators import choose_engine, open_translator
from rlmt.common.errors import UserError
from rlmt.common.progress import Progress
from rlmt.config.rewards import RewardSpec
from rlmt.config.run import RunConfig
from rlmt.models.card import Card
from rlmt.models.size import ModelSize
from rlmt.training.folder import StageFolder
from rlmt.training.protocols import Stage


class RayBackend:
    """Implements `rlmt.run.pipeline.Backend`. The driver owns the actors, so they outlive a restart of the ranks."""

    def __init__(self, config: RunConfig, roles: Collection[str], neural_reward: bool, progress: Progress) -> None:
        self._config, self._settings, self._progress = config, config.resources, progress
        self._cluster = survey(self._settings)
        self._plan = plan(self._cluster, roles, neural_reward, self._settings)
        progress.note("plan: " + ", ".join(f"{role} {seats}" for role, seats in self._plan.items()))
        if not all(seats.nodes for seats in self._plan.values()):
            progress.note(f"waiting for the autoscaler: {describe_shortfall(self._plan, self._cluster)}")
        self._actors: dict[str, list[Any]] = {}
        self.progress = RemoteProgress(Path(config.output).name)

    @property
    def overlaps(self) -> bool:
        if self._settings.overlap is not None:
            return self._settings.overlap
        return self._plan["trainer"].gpus >= 1 and self._plan["rollout"].gpus > 0

    def require_visible(self, path: Path, what: str) -> None:
        require_visible(path, what, self._cluster)

    def generator(self, card: Card) -> RolloutPool:
        engine, gpus = choose_engine(card, self._settings.engine), self._plan["rollout"].gpus
        if gpus > 1 and engine != "vllm":
            raise UserError("resources.rollout.gpus: only vLLM splits a model; raise resources.rollout.count instead")
        nccl = self._settings.weight_sync == "nccl"
        if nccl and not (engine == "vllm" and gpus and self._plan["trainer"].gpus >= 1):
            raise UserError(
                "resources.weight_sync: nccl needs vLLM, and separate GPUs for the trainer and the rollouts"
            )
        if "rollout" not in self._actors:
            self._progress.note(f"rollout engine: {engine}")
        elif engine == "vllm":
            # vLLM frees its memory only when its process ends.
            self._dismiss("rollout")
        shares_with_trainer = 0 < self._plan["trainer"].gpus < 1
        build = partial(open_translator, card, engine, self._settings.precision, gpus, shares_with_trainer, nccl)
        if nccl:
            return GpuRolloutPool(self._role("rollout"), build, math.ceil(gpus))
        return RolloutPool(self._role("rollout"), build)

    def reward(self, spec: RewardSpec, reward_model: Path) -> RewardPool:
        return RewardPool(self._role("reward"), spec, self._config.languages, reward_model)

    def reference(self, card: Card) -> ReferencePool:
        return ReferencePool(self._role("reference"), card, self._settings.precision)

    def train(self, stage: Stage, folder: StageFolder, size: ModelSize) -> None:
        seats, device = self._plan["trainer"], self._trainer_device()
        options = choose_zero(size, device, seats.count, self._settings)
        extras = ", offload" * options.offload + ", gradient checkpointing" * options.gradient_checkpointing
        needed = trainer_bytes(size, options, seats.count, device.has_bf16) / GB
        self._progress.note(
            f"{stage.name}: {stage.steps:,} steps; ZeRO {options.zero}{extras}, {options.micro_batch_tokens:,} tokens"
            f" a pass, about {needed:.1f}{f' of {device.memory / GB:.1f}' if device.memory else ''} GB a rank"
        )
        restarts = self._settings.restarts
        train_stage(stage, folder, self._config.seed, seats, options, restarts, self.progress, self._progress)

    def close(self) -> None:
        self.progress.close()
        for role in list(self._actors):
            self._dismiss(role)

    def _dismiss(self, role: str) -> None:
        for actor in self._actors.pop(role):
            ray.kill(actor)

    def _role(self, role: str) -> list[Any]:
        if role not in self._actors:
            self._actors[role] = start_actors(role, self._plan[role], self._settings.restarts)
        return self._actors[role]

    def _trainer_device(self) -> Device:
        seats, gpu = self._plan["trainer"], self._cluster.gpu
        if not seats.gpus:
            return Device(min((node.memory / seats.nodes.count(node) for node in seats.nodes), default=None))
        if gpu is None or gpu.memory is None:
            given = self._settings.gpu_memory_gb
            return Device(given and given * GB * seats.gpus, is_gpu=True)
        return Device(gpu.memory * seats.gpus, True, gpu.has_bf16)
