"""A run: each stage in turn, from the model that the one before selected, and then the report."""

import shutil
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from pkgutil import resolve_name
from typing import Any

from rlmt.common.errors import UserError
from rlmt.common.progress import Progress
from rlmt.data.corpus import Corpus
from rlmt.data.glossary import read_glossary
from rlmt.data.keys import Keys
from rlmt.evaluation.comparison import compare
from rlmt.evaluation.dev_set import DevSet, as_scored
from rlmt.evaluation.following import Following
from rlmt.evaluation.metrics import comet_reward
from rlmt.evaluation.outputs import Output, run_test
from rlmt.evaluation.report import BASE, SELECTED, Report, Setup
from rlmt.evaluation.translating import translate_corpus
from rlmt.models.card import Card
from rlmt.models.codec import Codec
from rlmt.preferences.database import PreferenceDatabase
from rlmt.preferences.feedback import Feedback, read_feedback
from rlmt.preferences.rankings import ScoredTexts, outside
from rlmt.rewards.build import needs_references
from rlmt.run.backend import Backend
from rlmt.run.config import RunConfig
from rlmt.run.folder import RunFolder
from rlmt.run.inputs import open_base, read_inputs, selecting_rewards, stage_rewards
from rlmt.run.resuming import reconcile, with_first_defaults
from rlmt.stages.registry import STAGES
from rlmt.training.examples import Examples, tokenize
from rlmt.training.metrics import read_metrics
from rlmt.training.protocols import Metrics, Workers
from rlmt.training.stage import StageContext
from rlmt.translation.memory import Memory


class Pipeline:
    def __init__(self, config: RunConfig, progress: Progress) -> None:
        self._config, self._progress, self._folder = config, progress, RunFolder(config.output)
        self._translators = list(config.tuning)

    def run(self, start_backend: Callable[[], AbstractContextManager[Backend]]) -> Report:
        """Runs or resumes the stages. The backend starts only if there is work, and once all has been checked."""
        folder = self._folder
        with folder.locked():
            config = self._config = with_first_defaults(self._config, folder.first_format_stages())
            self._splits = read_inputs(config, self._progress)
            self._glossary = read_glossary(config.glossary, config.languages) if config.glossary else None
            self._memory = Memory(config.memory, config.languages) if config.memory else None
            reconcile(folder, config, self._splits.fingerprints, lambda name: self._stage(name).steps)
            if report := self._earlier_report():
                self._progress.note("this run has finished earlier")
                return report
            folder.record(config, self._splits)
            if self._examples.overlong:
                limit = self._examples.max_tokens
                self._progress.note(f"skipped {self._examples.overlong:,} training pairs of over {limit} tokens")
            if unknown := self._examples.has_unknown.sum():
                self._progress.note(f"skipped {unknown:,} training pairs with characters that the tokenizer lacks")
            folder.store()
            with start_backend() as backend:
                backend.require_visible(folder.config, "the output folder")
                if not self._base.hub_name:
                    backend.require_visible(self._base.folder / "config.json", "the model")
                report = self._report(backend, {name: self._run_stage(backend, name) for name in config.stages})
            # Only the last stage can be lengthened.
            for name in config.stages[:-1]:
                folder.stage(name).prune()
            shutil.rmtree(folder.cache, ignore_errors=True)
            report.write(folder.path)
            folder.store()
            return report

    def _run_stage(self, backend: Backend, name: str) -> dict[str, Any]:
        folder, gives = self._folder.stage(name), STAGES[name].gives
        if self._has_finished(name):
            self._progress.note(f"{name}: finished earlier")
        else:
            # The actors load their models while the stage is built.
            workers, stage = self._workers(backend, name), self._stage(name)
            if gives == "rankings":
                folder.finish(stage.run(workers))
            else:
                backend.train(stage, workers)
        result = folder.result or {}
        if gives != "rankings":
            self._progress.note(_outcome(name, result))
        if gives == "reward_model" and not result["step"] and name != self._config.stages[-1]:
            raise UserError("the reward model did no better than chance on dev: give a new run more rankings")
        return result

    def _stage(self, name: str) -> Any:
        config, needs, reward = self._config, self._config.needs[name], stage_rewards(self._config).get(name)
        rankings, feedback, examples = self._rankings(name), None, self._examples
        if settings := config.tuning.get(name):
            feedback = self._feedback(name, rankings)
            if feedback and settings.add_feedback:
                limit = examples.max_tokens
                examples += tokenize(feedback.corpus(), Codec(self._base), self._folder.cache, limit)
        context = StageContext(
            folder=self._folder.stage(name),
            base=self._model_before(name),
            train=self._splits.train,
            examples=examples,
            dev=self._splits.dev,
            seed=config.seed,
            progress=self._progress,
            rankings=rankings,
            needs_references=needs.references or bool(reward and needs_references(reward, config.languages)),
            tunes_length_penalty=self._tunes_length_penalty,
            feedback=feedback,
            added_examples=len(examples) - len(self._examples),
        )
        return resolve_name(STAGES[name].implementation)(config.section(name), context)

    def _workers(self, backend: Backend, name: str) -> Workers:
        needs, base, reward = self._config.needs[name], self._model_before(name), stage_rewards(self._config).get(name)
        learned = next((each for each in self._config.stages if STAGES[each].gives == "reward_model"), "")
        reward_model, selecting = self._folder.stage(learned).model, selecting_rewards(self._config).get(name)
        # The stage's own reward comes last, as the actors load the latest in advance.
        metric = backend.reward(selecting, reward_model) if selecting else None
        own = backend.reward(reward, reward_model) if reward else None
        return Workers(
            backend.progress,
            generator=backend.generator(base) if needs.generator else None,
            reward=own,
            reference=backend.reference(base) if needs.reference_model else None,
            overlap=backend.overlaps,
            llm=backend.llm() if STAGES[name].gives == "rankings" else None,
            metric=own if name in self._translators and self._config.tuning[name].metric == "reward" else metric,
        )

    def _feedback(self, name: str, rankings: Sequence[ScoredTexts]) -> Feedback | None:
        share = self._config.tuning[name].dev_share
        return Feedback.split(rankings, share, self._config.seed, self._splits.train) if rankings else None

    def _rankings(self, name: str) -> list[ScoredTexts]:
        """Leaves out the sources of dev and test, which the translator would learn from them or from their reward."""
        if STAGES[name].gives == "rankings" or not self._config.has_feedback(name):
            return []
        splits = self._splits
        decided, ties = read_feedback(PreferenceDatabase(self._folder.path, self._config.languages))
        usable = outside(decided, Keys(Corpus.join([splits.whole_dev, *splits.tests.values()])))
        for count, reason in (ties, "are all ties"), (len(decided) - len(usable), "are held out"):
            if count:
                self._progress.note(f"{name}: {count:,} rankings {reason}, and are not learned from")
        pinned = self._folder.stage(name).pin_rankings(usable)
        if [each.scores for each in pinned] != [each.scores for each in usable]:
            self._progress.note(
                f"{name}: goes on with the {len(pinned):,} rankings that it began with. A new run with"
                f" preferences.files={self._folder} learns from the newer ones too."
            )
        return pinned

    def _report(self, backend: Backend, results: dict[str, dict[str, Any]]) -> Report:
        """Makes the selected model the run's, tests it against the base model, and saves the translations of both."""
        config, splits, outputs, systems, length_penalty = self._config, self._splits, {}, {}, None
        following = None
        if self._translators:
            first, last = results[self._translators[0]], results[self._translators[-1]]
            base, _ = self._tuned(backend, self._base, first["start"], last["metric"])
            selected, scores = self._tuned(backend, self._model_before(None), last["dev"], last["metric"])
            if "length_penalty" in scores:
                length_penalty = {"value": scores["length_penalty"], "base": base.search.length_penalty}
                length_penalty |= {"metric": last["metric"], "dev": scores[last["metric"]]}
            self._folder.keep_model(selected, self._glossary, self._memory)
            rankings = self._folder.stage(self._translators[-1]).rankings
            feedback = self._feedback(self._translators[-1], rankings)
            asked = Following.corpus(feedback, splits.dev) if feedback else None
            (after, new), (before, old) = self._test(backend, selected, asked), self._test(backend, base, asked)
            if feedback:
                following = Following.of(feedback, splits.dev, old, new, config.languages.target)
            outputs = {name: {BASE: before[name], SELECTED: after[name]} for name in splits.tests}
            origin = config.model if isinstance(config.model, str) else "a new Transformer"
            systems = {BASE: origin, SELECTED: f"{config.output.rstrip('/')}/{self._folder.model.name}"}
        corpora, languages, dev = {name: splits.tests[name] for name in outputs}, config.languages, config.data.dev
        training = {"train": (config.data.train, len(splits.train)), "dev": ([dev] if dev else [], len(splits.dev))}
        sizes = {name: len(corpus) for name, corpus in corpora.items()}
        report = Report(
            {name: compare(corpus, languages.target, outputs[name]) for name, corpus in corpora.items()},
            results,
            {name: read_metrics(self._folder.stage(name).path) for name in results},
            length_penalty,
            Setup(languages.source, languages.target, systems, sizes, config.output, training),
            following,
        )
        report.write_translations(self._folder.path, corpora, outputs)
        return report

    def _tuned(self, backend: Backend, card: Card, scores: Metrics, metric: Any) -> tuple[Card, Metrics]:
        """Gives the card with its tuned length penalty, which the first format's results do not all have."""
        dev = DevSet(self._splits.dev, metric, self._tunes_length_penalty)
        if dev.tunes_length_penalty and dev.is_plain and "length_penalty" not in scores:
            scores = dev.score(card, backend.generator(card).candidates, self._progress)
        return as_scored(card, scores), scores

    def _test(self, backend: Backend, card: Card, asked: Corpus | None) -> tuple[dict[str, Output], list[str]]:
        """Gives a model's output on each test set, and its translations of `asked`."""
        if not ((tests := self._splits.tests) or asked):
            return {}, []
        candidates, codec, progress = backend.generator(card).candidates, Codec(card), self._progress
        comet = backend.reward(comet_reward(name), self._folder.path) if (name := self._config.comet) else None
        outputs = {name: run_test(tests[name], codec, candidates, comet, progress, name) for name in tests}
        return outputs, translate_corpus(asked, codec, candidates, progress, "feedback") if asked else []

    def _model_before(self, stage: str | None) -> Card:
        """Gives the translator that the stages before `stage` have selected, or with None all the stages."""
        card, stages = self._base, self._config.stages
        for name in stages[: stages.index(stage) if stage else None]:
            if name in self._translators:
                folder = self._folder.stage(name)
                card = as_scored(card.at(folder.model), (folder.result or {})["dev"])
        return card

    def _has_finished(self, name: str) -> bool:
        # Until a stage learns from them, rankings can be added to.
        is_open = STAGES[name].gives == "rankings" and name == self._config.stages[-1]
        return self._folder.stage(name).result is not None and not is_open

    def _earlier_report(self) -> Report | None:
        folder, stages = self._folder, self._config.stages
        has_model = (folder.model / "config.json").exists() or not self._translators
        if not (folder.report.exists() and has_model and all(map(self._has_finished, stages))):
            return None
        report = Report.read(folder.path)
        return report if report.stages == {name: folder.stage(name).result for name in stages} else None

    @cached_property
    def _base(self) -> Card:
        return open_base(self._config, self._splits.train, self._folder, self._progress)

    @cached_property
    def _examples(self) -> Examples:
        codec = Codec(self._base)
        limit = min(self._config.data.max_tokens, codec.max_tokens)
        return tokenize(self._splits.train, codec, self._folder.cache, limit, self._progress)

    @property
    def _tunes_length_penalty(self) -> bool:
        search = self._base.search
        return not self._config.search and search.method != "sample" and search.candidates > 1


def _outcome(name: str, result: dict[str, Any]) -> str:
    metric, before, after = result["metric"], result["start"][result["metric"]], result["dev"][result["metric"]]
    if not result["step"]:
        return f"{name}: no step beat the base model on dev ({metric} {before:.2f}), so that is kept"
    return f"{name}: selected step {result['step']}, dev {metric} {before:.2f} -> {after:.2f}"
