"""A whole run."""

from typing import Annotated, Literal, Self

from pydantic import Discriminator, Field, NonNegativeInt, Tag, ValidationInfo, field_validator, model_validator

from rlmt.common.languages import LanguagePair
from rlmt.common.section import Section
from rlmt.config.data import DataConfig
from rlmt.config.preferences import Preferences
from rlmt.config.resources import Resources
from rlmt.config.reward_model import RewardModelTraining
from rlmt.config.scratch import Scratch
from rlmt.config.search import Search
from rlmt.config.stages import Dpo, Ppo, Sft, Simcl

StageName = Literal["sft", "simcl", "preferences", "reward_model", "ppo", "dpo"]


def _model_kind(value: object) -> str:
    return "shape" if isinstance(value, dict | Scratch) else ""


class RunConfig(Section):
    model: Annotated[Annotated[str, Tag("")] | Annotated[Scratch, Tag("shape")], Discriminator(_model_kind)]
    """The start: a hub name, a model folder or a run folder; or the shape of a new Transformer (`{}` for base)."""
    languages: LanguagePair
    """The direction of translation."""
    data: DataConfig
    """The corpora."""
    output: str = Field(min_length=1)
    """The run folder."""
    stages: list[StageName] = Field(min_length=1)
    """In order. Each starts from the model that the one before chose."""
    seed: NonNegativeInt = 0
    """Decides the order of the data, every sample and dropout."""
    prompt: str | None = Field(default=None, pattern=r"\{text\}")
    """What the model reads, with `{text}` for the source. Unset: the model's usual prompt."""
    search: Search | None = None
    """How the model decodes, on dev and afterwards. Unset: as the start does, with a length penalty chosen on dev."""
    comet: str | None = None
    """A COMET model whose scores the report adds."""
    resources: Resources = Resources()
    """Where and how it runs."""
    sft: Sft = Field(default=Sft(), validate_default=True)
    """Label-smoothed cross-entropy on the references."""
    simcl: Simcl = Simcl()
    """SimCLNMT: rank candidates as the reward does."""
    preferences: Preferences = Preferences()
    """Collect rankings of candidates."""
    reward_model: RewardModelTraining = RewardModelTraining()
    """Learn a reward from the rankings."""
    ppo: Ppo = Ppo()
    """Proximal policy optimisation of the reward."""
    dpo: Dpo = Dpo()
    """Learn from the rankings and post-edits directly."""

    @field_validator("sft")
    @classmethod
    def _absolute_rate_for_a_new_model(cls, sft: Sft, info: ValidationInfo) -> Sft:
        """The size of random weights says nothing about the size that they need."""
        has_rate = sft.learning_rate or "relative_rate" in sft.model_fields_set
        if isinstance(info.data.get("model"), Scratch) and not has_rate:
            return sft.model_copy(update={"learning_rate": 3e-4})
        return sft

    @model_validator(mode="after")
    def _stages_make_sense(self) -> Self:
        if len(set(self.stages)) < len(self.stages):
            raise ValueError("stages: each can run once; for another round, start a new run from this one")
        if isinstance(self.model, Scratch) and self.stages[0] != "sft":
            raise ValueError("stages: a new model knows nothing, so sft must come first")
        return self
