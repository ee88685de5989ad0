"""The `reward:` key of a stage."""

import difflib
from pathlib import Path
from typing import Any, Literal, Self, get_args

from pydantic import Field, PositiveFloat, field_validator, model_validator

from rlmt.common.section import Section

Guard = Literal["empty", "unfinished", "looping", "copied", "wrong_script", "wrong_size"]

_BUILT_IN = ("bleu", "chrf", "comet", "reward_model")


def split_reward_name(name: str) -> tuple[str, str]:
    """`comet:Unbabel/wmt22-comet-da` gives the reward and its model; `my.module:function` the module and function."""
    kind, _, argument = name.partition(":")
    return kind, argument


def _anchor(name: str, folder: Path) -> str:
    kind, argument = split_reward_name(name)
    if kind in _BUILT_IN:
        path = folder / Path(argument).expanduser()
        return f"{kind}:{path.absolute()}" if argument and path.exists() else name
    path = folder / Path(kind).expanduser()
    package = path.with_name(path.name.partition(".")[0])
    is_local = kind.endswith(".py") or package.is_dir() or package.with_suffix(".py").is_file()
    return f"{path.absolute()}:{argument}" if is_local else name


class RewardSpec(Section):
    """Written as a name (`chrf`), or as names with weights (`{bleu: 1, comet: 2, guards: false}`)."""

    mix: dict[str, PositiveFloat] = Field({"bleu": 1.0, "chrf": 1.0}, min_length=1)
    """Rewards and their weights: `bleu`, `chrf`, `comet[:MODEL]`, `reward_model[:FOLDER]` or `MODULE:FUNCTION`."""
    guards: tuple[Guard, ...] = get_args(Guard)
    """The kinds of broken output that score below every fair translation; `false` for none."""

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, value: Any) -> Any:
        if isinstance(value, str):
            return {"mix": {value: 1.0}}
        if isinstance(value, dict) and "mix" not in value:
            mix = {name: weight for name, weight in value.items() if name != "guards"}
            return ({"mix": mix} if mix else {}) | ({"guards": value["guards"]} if "guards" in value else {})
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
            kind, argument = split_reward_name(name)
            if kind in ("bleu", "chrf") and argument:
                raise ValueError(f"'{kind}' takes nothing after a colon; a weight is written {{{kind}: 0.5}}")
            if kind not in _BUILT_IN and not (kind and argument.isidentifier()):
                nearest = difflib.get_close_matches(kind.lower(), [*_BUILT_IN, "guards"], n=1)
                advice = (
                    f"did you mean '{nearest[0]}'?" if nearest else f"use {', '.join(_BUILT_IN)} or MODULE:FUNCTION"
                )
                raise ValueError(f"unknown reward '{name}': {advice}")
        return mix

    @property
    def uses_own_reward_model(self) -> bool:
        """Whether it needs the model that the run's `reward_model` stage trains."""
        return "reward_model" in self.mix

    def anchored(self, folder: Path) -> Self:
        """With paths and local modules made absolute, since workers do not start in the user's `folder`."""
        return self.model_copy(update={"mix": {_anchor(name, folder): weight for name, weight in self.mix.items()}})

    def __str__(self) -> str:
        return " + ".join(name if len(self.mix) == 1 else f"{weight:g} {name}" for name, weight in self.mix.items())
