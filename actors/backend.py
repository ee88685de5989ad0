"""A run's actors and ranks on one cluster."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import ray

from actors.budget import Workload, fit
from actors.llm import answer_on
from actors.placement import describe_shortfall
from actors.pools import GpuRolloutPool, ReferencePool, RewardPool, RolloutPool, start_actors
from actors.progress import RemoteProgress
from actors.survey import describe_unusable, require_visible, survey
from actors.training import train_stage
from actors.translators import choose_engine, engine_for, open_translator
from rlmt.common.errors import UserError
from rlmt.common.progress import Progress
from rlmt.config.rewards import RewardSpec
from rlmt.evaluation.metrics import comet_reward
from rlmt.llm.answer import RunLlm
from rlmt.models.card import Card, locate_model
from rlmt.models.reference import FrozenReference
from rlmt.models.size import model_size
from rlmt.rewards.build import build_reward, judge_bytes, uses_gpu
from rlmt.run.config import RunConfig
from rlmt.run.folder import RunFolder
from rlmt.run.inputs import selecting_rewards
from rlmt.stages.registry import STAGES
from rlmt.training.protocols import Workers
from rlmt.training.stage import Stage


def workload(config: RunConfig, model: Path) -> Workload:
    """Says what a run needs room for. Of the model's folder it reads only the config."""
    needs = config.needs.values()
    rewards = [each.reward for each in needs if each.reward] + ([comet_reward(config.comet)] if config.comet else [])
    rewards += selecting_rewards(config).values()
    wanted = {"trainer": True, "rollout": True, "reward": rewards, "reference": any(n.reference_model for n in needs)}
    neural_reward = any(uses_gpu(spec.anchored(Path.cwd())) for spec in rewards)
    tuning = [name for name in config.stages if STAGES[name].gives == "translator"]
    size, stages = model_size(model), {name: model_size(model, config.section(name)) for name in tuning}
    engine = engine_for(size.kind, config.resources.engine)
    judge = max(map(judge_bytes, rewards), default=0)
    return Workload([role for role in wanted if wanted[role]], neural_reward, engine, size, stages, judge)


def require_fit(config: RunConfig, model: Path) -> None:
    """Refuses a run that the connected cluster has no room for."""
    fit(survey(config.resources), workload(config, model), config.resources)


class RayBackend:
    """Implements `rlmt.run.backend.Backend`. The driver owns the actors, so they outlive a restart of the ranks."""

    def __init__(self, config: RunConfig, progress: Progress) -> None:
        self._config, self._settings, self._cluster = config, config.resources, survey(config.resources)
        for line in describe_unusable(self._cluster):
            progress.note(line)
        written = RunFolder(config.output).new_model
        work = workload(config, written if written.exists() else locate_model(str(config.model)))
        self._budget = fit(self._cluster, work, self._settings)
        self._plan = self._budget.plan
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
        sleeps, rows = self._budget.takes_turns, self._budget.rows
        build = partial(open_translator, card, engine, self._settings.precision, gpus, sleeps, nccl, rows)
        pool = self._role("rollout"), build, self.progress, "generation"
        return GpuRolloutPool(*pool, gpus_each=math.ceil(gpus)) if nccl else RolloutPool(*pool)

    def reward(self, spec: RewardSpec, reward_model: Path) -> RewardPool:
        build = partial(build_reward, spec, self._config.languages, reward_model)
        return RewardPool(self._role("reward"), build, self.progress, f"the reward {spec}")

    def reference(self, card: Card) -> ReferencePool:
        build = partial(FrozenReference, card, self._settings.precision)
        return ReferencePool(self._role("reference"), build, self.progress, "the reference model")

    def llm(self) -> RunLlm:
        return partial(answer_on, self._plan["trainer"])

    def train(self, stage: Stage, workers: Workers) -> None:
        size = stage.model_size()
        options = self._budget.options(size, self._settings)
        self.progress.note(f"{stage.folder.name}: {stage.steps:,} steps; {self._budget.describe(size, options)}")
        train_stage(stage, workers, self._plan["trainer"], options, self._settings.restarts, self.progress)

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
