"""From a `reward:` setting to a reward. Only COMET and the reward model import torch, and only when built."""

from collections import Counter
from pathlib import Path

from rlmt.common.errors import UserError
from rlmt.common.languages import LanguagePair
from rlmt.config.rewards import RewardSpec, split_reward_name
from rlmt.rewards.base import Reward
from rlmt.rewards.comet_checkpoint import find_checkpoint
from rlmt.rewards.function import FunctionReward
from rlmt.rewards.guards import Guards
from rlmt.rewards.mix import MixedReward
from rlmt.rewards.overlap import SentenceBleu, SentenceChrf
from rlmt.rewards.reward_model_folder import open_reward_model


def _check_part(name: str, languages: LanguagePair) -> bool:
    """Whether the part needs references."""
    match split_reward_name(name):
        case "bleu" | "chrf", _:
            return True
        case "comet", model:
            return find_checkpoint(model).needs_references
        case "reward_model", folder:
            if folder:
                open_reward_model(Path(folder), languages)
            return False
        case location, function:
            return FunctionReward(location, function).needs_references


def check_reward(spec: RewardSpec, languages: LanguagePair, has_references: bool, has_reward_model: bool) -> None:
    """Raises `UserError` for whatever would stop `build_reward` or scoring, without loading any weights."""
    if spec.uses_own_reward_model and not has_reward_model:
        raise UserError(
            "the reward 'reward_model' needs a trained model: run the reward_model stage first, "
            "or name one as reward_model:FOLDER"
        )
    for name in spec.mix:
        if _check_part(name, languages) and not has_references:
            raise UserError(
                f"the reward '{name}' needs reference translations; source text alone is enough for "
                "reward_model, a reference-free COMET model, or a function without a `references` parameter"
            )


def needs_references(spec: RewardSpec, languages: LanguagePair) -> bool:
    return any(_check_part(name, languages) for name in spec.mix)


def _build_part(name: str, languages: LanguagePair, reward_model: Path | None, counts: Counter[str]) -> Reward:
    match split_reward_name(name):
        case "bleu", _:
            return SentenceBleu(languages.target)
        case "chrf", _:
            return SentenceChrf()
        case "comet", model:
            from rlmt.rewards.comet import CometReward

            return CometReward(find_checkpoint(model), counts)
        case "reward_model", folder:
            from rlmt.rewards.learned import LearnedReward

            return LearnedReward(*open_reward_model(Path(folder or reward_model or ""), languages), counts)
        case location, function:
            return FunctionReward(location, function)


def build_reward(spec: RewardSpec, languages: LanguagePair, reward_model: Path | None = None) -> MixedReward:
    """`reward_model` is the run's own, which a bare `reward_model` in the spec means."""
    counts: Counter[str] = Counter()
    parts = [(_build_part(name, languages, reward_model, counts), weight) for name, weight in spec.mix.items()]
    return MixedReward(parts, Guards(spec.guards, languages), languages.target, counts)
