"""Reads and checks all that a run needs. Ray has not started yet, so mistakes show within seconds."""

from dataclasses import dataclass
from pathlib import Path

from rlmt.common.errors import UserError
from rlmt.common.files import atomic_folder
from rlmt.common.progress import Progress
from rlmt.common.remote import fetch, is_remote, local_path, store
from rlmt.config.rewards import RewardSpec
from rlmt.config.run import RunConfig
from rlmt.config.scratch import Scratch
from rlmt.data.corpus import Corpus
from rlmt.data.splits import read_splits
from rlmt.evaluation.metrics import comet_reward
from rlmt.evaluation.translating import require_references
from rlmt.models.card import Card, open_model
from rlmt.models.scratch import create_model
from rlmt.rewards.build import check_reward
from rlmt.stages import preferences

TUNING_STAGES = ("sft", "simcl", "ppo", "dpo")


@dataclass(frozen=True)
class Inputs:
    train: Corpus
    dev: Corpus
    tests: dict[str, Corpus]

    @property
    def fingerprints(self) -> dict[str, str]:
        tests = {f"test {name}": corpus.fingerprint for name, corpus in self.tests.items()}
        return {"train": self.train.fingerprint, "dev": self.dev.fingerprint, **tests}


def stage_rewards(config: RunConfig) -> dict[str, RewardSpec]:
    rewards = {"simcl": config.simcl.reward, "ppo": config.ppo.reward}
    if config.preferences.ranked_by == "metric":
        rewards["preferences"] = config.preferences.metric
    # Workers do not start in the user's folder.
    return {name: rewards[name].anchored(Path.cwd()) for name in config.stages if name in rewards}


def read_inputs(config: RunConfig, progress: Progress) -> Inputs:
    if is_remote(config.output) and {"preferences", "reward_model", "dpo"} & set(config.stages):
        raise UserError("output: the preference database needs a folder on a disk, not a remote address")
    data = config.data
    if (
        data.dev is None
        and isinstance(config.model, str)
        and (held_out := fetch(local_path(config.model) / "dev.jsonl")).is_file()
    ):
        data = data.model_copy(update={"dev": str(held_out)})
    splits = read_splits(data, config.languages, config.seed)
    for corpus in (splits.dev, *splits.tests.values()):
        require_references(corpus)
    has_references = bool(splits.train.reference_counts.any())
    if not has_references and ("sft" in config.stages or ("simcl" in config.stages and config.simcl.xent_weight)):
        raise UserError("data.train has no reference translations, which sft needs, and simcl unless xent_weight is 0")
    for name, spec in stage_rewards(config).items():
        earlier = config.stages[: config.stages.index(name)]  # type: ignore[arg-type]
        check_reward(spec, config.languages, has_references, has_reward_model="reward_model" in earlier)
    if config.comet:
        check_reward(comet_reward(config.comet), config.languages, has_references=True, has_reward_model=False)
    if "preferences" in config.stages:
        preferences.check(config.preferences, config.languages)

    if isinstance(config.model, str):
        open_model(config.model, config.languages.source, config.languages.target)
    if "reward_model" in config.stages:
        from rlmt.stages import reward_model

        reward_model.check(config.reward_model, config.languages, [texts[0] for texts in splits.dev.references])
    for line in splits.summary():
        progress.note(line)
    return Inputs(splits.train, splits.dev, splits.tests)


def open_start(config: RunConfig, inputs: Inputs, new_model_folder: Path) -> Card:
    model = config.model if isinstance(config.model, str) else new_model_folder
    if isinstance(config.model, Scratch) and not new_model_folder.exists():
        with atomic_folder(new_model_folder) as partial:
            create_model(config.model, inputs.train, config.languages, config.seed, partial)
        store(new_model_folder)
    card = open_model(model, config.languages.source, config.languages.target)
    return card.model_copy(update={"prompt": config.prompt or card.prompt, "search": config.search or card.search})
