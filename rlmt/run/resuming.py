"""Decides what may change when a run resumes."""

import shutil
from collections.abc import Callable, Collection
from typing import Any, get_args

from rlmt.common.errors import UserError
from rlmt.config.rewards import FIRST_GUARDS, Guard, RewardSpec
from rlmt.run.config import RunConfig, with_defaults
from rlmt.run.folder import RunFolder
from rlmt.stages.registry import STAGES

_SHARED_BY_STAGES = ("model", "languages", "seed", "prompt", "search", "data.max_tokens")
_LENGTH = ("steps", "epochs")
_REACHING_AN_LLM = ("endpoint", "key_variable", "concurrency", "requests_per_minute", "timeout", "retries", "cache")
_HARMLESS = ("validate_every", "checkpoint_minutes", *(f"reward.judge.{key}" for key in _REACHING_AN_LLM))
# How the first release's stages worked, where today's defaults differ.
_FIRST_TUNING = {"metric": "bleu", "reward": RewardSpec(), "add_feedback": False, "dev_share": 0, "replay": 0}
_FIRST_DEFAULTS: dict[str, dict[str, Any]] = {
    "ppo": {"epochs": 1, "batch_sources": 32, "samples": 8, "relative_rate": 1e-3, "kl_weight": 0.01},
    "dpo": {"epochs": 1, "relative_rate": 1e-4, "rankings": 32, "correction_repeats": 1},
}


def with_first_defaults(config: RunConfig, stages: Collection[str]) -> RunConfig:
    """Gives these stages the first release's defaults, so that those which it began go on as they were."""
    sections = {
        name: with_defaults(section, _FIRST_TUNING | _FIRST_DEFAULTS.get(name, {}))
        for name, section in config.tuning.items()
        if name in stages
    }
    return config.model_copy(update=sections)


def reconcile(
    folder: RunFolder, config: RunConfig, fingerprints: dict[str, str], count_steps: Callable[[str], int]
) -> None:
    """Refuses changes that would make finished work wrong, and discards what the other changes outdate.

    `count_steps` gives a stage's steps under `config`.
    """
    if (stored := folder.stored_config()) is None:
        folder.require_unused()
        return
    begun = folder.begun_stages()
    before, now = _flatten(stored), _flatten(config.model_dump(mode="json"))
    changed = [key for key in before if not (_within(key, "record", "resources") or _same(before[key], now.get(key)))]
    changed += [key for key in now if key not in before and before.get(key.rpartition(".")[0], 0) is None]

    def refuse(change: str) -> UserError:
        return UserError(
            f"{folder} was started with other settings: {change}. Put that back to resume (its config.yaml has"
            f" the settings), or set another output; `model={folder}` goes on from its model."
        )

    if config.stages[: len(begun)] != begun:
        raise refuse(f"it has run the stages {begun}, and stages is now {config.stages}")
    for name in ("train", "dev") if begun else ():
        if stored["record"]["data"][name] != fingerprints[name]:
            raise refuse(f"data.{name} now gives other pairs")
    shared = (*_SHARED_BY_STAGES, *(["data.dev_size"] if config.data.dev is None else []))
    reopened = False
    for key in changed if begun else ():
        section, _, name = key.partition(".")
        if section == begun[-1] and (name in _LENGTH or STAGES[section].gives == "rankings"):
            reopened = True
        elif _within(key, *shared, *begun) and name not in _HARMLESS:
            raise refuse(f"{key} was {before.get(key)}, and is now {now.get(key)}")
    if reopened:
        last = folder.stage(begun[-1])
        if last.steps_taken and (steps := count_steps(last.name)) < last.steps_taken:
            raise refuse(f"{last.name} has taken {last.steps_taken:,} steps, and would now end after {steps:,}")
        last.reopen()

    if changed or stored["record"]["data"] != fingerprints:
        folder.report.unlink(missing_ok=True)
        # Before its first checkpoint, a stage has only what it can make again.
        for name in set(stored["stages"]) - set(begun):
            shutil.rmtree(folder.stage(name).path, ignore_errors=True)
        if not begun:
            shutil.rmtree(folder.new_model, ignore_errors=True)


def _same(stored: Any, setting: Any) -> bool:
    """Compares a stored setting with today's. "All guards" is the same setting, though there are more of them now."""
    return bool(stored == setting or (stored, setting) == ([*FIRST_GUARDS], [*get_args(Guard)]))


def _within(key: str, *sections: str) -> bool:
    return any(key == section or key.startswith(f"{section}.") for section in sections)


def _flatten(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        is_section = isinstance(value, dict) and key != "mix"
        flat |= _flatten(value, f"{prefix}{key}.") if is_section else {f"{prefix}{key}": value}
    return flat
