"""Settings of the `preferences` stage."""

from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from rlmt.common.section import Section
from rlmt.config.llm import Llm, UserPath
from rlmt.config.rewards import RewardSpec
from rlmt.config.search import Search

_PAPER_SEARCH: dict[str, Any] = {"candidates": 2, "length_penalty": 0.7}


class Preferences(Section):
    files: tuple[UserPath, ...] = ()
    """Preferences to start from: files, and earlier runs' folders or databases."""
    sources: NonNegativeInt = 500
    """The budget: how many training sources are translated, refined and ranked. With 0, only `files` are used."""
    search: Search = Search(**_PAPER_SEARCH)
    """How the current model drafts the translations to be ranked."""
    llm: Llm | None = None
    """The LLM that refines and judges."""
    refine: bool | None = None
    """Whether the LLM revises translations before they are ranked. By default it does, if `llm` is set."""
    ranked_by: Literal["people", "llm", "metric"] = "people"
    """Who ranks: volunteers on the `rlmt label` page, the LLM, or the reward named by `metric`."""
    metric: RewardSpec = RewardSpec(mix={"chrf": 1})
    """The reward that ranks under `ranked_by: metric`."""
    twice: float = Field(0.1, ge=0, le=1)
    """The share of items shown to a second person, to measure agreement. The run does not wait for those."""
    enough: PositiveInt | None = None
    """Go on once people have answered this many items, rather than all."""

    @property
    def refines(self) -> bool:
        return self.llm is not None and self.refine is not False

    @field_validator("files", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @field_validator("search", mode="before")
    @classmethod
    def _over_defaults(cls, value: Any) -> Any:
        return _PAPER_SEARCH | value if isinstance(value, dict) else value

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.search.candidates < 2:
            raise ValueError("a ranking needs search.candidates of 2 or more")
        if self.llm is None and (self.refine or self.ranked_by == "llm"):
            raise ValueError("refining or judging needs an LLM: set llm.model, and llm.endpoint unless it runs here")
        return self
