"""Reads and checks all that a run needs. Ray has not started yet, so mistakes show within seconds."""

from collections.abc import Iterator
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory

import numpy as np

from rlmt.common.errors import UserError
from rlmt.common.files import atomic_folder
from rlmt.common.progress import Progress
from rlmt.common.remote import fetch, is_remote, store
from rlmt.config.rewards import RewardSpec
from rlmt.config.scratch import Scratch
from rlmt.config.stages import OVERLAP_METRICS
from rlmt.data.corpus import Corpus
from rlmt.data.reader import read_corpus
from rlmt.data.splits import History, Splits, read_splits
from rlmt.evaluation.metrics import comet_reward
from rlmt.evaluation.translating import require_references
from rlmt.models.card import Card, open_model
from rlmt.models.codec import Codec
from rlmt.models.scratch import create_model
from rlmt.models.vocabulary import extend_model, listed, missing_characters
from rlmt.preferences import PreferenceDatabase, exchange
from rlmt.preferences.feedback import as_corpus, read_feedback
from rlmt.rewards.build import check_reward, needs_references
from rlmt.run.config import RunConfig
from rlmt.run.folder import RunFolder, run_of
from rlmt.stages.registry import STAGES


def stage_rewards(config: RunConfig) -> dict[str, RewardSpec]:
    """Gives each stage's reward with absolute paths, as workers do not start in the user's folder."""
    cache = RunFolder(config.output).cache
    return {name: _anchored(needs.reward, config, cache) for name, needs in config.needs.items() if needs.reward}


def _anchored(reward: RewardSpec, config: RunConfig, cache: Path | None = None) -> RewardSpec:
    return reward.anchored(Path.cwd(), cache, config.glossary)


def selecting_rewards(config: RunConfig) -> dict[str, RewardSpec]:
    """Gives the rewards that select a stage's model and are not its own."""
    named = {name: settings.metric_reward for name, settings in config.tuning.items()}
    return {name: _anchored(reward, config) for name, reward in named.items() if reward}


def describe_stages(config: RunConfig) -> Iterator[str]:
    """Says of each stage that trains what it optimises, and what selects its model."""
    for name, needs in config.needs.items():
        if STAGES[name].gives == "rankings":
            continue
        metric = config.tuning[name].metric if name in config.tuning else "accuracy on held-out rankings"
        selects = {"reward": "that reward on dev", "agreement": "agreement with the feedback"}.get(metric, metric)
        if name in config.tuning:
            selects += " on dev" if metric in OVERLAP_METRICS else ", unless faults or drift rise too far"
        objective = f"the reward {needs.reward}" if needs.reward else STAGES[name].objective
        yield f"{name}: optimises {objective}; selects by {selects}"


def read_inputs(config: RunConfig, progress: Progress) -> Splits:
    uses_rankings = any(needs.rankings or STAGES[name].gives == "rankings" for name, needs in config.needs.items())
    if uses_rankings and is_remote(config.output):
        raise UserError("output: the preference database needs a folder on a disk, not a remote address")
    languages = config.languages
    splits = read_splits(config.data, languages, config.seed, _history(config))
    for corpus in splits.tests.values():
        require_references(corpus)
    has_references, has_reward_model = bool(splits.train.reference_counts.any()), False
    for name, needs in config.needs.items():
        settings = config.tuning.get(name)
        # What people wrote in the feedback are references too.
        has_any = has_references or bool(settings and settings.add_feedback and config.has_feedback(name))
        if needs.references and not has_any:
            raise UserError(f"data.train has no reference translations, which the cross-entropy of {name} needs")
        if needs.reward:
            check_reward(_anchored(needs.reward, config), languages, has_any, has_reward_model)
        if settings:
            _check_metric(config, name, splits.dev, has_reward_model)
        has_reward_model |= STAGES[name].gives == "reward_model"
    if config.comet:
        check_reward(comet_reward(config.comet), languages, has_references=True, has_reward_model=False)
    if isinstance(config.model, str):
        open_model(config.model, languages.source, languages.target)
    for name in config.stages:
        if check := STAGES[name].check:
            resolve_name(check)(config.section(name), languages, splits.dev)
    for line in (*splits.summary(), *describe_stages(config)):
        progress.note(line)
    return splits


def _check_metric(config: RunConfig, stage: str, dev: Corpus, has_reward_model: bool) -> None:
    metric = config.tuning[stage].metric
    if metric == "agreement" and not config.has_feedback(stage):
        raise UserError(f"{stage}.metric: agreement needs rankings or corrections, so put the preferences stage first")
    if metric in OVERLAP_METRICS and not config.has_feedback(stage):
        require_references(dev)
    if reward := (stage_rewards(config) if metric == "reward" else selecting_rewards(config)).get(stage):
        check_reward(reward, config.languages, True, has_reward_model)
        if needs_references(reward, config.languages):
            require_references(dev)


def open_base(config: RunConfig, train: Corpus, folder: RunFolder, progress: Progress) -> Card:
    """Opens the run's base model. One that is new, or needs more characters, is first written into the run's folder."""
    start, is_new = folder.new_model, isinstance(config.model, Scratch)
    # A stage that has begun goes on with the model that it has.
    if not start.exists() and (is_new or not folder.begun_stages()):
        _write_start(config, train, start, progress)
    model = start if start.exists() else str(config.model)
    card = open_model(model, config.languages.source, config.languages.target)
    return card.model_copy(update={"prompt": config.prompt or card.prompt, "search": config.search or card.search})


def _write_start(config: RunConfig, train: Corpus, start: Path, progress: Progress) -> None:
    """Writes the base model, unless the model that the config names will do as it is."""
    with TemporaryDirectory() as untrained:
        if isinstance(config.model, Scratch):
            create_model(config.model, train, config.languages, config.seed, Path(untrained))
        named = config.model if isinstance(config.model, str) else None
        card = open_model(named or untrained, config.languages.source, config.languages.target)
        if characters := missing_characters(Corpus.join([train, _corrections(config)]), Codec(card)):
            progress.note(f"added to the model's vocabulary: {listed(characters)}")
        if characters or not named:
            with atomic_folder(start) as partial:
                extend_model(card, characters, partial)
            store(start)


def _corrections(config: RunConfig) -> Corpus:
    """Reads the corrections that the run will import. To reproduce them, the model needs all their letters."""
    files = [path for name in config.stages for path in getattr(config.section(name), "files", ())]
    with TemporaryDirectory() as folder:
        database = PreferenceDatabase(Path(folder), config.languages)
        for path in files:
            exchange.store(database, exchange.open_preferences(path, languages=database.languages))
        return as_corpus([each for each in read_feedback(database)[0] if each.is_correction])


def _history(config: RunConfig) -> History:
    """Reads what the base model's run, and this run's earlier attempts, have stored about their data."""

    def dev_of(run: RunFolder) -> Corpus | None:
        wanted = config.data.dev is None and fetch(run.dev).is_file()
        return read_corpus(str(run.dev), config.languages) if wanted else None

    own = RunFolder(config.output)
    own_dev, stored = dev_of(own) if own.begun_stages() else None, own.stored_config()
    # The first format kept one reference for each source: such a dev set is drawn again.
    if own_dev and stored and own_dev.fingerprint != stored["record"]["data"]["dev"]:
        own_dev = None
    earlier = run_of(config.model) if isinstance(config.model, str) else None
    if earlier and fetch(earlier.trained).is_file():
        return History(np.load(earlier.trained), own_dev=own_dev)
    return History(held_out=dev_of(earlier) if earlier else None, own_dev=own_dev)
