"""Runs a study: each arm at each of its settings, the best on dev of each arm on the test sets, and one table.

The same command again resumes. See docs/studies.md.
"""

import argparse
import itertools
import json
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import rlmt  # noqa: F401  # isort: skip  # Before torch, as in any run.
import yaml
from rlmt.evaluation.length_penalty import tune_length_penalty

from rlmt.cli.display import Display
from rlmt.common.files import write_text
from rlmt.common.languages import LanguagePair
from rlmt.data.corpus import Corpus
from rlmt.data.reader import read_corpus
from rlmt.evaluation.comparison import SystemScores, average, compare
from rlmt.evaluation.metrics import corpus_score
from rlmt.evaluation.outputs import Output
from rlmt.evaluation.significance import Estimate
from rlmt.evaluation.translating import translate_corpus
from rlmt.models.card import open_model
from rlmt.models.codec import Codec
from rlmt.training.metrics import read_metrics
from rlmt.translation.translator import Translator

METRIC = "plain_bleu"


@dataclass(frozen=True)
class Trial:
    folder: Path
    settings: dict[str, Any]
    dev: float
    length_penalty: float


def train(folder: Path, config: dict[str, Any], settings: dict[str, Any], data: Path) -> Trial:
    config, file = config | {"output": str(folder)}, folder.with_name(f"{folder.name}.yaml")
    if not (report := folder / "report.json").exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        write_text(file, yaml.safe_dump(config))
        overrides = [f"{key}={json.dumps(value)}" for key, value in settings.items()]
        subprocess.run(
            [sys.executable, "-m", "rlmt", "train", file, *overrides], cwd=data, stdout=sys.stderr, check=True
        )
    elif yaml.safe_load(file.read_bytes()) != config:
        sys.exit(f"{folder} was trained from another start or with other settings: remove it, or rename the arm")
    chosen = json.loads(report.read_bytes())["length_penalty"]
    return Trial(folder, settings, chosen["dev"], chosen["value"])


def thinned_dev(config: dict[str, Any], every: int, data: Path, path: Path) -> dict[str, Any]:
    """Each trial translates dev four times or more, which can take longer than its training."""
    dev = read_corpus(str(data / config["data"]["dev"]), LanguagePair(**config["languages"]))
    pairs = list(zip(dev.sources, dev.references, strict=True))[::every]
    path.parent.mkdir(parents=True, exist_ok=True)
    write_text(path, "".join(json.dumps({"source": source, "target": target}) + "\n" for source, [target] in pairs))
    return config | {"data": config["data"] | {"dev": str(path)}}


def untuned(folder: Path, config: dict[str, Any], data: Path) -> Trial:
    """The published model, with a length penalty chosen as a run would choose it."""
    if not (choice := folder / "choice.json").exists():
        card = open_model(config["model"], config["languages"]["source"], config["languages"]["target"])
        dev, translator = read_corpus(str(data / config["data"]["dev"]), card.languages), Translator(card)

        def score_at(penalty: float) -> float:
            codec = Codec(card.searching(length_penalty=penalty))
            with Display() as display:
                texts = translate_corpus(dev, codec, translator.candidates, display, f"length penalty {penalty}")
            return corpus_score(METRIC, texts, dev.references, card.languages.target).value

        penalty, score = tune_length_penalty(score_at, card.search.length_penalty, score_at(card.search.length_penalty))
        shutil.copytree(card.folder, folder, dirs_exist_ok=True)
        card.searching(length_penalty=penalty).save(folder)
        write_text(choice, json.dumps([score, penalty]))
    return Trial(folder, {}, *json.loads(choice.read_bytes()))


def best_trial(folder: Path, config: dict[str, Any], data: Path) -> Trial:
    """An arm is a run's config, plus the values to `try` for some of its keys."""
    config, choices = {key: value for key, value in config.items() if key != "try"}, config.get("try", {})
    trials = [
        train(folder / ("_".join(map(str, values)) or "run"), config, dict(zip(choices, values, strict=True)), data)
        for values in itertools.product(*choices.values())
    ]
    for trial in trials:
        print(f"{folder.name} {trial.settings}: dev {trial.dev:.2f}", file=sys.stderr)
    return max(trials, key=lambda trial: trial.dev)


def translations(trial: Trial, corpus: Corpus, greedy: bool) -> Output:
    path = trial.folder / f"{corpus.fingerprint}-{'greedy' if greedy else 'beam'}.json"
    if not path.exists():
        card = open_model(trial.folder)
        translator = Translator(card.searching(candidates=1) if greedy else card)
        with Display() as display:
            texts = translate_corpus(corpus, translator.codec, translator.candidates, display, corpus.name)
        write_text(path, json.dumps(texts))
    return Output(json.loads(path.read_bytes()))


def _dev(trial: Trial) -> str:
    """A run that lost to its start hands that on, which would hide by how much it lost."""
    report = trial.folder / "report.json"
    if report.exists():
        name, result = list(json.loads(report.read_bytes())["stages"].items())[-1]
        if not result["step"]:
            return f"{trial.dev:.2f} (rejected: {read_metrics(trial.folder / name)[-1][f'dev_{METRIC}']:.2f})"
    return f"{trial.dev:.2f}"


def _change(estimate: Estimate) -> str:
    if estimate.p_value is None:
        return ""
    return f"{estimate.change:+.2f} (p {'< 0.001' if estimate.p_value < 0.001 else f'= {estimate.p_value:.3f}'})"


def print_table(trials: dict[str, Trial], tests: dict[str, Corpus], language: str) -> None:
    def standings(baseline: str, greedy: bool = False) -> dict[str, Sequence[SystemScores]]:
        by_test = [
            compare(
                corpus, language, {name: translations(trials[name], corpus, greedy) for name in (baseline, *trials)}
            )
            for corpus in tests.values()
        ]
        return {each[0].model: each for each in zip(*by_test, strict=True)}

    to_start, to_control, greedily = standings("start"), standings("control"), standings("start", greedy=True)
    titles = ["Arm", "Chosen", "Length penalty", "Dev", *tests, "chrF", "Over start", "Over control", "Greedy"]
    print(f"| {' | '.join(titles)} |\n{'|---' * len(titles)}|")
    for name, trial in trials.items():
        start, control, greedy = (average(each[name]).scores for each in (to_start, to_control, greedily))
        cells = [
            name,
            ", ".join(f"{key.rpartition('.')[2]} {value}" for key, value in trial.settings.items()),
            f"{trial.length_penalty:g} | {_dev(trial)}",
            *(f"{each.scores['plain_bleu'].value:.2f} ({each.scores['bleu'].value:.2f})" for each in to_start[name]),
            f"{start['plain_chrf'].value:.2f} ({start['chrf'].value:.2f})",
            _change(start["plain_bleu"]),
            _change(control["plain_bleu"]),
            f"{greedy['plain_bleu'].value:.2f}",
        ]
        print(f"| {' | '.join(cells)} |")


class Study:
    def __init__(self, file: Path, data: Path, output: Path) -> None:
        self.plan, self._data, self._output = yaml.safe_load(file.read_bytes()), data, output.resolve()
        start = self._config(self.plan["start"])
        self.trials = {"start": (best_trial if "stages" in start else untuned)(self._output / "start", start, data)}

    def best(self, name: str) -> Trial:
        """An arm starts from the one that it comes `after`, or else from the start."""
        if name not in self.trials:
            arm = self.plan["arms"][name]
            config = {"model": str(self.best(arm.get("after", "start")).folder)} | self._config(arm)
            self.trials[name] = best_trial(self._output / name, config, self._data)
        return self.trials[name]

    def reseeded(self, name: str, seed: int) -> Trial:
        """The arm's chosen settings with another seed, which the arms that it comes after get too."""
        chosen = self.best(name)
        if name == "start":
            return chosen
        arm = self.plan["arms"][name]
        config = (
            {"model": str(self.reseeded(arm.get("after", "start"), seed).folder)} | self._config(arm) | {"seed": seed}
        )
        config.pop("try", None)
        return train(chosen.folder.with_name(f"{chosen.folder.name}-seed-{seed}"), config, chosen.settings, self._data)

    def _config(self, arm: dict[str, Any]) -> dict[str, Any]:
        shared = self.plan["shared"]
        config = shared | arm | {"data": shared["data"] | arm.get("data", {})}
        config.pop("after", None)
        every = self.plan.get("dev_every")
        return thinned_dev(config, every, self._data, self._output / "dev.jsonl") if every else config


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path, help="a file from configs/studies")
    parser.add_argument("data", type=Path, help="the folder with its corpora")
    parser.add_argument("output", type=Path)
    parser.add_argument("--arms", nargs="+", help="train only these, and leave the test sets unseen")
    arguments = parser.parse_args()
    study = Study(arguments.study, arguments.data, arguments.output)
    arms = {name: study.best(name) for name in arguments.arms or study.plan["arms"]}
    if arguments.arms:
        return
    winner = max(arms, key=lambda name: arms[name].dev)
    seeds = {f"{winner}, seed {seed}": study.reseeded(winner, seed) for seed in study.plan["further_seeds"]}
    languages = open_model(study.best("start").folder).languages
    tests = {name: read_corpus(str(arguments.data / name), languages) for name in study.plan["tests"]}
    print_table({"start": study.best("start")} | arms | seeds, tests, languages.target)


if __name__ == "__main__":
    main()
