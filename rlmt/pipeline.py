"""A run: each stage in turn, from the model that the one before chose, and then the report."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

from rlmt.config.rewards import RewardSpec
from rlmt.config.run import RunConfig
from rlmt.data.examples import Examples
from rlmt.data.preferences.database import PreferenceDatabase
from rlmt.data.preferences.records import digest
from rlmt.errors import UserError
from rlmt.evaluation.comparison import compare
from rlmt.evaluation.report import Report
from rlmt.evaluation.translating import translate_corpus
from rlmt.inputs import TUNING_STAGES, Inputs, stage_rewards
from rlmt.models.card import Card, locate_model
from rlmt.models.codec import Codec
from rlmt.models.size import ModelSize, model_size
from rlmt.progress import Progress
from rlmt.rewards.build import needs_references
from rlmt.run import RunFolder
from rlmt.stages import preferences, reward_model
from rlmt.stages.folder import StageFolder
from rlmt.stages.journal import read_journal
from rlmt.stages.ppo import PpoStage
from rlmt.stages.protocols import Figures, Generator, Reference, Scorer, Stage
from rlmt.stages.sft import SftStage
from rlmt.stages.simcl import SimclStage
from rlmt.stages.tuning import Workbench

_STAGES: dict[str, Any] = {"sft": SftStage, "simcl": SimclStage, "ppo": PpoStage}


class Crew(Protocol):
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
    roles = {"trainer", "rollout"} | ({"reward"} if stage_rewards(config) else set())
    return roles | ({"reference"} if "ppo" in config.stages and not config.ppo.lora else set())


class Pipeline:
    def __init__(
        self,
        config: RunConfig,
        start: Card,
        inputs: Inputs,
        examples: Examples,
        run: RunFolder,
        crew: Crew,
        progress: Progress,
    ) -> None:
        self._config, self._inputs, self._examples = config, inputs, examples
        self._run, self._crew, self._progress = run, crew, progress
        self._start = self._current = start
        self._dev_scores: Figures | None = None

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
                self._current = self._current.at(folder.model)
                self._dev_scores = result["dev"]
            if name != "preferences":
                self._progress.note(_outcome(name, result))
            if name == "reward_model" and not result["step"] and name != self._config.stages[-1]:
                raise UserError("the reward model did no better than chance on dev: give a new run more rankings")
        tests = {}
        if self._current is not self._start:
            self._run.hand_on(self._current.folder)
            before, after = self._translate_tests(self._start), self._translate_tests(self._current)
            for test, corpus in self._inputs.tests.items():
                tests[test] = compare(
                    corpus, self._config.languages.target, {"start": before[test], "result": after[test]}
                )
        report = Report(tests, results, {name: read_journal(self._run.stage(name).path) for name in results})
        report.write(self._run.path)
        return report

    def _tune(self, name: str, folder: StageFolder) -> None:
        config, crew, settings = self._config, self._crew, getattr(self._config, name)
        spec = stage_rewards(config).get(name)
        bench = Workbench(
            start=self._current,
            examples=self._examples,
            dev=self._inputs.dev,
            seed=config.seed,
            folder=folder.path,
            progress=crew.progress,
            generator=crew.generator(self._current),
            reward=self._reward(name),
            reward_needs_references=spec is None or needs_references(spec, config.languages),
            reference=crew.reference(self._current) if name == "ppo" and not settings.lora else None,
            overlap=crew.overlaps,
            start_scores=self._dev_scores,
        )
        size = model_size(self._current.folder, settings.lora.rank if settings.lora else None)
        crew.train(_STAGES[name](settings, bench), folder, size)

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
        stage.state["rankings"] = digest(database.training_rankings())
        if (saved := folder.checkpoint_state()) and saved["stage"]["rankings"] != stage.state["rankings"]:
            self._progress.note("reward_model: the rankings have changed since its checkpoint, so it starts again")
            shutil.rmtree(folder.path)
        self._crew.train(stage, folder, model_size(locate_model(config.reward_model.encoder)))

    def _reward(self, stage: str) -> Scorer | None:
        spec = stage_rewards(self._config).get(stage)
        return self._crew.reward(spec, self._run.stage("reward_model").model) if spec else None

    def _translate_tests(self, card: Card) -> dict[str, list[str]]:
        if not (tests := self._inputs.tests):
            return {}
        generator, codec = self._crew.generator(card), Codec(card)
        return {
            name: translate_corpus(tests[name], codec, generator.candidates, self._progress, name) for name in tests
        }


def _outcome(name: str, result: dict[str, Any]) -> str:
    metric = result["metric"]
    if not result["step"]:
        return f"{name}: no step beat the start on dev ({metric} {result['start'][metric]:.2f}), so the start is kept"
    return (
        f"{name}: kept step {result['step']}, dev {metric} {result['start'][metric]:.2f} -> {result['dev'][metric]:.2f}"
    )
