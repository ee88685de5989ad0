"""The config of a whole run."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    Discriminator,
    Field,
    NonNegativeInt,
    Tag,
    ValidationInfo,
    create_model,
    field_validator,
    model_validator,
)

from rlmt.common.languages import LanguagePair
from rlmt.common.section import Section
from rlmt.config.data import Corpora, DataConfig
from rlmt.config.resources import Resources
from rlmt.config.rewards import RewardSpec
from rlmt.config.scratch import Scratch
from rlmt.config.search import Search
from rlmt.config.stages import Sft, Tuning
from rlmt.stages.registry import STAGES, Needs


def _model_kind(value: object) -> str:
    return "shape" if isinstance(value, dict | Scratch) else ""


def with_defaults(section: Tuning, defaults: dict[str, Any]) -> Tuning:
    """Gives these values to the keys that the section has and the user has not set. They stay unset."""
    values, given = dict(section), section.model_fields_set
    values |= {key: value for key, value in defaults.items() if key in values and key not in given}
    return type(section).model_construct(given, **values)


class RunConfig(Section):
    """The keys that all stages share. `config_class` adds a section for each stage."""

    model: Annotated[Annotated[str, Tag("")] | Annotated[Scratch, Tag("shape")], Discriminator(_model_kind)]
    """The base model: a hub name, model folder or run folder; or a new Transformer's shape (`{}` for the usual)."""
    languages: LanguagePair
    """The direction of translation."""
    data: DataConfig
    """The corpora."""
    output: str = Field(min_length=1)
    """The run folder."""
    stages: list[str] = Field(min_length=1)
    """In order. Each starts from the model that the one before selected."""
    seed: NonNegativeInt = 0
    """Decides the order of the data, every sample and dropout."""
    prompt: str | None = Field(default=None, pattern=r"\{text\}")
    """What the model reads, with `{text}` for the source. Unset: the model's usual prompt."""
    search: Search | None = None
    """How the model decodes, on dev and afterwards. Unset: as the base model, with a length penalty tuned on dev."""
    comet: str | None = None
    """A COMET model whose scores the report adds."""
    glossary: str | None = None
    """Terms that the run's model is saved with, and that the reward `glossary` asks for: a table or TBX."""
    memory: Corpora = Field(default=[])
    """Approved translations that the run's model is saved with: corpora, or runs with corrections."""
    resources: Resources = Resources()
    """Where and how it runs."""

    def section(self, stage: str) -> Any:
        return getattr(self, stage)

    @property
    def needs(self) -> dict[str, Needs]:
        """What each of the run's stages needs."""
        return {name: STAGES[name].needs(self.section(name)) for name in self.stages}

    @property
    def tuning(self) -> dict[str, Tuning]:
        """The settings of the run's stages that tune the translator."""
        return {name: self.section(name) for name in self.stages if STAGES[name].gives == "translator"}

    def has_feedback(self, stage: str) -> bool:
        """Says whether the run has rankings or corrections by the time of `stage`."""
        so_far = self.stages[: self.stages.index(stage) + 1]
        return any(STAGES[name].gives == "rankings" or self.needs[name].rankings for name in so_far)

    @field_validator("*")
    @classmethod
    def _follows_earlier_stages(cls, section: Any, info: ValidationInfo) -> Any:
        """Gives a stage the defaults that depend on its reward, and on the stages before it."""
        stages = info.data.get("stages", [])
        if not isinstance(section, Tuning) or info.field_name not in stages:
            return section
        before = stages[: stages.index(info.field_name)]
        learned = next((info.data.get(name) for name in before if STAGES[name].gives == "reward_model"), None)
        if learned:
            section = with_defaults(
                section, {"reward": RewardSpec(mix={"reward_model": 1}), "dev_share": learned.dev_share}
            )
        reward = getattr(section, "reward", RewardSpec())
        if reward.mix.keys() - RewardSpec().mix.keys():
            section = with_defaults(section, {"metric": "reward"})
        return with_defaults(section, section.with_reward_model) if reward.uses_own_reward_model else section

    @field_validator("sft", check_fields=False)
    @classmethod
    def _absolute_rate_for_a_new_model(cls, sft: Sft, info: ValidationInfo) -> Sft:
        """Sets a learning rate, as the size of random weights says nothing about the size that they need."""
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


def config_class() -> type[RunConfig]:
    """Makes the whole schema, for the stages that are registered."""
    name: Any = Literal[tuple(STAGES)]
    fields: dict[str, Any] = {"stages": (list[name], RunConfig.model_fields["stages"])}
    for key, spec in STAGES.items():
        fields[key] = spec.settings, Field(spec.settings(), description=spec.summary, validate_default=True)
    return create_model("RunConfig", __base__=RunConfig, **fields)
