"""Builds the reward that a `reward:` setting describes."""

import pkgutil
from collections import Counter
from pathlib import Path

from rlmt.common.errors import UserError
from rlmt.common.languages import LanguagePair
from rlmt.config.rewards import RewardSpec, entry_of
from rlmt.rewards.base import RewardFactory
from rlmt.rewards.function import function_factory, may_use_gpu
from rlmt.rewards.guards import Guards
from rlmt.rewards.mix import MixedReward
from rlmt.rewards.parts import Tallied


def _factory(name: str, spec: RewardSpec, languages: LanguagePair) -> RewardFactory:
    kind, _, argument = name.partition(":")
    if not (entry := entry_of(name)):
        return function_factory(kind, argument)
    return pkgutil.resolve_name(entry.factory)(getattr(spec, entry.settings) if entry.settings else argument, languages)


def uses_gpu(spec: RewardSpec) -> bool:
    """Says whether any part of an anchored spec would gain from a GPU. Nothing is imported or downloaded."""
    runs_judge = bool(spec.judge and not spec.judge.endpoint)
    return runs_judge or any(
        entry.is_neural if (entry := entry_of(name)) else may_use_gpu(name.partition(":")[0]) for name in spec.mix
    )


def judge_bytes(spec: RewardSpec) -> int:
    """Gives the size of the weights of a judge that has no endpoint."""
    if not spec.judge or spec.judge.endpoint:
        return 0
    from rlmt.models.card import locate_model

    folder = locate_model(spec.judge.model)
    return max(sum(file.stat().st_size for file in folder.glob(kind)) for kind in ("*.safetensors", "*.bin"))


def check_reward(spec: RewardSpec, languages: LanguagePair, has_references: bool, has_reward_model: bool) -> None:
    """Raises `UserError` for whatever would stop `build_reward` or scoring, without loading any weights."""
    if spec.uses_own_reward_model and not has_reward_model:
        raise UserError(
            "the reward 'reward_model' needs a trained model: run the reward_model stage first, "
            "or name one as reward_model:FOLDER"
        )
    for name in spec.mix:
        if _factory(name, spec, languages).needs_references and not has_references:
            raise UserError(
                f"the reward '{name}' needs reference translations; source text alone is enough for "
                "reward_model, glossary, llm, a reference-free COMET model, or a function without `references`"
            )


def needs_references(spec: RewardSpec, languages: LanguagePair) -> bool:
    return any(_factory(name, spec, languages).needs_references for name in spec.mix)


def build_reward(spec: RewardSpec, languages: LanguagePair, reward_model: Path | None = None) -> MixedReward:
    """Loads and mixes the spec's rewards. `reward_model` is the run's own, which a bare `reward_model` stands for."""
    counts: Counter[str] = Counter()
    own = {"reward_model": f"reward_model:{reward_model or ''}"}
    parts = [
        (_factory(own.get(name, name), spec, languages).build(counts), weight) for name, weight in spec.mix.items()
    ]
    if len(parts) > 1:
        parts = [(Tallied(part, name, counts), weight) for name, (part, weight) in zip(spec.mix, parts, strict=True)]
    return MixedReward(parts, Guards(spec.guards, languages), languages.target, counts)
