"""The `reward:` key of a stage, and the registry of the rewards that it can name."""

import difflib
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self, get_args

from pydantic import Field, PositiveFloat, field_validator, model_validator

from rlmt.common.section import Section
from rlmt.config.llm import Judge

Guard = Literal[
    "empty",
    "unfinished",
    "looping",
    "copied",
    "wrong_script",
    "wrong_size",
    "invented",
    "cut_off",
    "omission",
    "wrong_number",
    "lost_letters",
    "placeholder",
]
FIRST_GUARDS = get_args(Guard)[:6]
"""All that the first release had, and so what its runs stored for "all guards"."""


class RewardEntry(NamedTuple):
    factory: str
    """Names a function from (argument, languages) to a `RewardFactory`. It is imported only if a config uses it."""
    takes_argument: bool = False
    is_neural: bool = False
    """Whether it runs a model, and so gets a GPU."""
    settings: str | None = None
    """The key beside `mix` whose value the factory takes as its argument."""


REWARDS = {
    "bleu": RewardEntry("rlmt.rewards.overlap:bleu_factory"),
    "chrf": RewardEntry("rlmt.rewards.overlap:chrf_factory"),
    "comet": RewardEntry("rlmt.rewards.comet_checkpoint:comet_factory", takes_argument=True, is_neural=True),
    "reward_model": RewardEntry(
        "rlmt.rewards.reward_model_folder:reward_model_factory", takes_argument=True, is_neural=True
    ),
    "glossary": RewardEntry("rlmt.rewards.glossary:glossary_factory", settings="terms"),
    "llm": RewardEntry("rlmt.rewards.llm:llm_factory", settings="judge"),
}


def entry_of(name: str) -> RewardEntry | None:
    """Gives a built-in reward's entry. `glossary:check` and `llm:score` name functions in the user's modules."""
    kind, _, argument = name.partition(":")
    entry = REWARDS.get(kind)
    return None if entry and entry.settings and argument else entry


def _anchor(name: str, folder: Path) -> str:
    kind, _, argument = name.partition(":")
    if entry_of(name):
        path = folder / Path(argument).expanduser()
        return f"{kind}:{path.absolute()}" if argument and path.exists() else name
    path = folder / Path(kind).expanduser()
    package = path.with_name(path.name.partition(".")[0])
    is_local = kind.endswith(".py") or package.is_dir() or package.with_suffix(".py").is_file()
    return f"{path.absolute()}:{argument}" if is_local else name


class RewardSpec(Section):
    """Written as a name (`chrf`), or as names with weights (`{bleu: 1, comet: 2, guards: false}`)."""

    mix: dict[str, PositiveFloat] = Field({"bleu": 1.0, "chrf": 1.0}, min_length=1)
    """Names with weights: `bleu`, `chrf`, `comet[:MODEL]`, `reward_model[:MODEL]`, `glossary`, `llm` or
    `MODULE:FUNCTION`."""
    guards: tuple[Guard, ...] = get_args(Guard)
    """The kinds of broken output that score below every fair translation; `false` for none."""
    judge: Judge | None = None
    """The LLM that scores for `llm`."""
    terms: str | None = None
    """The glossary for `glossary`. Unset: the run's."""

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, value: Any) -> Any:
        if isinstance(value, str):
            return {"mix": {value: 1.0}}
        if isinstance(value, dict) and "mix" not in value:
            others = {key: value[key] for key in cls.model_fields if key in value}
            mix = {name: weight for name, weight in value.items() if name not in others}
            return ({"mix": mix} if mix else {}) | others
        return value

    @field_validator("guards", mode="before")
    @classmethod
    def _all_or_none(cls, value: Any) -> Any:
        return get_args(Guard) if value is True else () if value is False else value

    @field_validator("mix", mode="before")
    @classmethod
    def _known_names(cls, mix: Any) -> Any:
        mix = {mix: 1.0} if isinstance(mix, str) else mix
        for name in map(str, mix if isinstance(mix, dict) else ()):
            kind, _, argument = name.partition(":")
            if (entry := entry_of(name)) and argument and not entry.takes_argument:
                raise ValueError(f"'{kind}' takes nothing after a colon; a weight is written {{{kind}: 0.5}}")
            if not entry and not (kind and argument.isidentifier()):
                nearest = difflib.get_close_matches(kind.lower(), [*REWARDS, "guards", "judge"], n=1)
                advice = f"did you mean '{nearest[0]}'?" if nearest else f"use {', '.join(REWARDS)} or MODULE:FUNCTION"
                raise ValueError(f"unknown reward '{name}': {advice}")
        return mix

    @model_validator(mode="after")
    def _judge_and_llm_go_together(self) -> Self:
        if ("llm" in self.mix) != (self.judge is not None):
            raise ValueError("llm and judge go together, as in {llm: 1, judge: {model: NAME, endpoint: URL}}")
        return self

    @property
    def uses_own_reward_model(self) -> bool:
        """Whether it needs the model that the run's `reward_model` stage trains."""
        return "reward_model" in self.mix

    def anchored(self, folder: Path, cache: Path | None = None, glossary: str | None = None) -> Self:
        """Returns a copy with absolute paths and local modules, since workers do not start in the user's `folder`.

        A judge that names no folder for its answers gets `cache`, and unset `terms` get `glossary`.
        """
        judge = self.judge and self.judge.model_copy(update={"cache": self.judge.cache or cache}).anchored(folder)
        mix = {_anchor(name, folder): weight for name, weight in self.mix.items()}
        terms = self.terms or glossary
        terms = str(path) if terms and (path := folder / Path(terms).expanduser()).exists() else terms
        return self.model_copy(update={"mix": mix, "judge": judge, "terms": terms})

    def __str__(self) -> str:
        return " + ".join(name if len(self.mix) == 1 else f"{weight:g} {name}" for name, weight in self.mix.items())
