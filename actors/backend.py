"""A run's actors and ranks on one cluster."""

import math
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
from rlmt.evaluation.metrics import comet_reward
from rlmt.models.card import Card
from rlmt.models.reference import FrozenReference
from rlmt.rewards.build import build_reward
from rlmt.run.config import RunConfig
from rlmt.run.inputs import selecting_rewards
from rlmt.training.protocols import Workers
from rlmt.training.stage import Stage


class RayBackend:
    """Implements `rlmt.run.backend.Backend`. The driver owns the actors, so they outlive a restart of the ranks."""

    def __init__(self, config: RunConfig, progress: Progress) -> None:
        self._config, self._settings = config, config.resources
        self._cluster, needs = survey(self._settings), config.needs.values()
        rewards = [each.reward for each in needs if each.reward] + (
            [comet_reward(config.comet)] if config.comet else []
        )
        rewards += selecting_rewards(config).values()
        wanted = {
            "trainer": True,
            "rollout": True,
            "reward": rewards,
            "reference": any(n.reference_model for n in needs),
        }
        neural_reward = any(name.startswith(("comet", "reward_model")) for spec in rewards for name in spec.mix)
        self._plan = plan(self._cluster, [role for role in wanted if wanted[role]], neural_reward, self._settings)
        progress.note("plan: " + ", ".join(f"{role} {allocation}" for role, allocation in self._plan.items()))
        if not all(allocation.nodes for allocation in self._plan.values()):
            progress.note(f"waiting for the autoscaler: {describe_shortfall(self._plan, self._cluster)}")
        self._actors: dict[str, list[Any]] = {}
        self.progress = RemoteProgress(Path(config.output).name, progress)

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
            self.progress.note(f"rollout engine: {engine}")
        elif engine == "vllm":
            # vLLM frees its memory only when its process ends.
            self._stop("rollout")
        shares_with_trainer = 0 < self._plan["trainer"].gpus < 1
        build = partial(open_translator, card, engine, self._settings.precision, gpus, shares_with_trainer, nccl)
        pool = self._role("rollout"), build, self.progress, "generation"
        return GpuRolloutPool(*pool, gpus_each=math.ceil(gpus)) if nccl else RolloutPool(*pool)

    def reward(self, spec: RewardSpec, reward_model: Path) -> RewardPool:
        build = partial(build_reward, spec, self._config.languages, reward_model)
        return RewardPool(self._role("reward"), build, self.progress, f"the reward {spec}")

    def reference(self, card: Card) -> ReferencePool:
        build = partial(FrozenReference, card, self._settings.precision)
        return ReferencePool(self._role("reference"), build, self.progress, "the reference model")

    def train(self, stage: Stage, workers: Workers) -> None:
        ranks, device, size = self._plan["trainer"], self._trainer_device(), stage.model_size()
        options = choose_zero(size, device, ranks.count, self._settings)
        extras = ", offload" * options.offload + ", gradient checkpointing" * options.gradient_checkpointing
        needed = trainer_bytes(size, options, ranks.count, device.has_bf16) / GB
        memory = f"{needed:.1f} of {device.memory / GB:.1f}" if device.memory else f"{needed:.1f}"
        self.progress.note(
            f"{stage.folder.name}: {stage.steps:,} steps; ZeRO {options.zero}{extras},"
            f" {options.micro_batch_tokens:,} tokens a pass, about {memory} GB a rank"
        )
        train_stage(stage, workers, ranks, options, self._settings.restarts, self.progress)

    def close(self) -> None:
        self.progress.close()
        for role in list(self._actors):
            self._stop(role)

    def _stop(self, role: str) -> None:
        for actor in self._actors.pop(role):
            ray.kill(actor)

    def _role(self, role: str) -> list[Any]:
        if role not in self._actors:
            self._actors[role] = start_actors(role, self._plan[role], self._settings.restarts)
        return self._actors[role]

    def _trainer_device(self) -> Device:
        ranks, gpu = self._plan["trainer"], self._cluster.gpu
        if not ranks.gpus:
            return Device(min((node.memory / ranks.nodes.count(node) for node in ranks.nodes), default=None))
        if gpu is None or gpu.memory is None:
            given = self._settings.gpu_memory_gb
            return Device(given and given * GB * ranks.gpus, is_gpu=True)
        return Device(gpu.memory * ranks.gpus, True, gpu.has_bf16)
