"""A run: each stage in turn, from the model that the one before chose, and then the report."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

from rlmt.common.errors import UserError
from rlmt.common.progress import Progress
from rlmt.config.rewards import RewardSpec
from rlmt.config.run import RunConfig
from rlmt.data.corpus import Corpus
from rlmt.data.keys import Keys
from rlmt.evaluation.comparison import compare
from rlmt.evaluation.length_penalty import tune_length_penalty
from rlmt.evaluation.metrics import comet_reward, corpus_score
from rlmt.evaluation.outputs import Output, run_test
from rlmt.evaluation.report import Report
from rlmt.evaluation.translating import translate_corpus
from rlmt.models.card import Card, locate_model
from rlmt.models.codec import Codec
from rlmt.models.size import ModelSize, model_size
from rlmt.preferences.database import PreferenceDatabase
from rlmt.preferences.rankings import outside, scored_texts
from rlmt.preferences.records import digest
from rlmt.rewards.build import needs_references
from rlmt.run.folder import RunFolder
from rlmt.run.inputs import TUNING_STAGES, Inputs, stage_rewards
from rlmt.stages import preferences, reward_model
from rlmt.stages.dpo import DpoStage
from rlmt.stages.ppo import PpoStage
from rlmt.stages.sft import SftStage
from rlmt.stages.simcl import SimclStage
from rlmt.training.examples import Examples
from rlmt.training.folder import StageFolder
from rlmt.training.metrics import read_metrics
from rlmt.training.policy_stage import StageContext
from rlmt.training.protocols import Generator, Metrics, Reference, Scorer, Stage

_STAGES: dict[str, Any] = {"sft": SftStage, "simcl": SimclStage, "ppo": PpoStage, "dpo": DpoStage}


class Backend(Protocol):
    """Where the work runs. Asking for a generator, reward or reference again replaces the one before."""

    @property
    def progress(self) -> Progress:
        """For the ranks."""

    @property
    def overlaps(self) -> bool: ...

    def generator(self, card: Card) -> Generator: ...

    def reward(self, spec: RewardSpec, reward_model: Path) -> Scorer: ...

    def reference(self, card: Card) -> Reference: ...

    def train(self, stage: Stage, folder: StageFolder, size: ModelSize) -> None: ...


def roles_needed(config: RunConfig) -> set[str]:
    roles = {"trainer", "rollout"} | ({"reward"} if stage_rewards(config) or config.comet else set())
    tunings = [getattr(config, name) for name in config.stages if name in TUNING_STAGES]
    return roles | ({"reference"} if any(settings.needs_reference_model for settings in tunings) else set())


class Pipeline:
    def __init__(
        self,
        config: RunConfig,
        start: Card,
        inputs: Inputs,
        examples: Examples,
        run: RunFolder,
        crew: Backend,
        progress: Progress,
    ) -> None:
        self._config, self._inputs, self._examples = config, inputs, examples
        self._run, self._crew, self._progress = run, crew, progress
        self._start = self._current = start
        self._dev_scores: Metrics | None = None

    def run(self) -> Report:
        results: dict[str, dict[str, Any]] = {}
        for name in self._config.stages:
            folder = self._run.stage(name)
            if folder.result is not None and not name == self._config.stages[-1] == "preferences":
                self._progress.note(f"{name}: finished earlier")
            elif name == "preferences":
                self._collect_preferences(folder)
            elif name == "reward_model":
                self._learn_reward(folder)
            else:
                self._tune(name, folder)
            results[name] = result = folder.result or {}
            if name in TUNING_STAGES:
                penalty = result["dev"].get("length_penalty", self._current.search.length_penalty)
                self._current = self._current.at(folder.model).searching(length_penalty=penalty)
                self._dev_scores = result["dev"]
            if name != "preferences":
                self._progress.note(_outcome(name, result))
            if name == "reward_model" and not result["step"] and name != self._config.stages[-1]:
                raise UserError("the reward model did no better than chance on dev: give a new run more rankings")
        tests, length_penalty = {}, None
        if self._current is not self._start:
            length_penalty = self._choose_length_penalty()
            self._run.hand_on(self._current)
            after, before = self._run_tests(self._current), self._run_tests(self._start)
            for test, corpus in self._inputs.tests.items():
                outputs = {"start": before[test], "result": after[test]}
                tests[test] = compare(corpus, self._config.languages.target, outputs)
        journals = {name: read_metrics(self._run.stage(name).path) for name in results}
        report = Report(tests, results, journals, length_penalty)
        report.write(self._run.path)
        return report

    def _tune(self, name: str, folder: StageFolder) -> None:
        config, crew, settings = self._config, self._crew, getattr(self._config, name)
        spec = stage_rewards(config).get(name)
        bench = StageContext(
            start=self._current,
            examples=self._examples,
            dev=self._inputs.dev,
            seed=config.seed,
            folder=folder.path,
            progress=crew.progress,
            generator=crew.generator(self._current),
            reward=self._reward(name),
            reward_needs_references=spec is None or needs_references(spec, config.languages),
            reference=crew.reference(self._current) if settings.needs_reference_model else None,
            overlap=crew.overlaps,
            start_scores=self._dev_scores,
            chooses_length_penalty=self._chooses_length_penalty,
        )
        size = model_size(self._current.folder, settings.lora.rank if settings.lora else None)
        if name == "dpo":
            rankings = PreferenceDatabase(self._run.path, config.languages).training_rankings()
            held_out = Keys(Corpus.join([self._inputs.dev, *self._inputs.tests.values()]))
            stage = _STAGES[name](settings, bench, outside(scored_texts(rankings, config.languages.target), held_out))
            self._restart_if_rankings_changed(stage, folder)
        else:
            stage = _STAGES[name](settings, bench)
        crew.train(stage, folder, size)

    def _collect_preferences(self, folder: StageFolder) -> None:
        config, generator, codec = self._config, self._crew.generator(self._current), Codec(self._current)

        def generate(sources: Sequence[str]) -> list[list[str]]:
            lengths = map(len, codec.encode_sources(sources))
            fitting = [
                source for source, length in zip(sources, lengths, strict=True) if length <= self._examples.max_tokens
            ]
            found = dict(zip(fitting, generator.candidates(fitting, config.preferences.search), strict=True))
            return [[candidate.text for candidate in found.get(source, [])] for source in sources]

        database, reward = PreferenceDatabase(self._run.path, config.languages), self._reward("preferences")
        train, progress = self._inputs.train, self._progress
        folder.finish(
            preferences.collect(
                config.preferences, database, train, config.seed, progress, generate, reward, self._current.folder
            )
        )

    def _learn_reward(self, folder: StageFolder) -> None:
        config, held_out = self._config, [self._inputs.dev, *self._inputs.tests.values()]
        database = PreferenceDatabase(self._run.path, config.languages)
        stage = reward_model.prepare(
            config.reward_model, database, config.languages, held_out, config.seed, self._progress
        )
        self._restart_if_rankings_changed(stage, folder)
        self._crew.train(stage, folder, model_size(locate_model(config.reward_model.encoder)))

    def _restart_if_rankings_changed(self, stage: Stage, folder: StageFolder) -> None:
        stage.state["rankings"] = digest(PreferenceDatabase(self._run.path).training_rankings())
        if (saved := folder.checkpoint_state()) and saved["stage"]["rankings"] != stage.state["rankings"]:
            self._progress.note(f"{stage.name}: the rankings have changed since its checkpoint, so it starts again")
            shutil.rmtree(folder.path)

    def _reward(self, stage: str) -> Scorer | None:
        spec = stage_rewards(self._config).get(stage)
        return self._crew.reward(spec, self._run.stage("reward_model").model) if spec else None

    @property
    def _chooses_length_penalty(self) -> bool:
        search = self._start.search
        return not self._config.search and search.method != "sample" and search.candidates > 1

    def _choose_length_penalty(self) -> dict[str, Any] | None:
        """A stage has done so for its last weights, but not for its start or an earlier step."""
        config, card, dev = self._config, self._current, self._inputs.dev
        if not self._chooses_length_penalty:
            return None
        assert self._dev_scores
        metric = [getattr(config, name).metric for name in config.stages if name in TUNING_STAGES][-1]
        if "length_penalty" in self._dev_scores:
            return {"value": card.search.length_penalty, "metric": metric, "dev": self._dev_scores[metric]}
        generator = self._crew.generator(card)

        def score_at(penalty: float) -> float:
            codec, task = Codec(card.searching(length_penalty=penalty)), f"length penalty {penalty}"
            translations = translate_corpus(dev, codec, generator.candidates, self._progress, task)
            return corpus_score(metric, translations, dev.references, config.languages.target).value

        penalty, score = tune_length_penalty(score_at, card.search.length_penalty, self._dev_scores[metric])
        self._progress.note(f"length penalty: {penalty}, dev {metric} {score:.2f}")
        self._current = card.searching(length_penalty=penalty)
        return {"value": penalty, "metric": metric, "dev": score}

    def _run_tests(self, card: Card) -> dict[str, Output]:
        if not (tests := self._inputs.tests):
            return {}
        candidates, codec = self._crew.generator(card).candidates, Codec(card)
        comet = self._crew.reward(comet_reward(name), self._run.path) if (name := self._config.comet) else None
        return {name: run_test(tests[name], codec, candidates, comet, self._progress, name) for name in tests}


def _outcome(name: str, result: dict[str, Any]) -> str:
    metric = result["metric"]
    if not result["step"]:
        return f"{name}: no step beat the start on dev ({metric} {result['start'][metric]:.2f}), so the start is kept"
    return (
        f"{name}: kept step {result['step']}, dev {metric} {result['start'][metric]:.2f} -> {result['dev'][metric]:.2f}"
    )
