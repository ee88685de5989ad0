"""Settings of the `preferences` stage, and of the LLM that refines and judges."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from rlmt.common.section import Section
from rlmt.config.rewards import RewardSpec
from rlmt.config.search import Search

_UserPath = Annotated[Path, AfterValidator(Path.expanduser)]
_PAPER_SEARCH: dict[str, Any] = {"candidates": 2, "length_penalty": 0.7}


def _plain_address(address: str) -> str:
    parts = urlsplit(address)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("expected an address such as http://127.0.0.1:8000/v1")
    if "@" in parts.netloc or parts.query:
        raise ValueError("the address is saved with the run, so it may hold no password or query: see key_variable")
    return address


class Llm(Section):
    model: str
    """The model's name at the endpoint. With no endpoint, a hub name or folder of a chat model to run here."""
    endpoint: Annotated[str, AfterValidator(_plain_address)] | None = None
    """Base address of an OpenAI-compatible API. Sources, references and translations are sent there."""
    key_variable: str = Field("RLMT_LLM_KEY", pattern=r"^[A-Z_][A-Z0-9_]*$")
    """The environment variable that holds the endpoint's key."""
    prompts: _UserPath | None = None
    """A folder whose refine_steps.txt, refine_open.txt or judge.txt replace the built-in prompts."""
    concurrency: PositiveInt = 8
    """Requests in flight at once, or the batch size of a local model."""
    requests_per_minute: PositiveFloat | None = None
    """Spaces out requests, retries included. A 429 pauses all requests in any case."""
    timeout: PositiveFloat = 120
    """Seconds to wait for one answer."""
    retries: NonNegativeInt = 5
    """Further attempts after a timeout, a 429 or a server error."""
    max_tokens: PositiveInt | None = 1024
    """Longest answer. Null sends no limit, for reasoning models that refuse this parameter."""
    temperature: NonNegativeFloat | None = 0
    """The endpoint's sampling temperature; null sends none. A local model decodes greedily."""


class Preferences(Section):
    files: tuple[_UserPath, ...] = ()
    """Preferences to start from: JSON Lines files, and earlier runs' folders or databases."""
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
