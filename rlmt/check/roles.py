"""One check for each role. Each goes through the backend, as a run does."""

import json
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
import yaml

import rlmt
from rlmt.check import tiny
from rlmt.check.results import Difference, Process, Result
from rlmt.check.stage import SAMPLING, CheckedStage, sample
from rlmt.common.errors import UserError, describe_error
from rlmt.common.threads import in_background
from rlmt.data.reader import read_corpus
from rlmt.models.codec import Codec
from rlmt.models.policy import TokenGroup
from rlmt.rewards.base import TextGroup
from rlmt.run.backend import Backend
from rlmt.run.config import RunConfig
from rlmt.run.config_file import load_config
from rlmt.training.examples import tokenize
from rlmt.training.folder import StageFolder
from rlmt.training.metrics import read_metrics
from rlmt.training.protocols import Generator, Reference, Scorer, Workers
from rlmt.training.stage import StageContext

Findings = tuple[Sequence[Difference], Sequence[Process]]

# How far results may lie from the CPU's, by precision. Wider limits forgive more rounding, and would miss small faults.
_LIMITS = {"fp32": 2e-3, "bf16": 0.1}
_KNOWN_PAIRS = 4
_CORPUS = Path(rlmt.__file__).parent / "sample/dev.tsv"
_TRAINING = {"steps": 4, "validate_every": 4, "learning_rate": 4e-4, "schedule": "constant", "warmup_steps": 0}
# The CPU's update is plain cross-entropy.
_TRAINING |= {"batch_tokens": 600, "label_smoothing": 0, "dropout": 0}


class Inspector(Protocol):
    """Finds out where processes compute. `actors.inspection` provides it on Ray."""

    def this_process(self, precision: str) -> Process: ...

    def actors(self, role: str, precision: str) -> list[Process]: ...


def write_config(folder: Path, overrides: Sequence[str]) -> RunConfig:
    """Gives the config of a run that needs every role. It is read as any other, so `overrides` are checked."""
    if other := [override for override in overrides if not override.startswith("resources.")]:
        raise UserError(f"'{other[0]}': the check takes only keys under resources, as in resources.trainer.count=2")
    settings = {
        "model": str(folder / "base"),
        "languages": {"source": "en", "target": "de"},
        "data": {"train": str(_CORPUS)},
        "output": str(folder),
        "stages": ["sft", "ppo"],
        "sft": _TRAINING,
        "ppo": {"reward": {f"reward_model:{folder / 'reward'}": 1, "guards": False}},
        "resources": {"zero": 3, "restarts": 0},
    }
    (folder / "config.yaml").write_text(yaml.safe_dump(settings))
    return load_config(folder / "config.yaml", overrides)


def attempt(role: str, check: Callable[[], Findings], seconds: float) -> Result:
    """Runs one check, of which neither an error nor a hang stops the others."""
    started, running = time.monotonic(), in_background(check)
    if wait([running], timeout=seconds).not_done:
        result = Result(role, error=f"no answer within {seconds:g} s; on slow machines, raise --timeout")
    else:
        error = running.exception()
        result = Result(role, error=describe_error(error)) if error else Result(role, *running.result())
    return replace(result, seconds=time.monotonic() - started)


class Checks:
    """The tiny models, and the checks on them."""

    def __init__(self, config: RunConfig, family: str, inspector: Inspector) -> None:
        """Writes the models into the config's output folder."""
        self._config, self._folder, self._inspector = config, Path(config.output), inspector
        self._precision, self._corpus = config.resources.precision, read_corpus(str(_CORPUS), config.languages)
        pairs = [(source, each[0]) for source, each in zip(self._corpus.sources, self._corpus.references, strict=True)]
        texts = [text for pair in pairs for text in pair]
        self._known, self._new = pairs[:_KNOWN_PAIRS], pairs[_KNOWN_PAIRS:]
        self.card = tiny.create_translator(family, config.languages, texts, self._known, self._folder / "base")
        tiny.create_reward_model(config.languages, texts, self._folder / "reward")
        self._codec, self._sources = Codec(self.card), [source for source, _ in self._known]
        sources, targets = self._codec.encode_pairs(*zip(*pairs, strict=True))
        self._groups = [TokenGroup(source, [target]) for source, target in zip(sources, targets, strict=True)]
        self._trained, self._resumed = StageFolder(self._folder / "update"), StageFolder(self._folder / "checkpoint")
        self._generator: Generator | None = None

    def of_a_run(self, backend: Backend) -> dict[str, Callable[[], Findings]]:
        """Gives the checks of a run's roles, in the order in which they must run."""
        # The actors load side by side, as in a run. A future keeps its error for that role's own check.
        with ThreadPoolExecutor(1) as starting:
            generator = starting.submit(backend.generator, self.card)
            reward = starting.submit(backend.reward, self._config.section("ppo").reward, self._folder)
            reference = starting.submit(backend.reference, self.card)
        return {
            "rollout": lambda: self._rollout(generator.result()),
            "reward": lambda: self._reward(reward.result()),
            "reference": lambda: self._reference(reference.result()),
            "update": lambda: self._update(backend),
            "weight sync": self._weight_sync,
            "checkpoint": lambda: self._checkpoint(backend),
        }

    def serving(self, translate: Callable[[list[str]], list[str]]) -> Findings:
        """A server that holds `card` must give the translations that the model knows by heart."""
        pairs = zip(translate(self._sources), self._known, strict=True)
        if wrong := [(served, known) for served, (_, known) in pairs if served != known]:
            raise UserError("the server answered {} in place of {}".format(*map(json.dumps, wrong[0])))
        return [], self._inspector.actors("serving", "auto")

    def _rollout(self, generator: Generator) -> Findings:
        samples = sample(generator, self._sources)
        self._generator = generator
        return self._compare_samples(samples, self.card.folder)

    def _reward(self, reward: Scorer) -> Findings:
        groups = [TextGroup(source, [], [target], [True]) for source, target in self._new]
        scores = np.concatenate(reward.score(groups))
        processes, expected = self._inspector.actors("reward", "fp32"), tiny.rewards(self._folder / "reward", self._new)
        return [_difference("scores", scores, expected, processes)], processes

    def _reference(self, reference: Reference) -> Findings:
        logprobs = np.concatenate(reference.logprobs(self._groups, SAMPLING.temperature))
        expected = self._logprobs(self.card.folder, self._groups, SAMPLING.temperature)
        processes = self._inspector.actors("reference", self._precision)
        return [_difference("log-probs", logprobs, expected, processes)], processes

    def _update(self, backend: Backend) -> Findings:
        stage = self._stage(backend, self._trained, branch=self._resumed)
        backend.train(stage, Workers(backend.progress, self._generator))
        model, settings = tiny.load(self.card.folder), stage.settings
        optimizer = torch.optim.AdamW(
            model.parameters(), settings.peak_rate, (0.9, settings.adam_beta2), weight_decay=0
        )
        batches = [[TokenGroup(e.source_ids, [e.target_ids]) for e in stage.batch(step)] for step in range(stage.steps)]
        norms, ranks = tiny.train(model, optimizer, batches), _ranks(self._trained)
        # AdamW's steps do not show a gradient that is too large by a factor, such as the number of ranks.
        ratios = np.divide([line["grad_norm"] for line in read_metrics(self._trained.path) if "loss" in line], norms)
        expected = tiny.logprobs(model, self._groups).detach().numpy()
        return [
            _difference("relative gradient norms", ratios, np.ones(len(norms)), ranks),
            _difference("log-probs afterwards", self._logprobs(self._trained.model, self._groups), expected, ranks),
        ], ranks

    def _weight_sync(self) -> Findings:
        result = self._trained.result or {}
        if "samples" not in result:
            raise UserError(result.get("sync_error") or f"not run, as the {'rollout' if result else 'update'} failed")
        return self._compare_samples(result["samples"], self._trained.model)

    def _checkpoint(self, backend: Backend) -> Findings:
        """New ranks resume from halfway, and must end where the first ones did."""
        if not self._trained.result:
            raise UserError("not run, as the update failed")
        backend.train(self._stage(backend, self._resumed), Workers(backend.progress))
        if not (self._resumed.result or {})["first_step"]:
            raise UserError("the ranks did not find the checkpoint, and began again")
        resumed, straight = (self._logprobs(folder.model, self._groups) for folder in (self._resumed, self._trained))
        ranks = _ranks(self._resumed)
        return [_difference("log-probs after resuming", resumed, straight, ranks, "an unbroken run's")], ranks

    def _stage(self, backend: Backend, folder: StageFolder, branch: StageFolder | None = None) -> CheckedStage:
        examples = tokenize(self._corpus, self._codec, self._folder / "cache", self._codec.max_tokens)
        context = StageContext(folder, self.card, self._corpus, examples, self._corpus, 0, backend.progress)
        describe = partial(self._inspector.this_process, self._precision)
        return CheckedStage(self._config.section("sft"), context, describe, self._sources, branch)

    def _compare_samples(self, samples: dict[str, Any], model: Path) -> Findings:
        """Devices draw different samples, so it is the log-probabilities that are compared, on the same tokens."""
        sources = self._codec.encode_sources(self._sources)
        groups = [TokenGroup(*group) for group in zip(sources, samples["tokens"], strict=True)]
        expected = self._logprobs(model, groups, SAMPLING.temperature)
        processes = self._inspector.actors("rollout", self._precision)
        return [_difference("log-probs of samples", samples["logprobs"], expected, processes)], processes

    @staticmethod
    @torch.no_grad()
    def _logprobs(model: Path, groups: Sequence[TokenGroup], temperature: float = 1) -> np.ndarray:
        return tiny.logprobs(tiny.load(model), groups, temperature).numpy()


def _ranks(folder: StageFolder) -> list[Process]:
    return [Process(**rank) for rank in (folder.result or {})["ranks"]]


def _difference(
    what: str, values: Any, expected: np.ndarray, processes: Sequence[Process], whose: str = "the CPU's"
) -> Difference:
    """Takes the root mean square, and the limit of the processes' precision."""
    limit = max(_LIMITS[process.precision] for process in processes)
    return Difference(f"{what} differ from {whose} by", float(np.sqrt(np.mean((values - expected) ** 2))), limit)
