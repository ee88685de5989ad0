"""Divides each device's memory among the roles that land on it, and refuses a run that cannot fit.

A fraction of a GPU only tells Ray which processes go together. What each may use follows from the models' sizes.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from actors import memory
from actors.memory import CONTEXT, FEWEST_ROWS, GB, MOST_ROWS, USABLE, Device, choose_zero
from actors.placement import Cluster, Plan, plan
from actors.zero import EngineOptions
from rlmt.common.errors import UserError
from rlmt.config.resources import Resources
from rlmt.models.size import ModelSize

# The decoder's part of what is spare on a GPU that it shares with a rank. More decodes faster, and trains slower.
_DECODERS_PART = 1 / 3
# Ray counts 70% of a node's free memory, and a CPU can swap. A higher limit refuses later.
_HOST_MARGIN = 1.5


@dataclass(frozen=True)
class Workload:
    """What a run needs room for."""

    roles: Collection[str]
    neural_reward: bool
    engine: str
    translator: ModelSize
    stages: Mapping[str, ModelSize]
    """The translator, as each stage that tunes it does so."""
    judge_bytes: int = 0
    """The weights of an LLM that the reward actors run."""


@dataclass(frozen=True)
class Budget:
    plan: Plan
    trainer: Device
    """What each rank may use."""
    rows: int | None = None
    """What each rollout actor decodes at once, if it has a GPU."""
    takes_turns: bool = False
    """Whether vLLM and a rank share a GPU, and each frees its working memory for the other."""

    def options(self, size: ModelSize, settings: Resources) -> EngineOptions:
        chosen = choose_zero(size, self.trainer, self.plan["trainer"].count, settings)
        return replace(chosen, frees_memory=self.takes_turns)

    def needed(self, size: ModelSize, options: EngineOptions) -> float:
        bf16 = self.trainer.uses_bf16(options.precision)
        return memory.trainer_bytes(size, options, self.plan["trainer"].count, bf16, self.trainer.is_gpu)

    def describe(self, size: ModelSize, options: EngineOptions) -> str:
        extras = ", offload" * options.offload + ", gradient checkpointing" * options.gradient_checkpointing
        limit = f" of {self.trainer.memory / GB:.1f}" if self.trainer.memory else ""
        needed = f"about {self.needed(size, options) / GB:.1f}{limit} GB a rank"
        return f"ZeRO {options.zero}{extras}, {options.micro_batch_tokens:,} tokens a pass, {needed}"


class _DoesNotFit(UserError):
    pass


def fit(cluster: Cluster, work: Workload, settings: Resources) -> Budget:
    """Gives the default plan if it fits. Otherwise the trainer gets more GPUs, and last of all it offloads."""
    fitting, problems = [], []
    for candidate in _candidates(cluster, work, settings):
        try:
            fitting.append(budget := _divide(candidate, cluster, work, settings))
        except _DoesNotFit as problem:
            problems.append(str(problem))
            continue
        if settings.offload or not any(budget.options(size, settings).offload for size in work.stages.values()):
            return budget
    if fitting:
        return fitting[0]
    override = ". If the estimate is wrong, raise resources.gpu_memory_gb" * bool(cluster.gpu)
    raise UserError(
        f"a model of {work.translator.parameters / 1e9:.2g}B parameters does not fit: {problems[0]}{override}"
    )


def _candidates(cluster: Cluster, work: Workload, settings: Resources) -> Iterator[Plan]:
    yield (default := plan(cluster, work.roles, work.neural_reward, settings))
    if settings.trainer.count is None and default["trainer"].gpus > 0.5:
        for count in range(default["trainer"].count + 1, sum(node.gpus for node in cluster.nodes) + 1):
            more = settings.model_copy(update={"trainer": settings.trainer.model_copy(update={"count": count})})
            with suppress(UserError):
                wider = plan(replace(cluster, autoscales=False), work.roles, work.neural_reward, more)
                if all(wider[role].gpus for role in default if default[role].gpus):
                    yield wider


def _divide(allocations: Plan, cluster: Cluster, work: Workload, settings: Resources) -> Budget:
    ranks, size, engine = allocations["trainer"], work.translator, work.engine
    gpu = cluster.gpu or Device(settings.gpu_memory_gb and settings.gpu_memory_gb * GB, is_gpu=True, has_bf16=True)
    bf16, split = gpu.uses_bf16(settings.precision), max(1, int(allocations["rollout"].gpus))
    cards = {card for allocation in allocations.values() for card in allocation.cards}
    residents = [Counter({role: each.cards.count(card) for role, each in allocations.items()}) for card in cards]
    takes_turns = engine == "vllm" and any(each["trainer"] and each["rollout"] for each in residents)
    host = min((node.memory / ranks.nodes.count(node) for node in ranks.nodes), default=None)
    budget = Budget(allocations, gpu if ranks.gpus else Device(host), takes_turns=takes_turns)
    if gpu.memory is None or not cards:
        return _checked(budget, work, settings, host)

    def free(on: Counter[str], **taken: float) -> float:
        taken |= {"reference": memory.reference_bytes(size, bf16), "reward": memory.REWARD_BYTES + work.judge_bytes}
        return USABLE * (gpu.memory or 0) - sum(on[role] * each for role, each in taken.items())

    def with_rows(rows: int) -> Budget:
        """Leaves each rank what its neighbours do not hold while it works."""
        rollout = CONTEXT if takes_turns else memory.decoder_bytes(size, engine, bf16, rows, split)
        left = [free(on, rollout=rollout) / on["trainer"] for on in residents if on["trainer"]]
        return (
            replace(budget, rows=rows, trainer=replace(gpu, memory=min(left))) if left else replace(budget, rows=rows)
        )

    tightest = _checked(with_rows(FEWEST_ROWS), work, settings, host)
    chosen = [(each, tightest.options(each, settings)) for each in work.stages.values()]
    # Its peak with the smallest passes, or for vLLM what it keeps between updates.
    smallest = settings.micro_batch_tokens or memory.MICRO_BATCH_TOKENS[True][-1]
    trainer = max(
        (
            memory.trainer_state_bytes(each, options, ranks.count, bf16)
            if takes_turns
            else tightest.needed(each, replace(options, micro_batch_tokens=smallest))
            for each, options in chosen
        ),
        default=0,
    )
    least, rows = memory.decoder_bytes(size, engine, bf16, FEWEST_ROWS, split), MOST_ROWS[engine]
    for on in residents:
        if (spare := free(on, rollout=least, trainer=trainer)) < 0:
            raise _DoesNotFit(_crowded(+on, gpu.memory * USABLE - spare, gpu.memory * USABLE, engine))
        if on["rollout"]:
            own = least + spare / on["rollout"] * (_DECODERS_PART if on["trainer"] and not takes_turns else 1)
            rows = min(rows, max(FEWEST_ROWS, memory.decoder_rows(size, engine, bf16, own, split)))
    return with_rows(rows) if allocations["rollout"].gpus else replace(tightest, rows=None)


def _checked(budget: Budget, work: Workload, settings: Resources, host: float | None) -> Budget:
    """Returns the budget if every stage fits its ranks."""
    ranks, limit = budget.plan["trainer"].count, budget.trainer.memory
    for name, size in work.stages.items():
        options = budget.options(size, settings)
        needed, offloaded = budget.needed(size, options), memory.offloaded_bytes(size, ranks) * options.offload
        if limit is not None and needed > limit * (1 if budget.trainer.is_gpu else _HOST_MARGIN):
            problem = f"{needed / GB:.0f} GB for each of {ranks} rank(s), and {max(0, limit) / GB:.0f} GB is free"
        elif host and offloaded > host * _HOST_MARGIN:
            problem = (
                f"{offloaded / GB:.0f} GB of host memory for each rank's optimizer, and {host / GB:.0f} GB is free"
            )
        else:
            continue
        keys = "zero", "offload", "gradient_checkpointing", "micro_batch_tokens"
        changes = [f"unset resources.{key}" for key in keys if getattr(settings, key) is not None]
        changes += ["unset resources.precision"] * (settings.precision == "fp32" and budget.trainer.has_bf16)
        changes += [f"train adapters (`{name}.lora: {{}}`)"] * (not size.has_adapters)
        raise _DoesNotFit(
            f"{name} needs {problem}. You can {', '.join([*changes, 'add GPUs'])}, or choose a smaller model"
        )
    return budget


def _crowded(roles: Counter[str], needed: float, usable: float, engine: str) -> str:
    changes = [
        f"move the {role} to CPUs (`resources.{role}.gpus: 0`)" for role in ("reference", "reward") if roles[role]
    ]
    changes += ["train adapters (`lora: {}`), which need no reference"] * roles["reference"]
    if roles["rollout"] and engine == "vllm":
        changes.append("split the rollouts' model (`resources.rollout.gpus: 2` or more)")
    return (
        f"{' and '.join(roles)} need {needed / GB:.0f} GB of one GPU, which has {usable / GB:.0f} GB."
        f" You can {', '.join([*changes, 'use more or larger GPUs'])}, or choose a smaller model"
    )
