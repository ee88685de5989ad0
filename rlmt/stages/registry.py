"""Says what each stage needs and gives. Nothing else in rlmt tells stages apart."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from rlmt.common.section import Section
from rlmt.config.preferences import Preferences
from rlmt.config.reward_model import RewardModelTraining
from rlmt.config.rewards import RewardSpec
from rlmt.config.stages import Dpo, Ppo, Sft, Simcl


@dataclass(frozen=True)
class Needs:
    """What a stage needs under given settings."""

    references: bool = False
    """Reference translations, whatever its reward needs."""
    reward: RewardSpec | None = None
    reference_model: bool = False
    """A second, frozen copy of its base model."""
    rankings: bool = False
    generator: bool = True


@dataclass(frozen=True)
class StageSpec:
    """A stage's entry. Code is named as "module:name", so that a config can be checked without importing torch."""

    summary: str
    """Describes its section of the config."""
    settings: type[Section]
    implementation: str
    """A class that is built from the settings and a `StageContext`."""
    needs: Callable[[Any], Needs]
    objective: str = "its loss"
    """What it optimises, in a few words, if that is not a reward."""
    gives: Literal["translator", "reward_model", "rankings"] = "translator"
    """A stage that gives rankings trains nothing: the driver calls its `run`."""
    check: str | None = None
    """A function of the settings, the languages and the dev set, which finds mistakes before the run starts."""


STAGES: dict[str, StageSpec] = {
    "sft": StageSpec(
        "Label-smoothed cross-entropy on the references.",
        Sft,
        "rlmt.stages.sft:SftStage",
        lambda sft: Needs(references=True),
        objective="the likelihood of the references",
    ),
    "simcl": StageSpec(
        "SimCLNMT: rank candidates as the reward does.",
        Simcl,
        "rlmt.stages.simcl:SimclStage",
        lambda simcl: Needs(references=simcl.xent_weight > 0, reward=simcl.reward),
    ),
    "preferences": StageSpec(
        "Collect rankings of candidates.",
        Preferences,
        "rlmt.stages.preferences:PreferencesStage",
        lambda preferences: Needs(reward=preferences.metric if preferences.ranked_by == "metric" else None),
        gives="rankings",
        check="rlmt.stages.preferences:check",
    ),
    "reward_model": StageSpec(
        "Learn a reward from the rankings.",
        RewardModelTraining,
        "rlmt.stages.reward_model:RewardModelStage",
        lambda reward_model: Needs(rankings=True, generator=False),
        objective="the order of the rankings",
        gives="reward_model",
        check="rlmt.stages.reward_model:check",
    ),
    "ppo": StageSpec(
        "Proximal policy optimisation of the reward.",
        Ppo,
        "rlmt.stages.ppo:PpoStage",
        lambda ppo: Needs(reward=ppo.reward, reference_model=ppo.kl_weight > 0 and not ppo.lora),
    ),
    "dpo": StageSpec(
        "Learn from the rankings and post-edits directly.",
        Dpo,
        "rlmt.stages.dpo:DpoStage",
        lambda dpo: Needs(rankings=True, reference_model=dpo.objective == "dpo" and not dpo.lora),
        objective="the likelihood of the preferred translations over the others",
    ),
}
