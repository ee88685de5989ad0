"""The study of learning from feedback: trains each arm with default settings, tests it, and prints one table.

The same command again resumes. See docs/studies.md.
"""

import argparse
import json
import random
import re
import shlex
import shutil
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import rlmt  # noqa: F401  # isort: skip  # Before torch, as in any run.
import yaml
from sacrebleu import corpus_bleu

from rlmt.common.files import write_text
from rlmt.models.card import open_model
from rlmt.preferences.records import digest
from rlmt.translation.job import translate_texts
from rlmt.translation.translator import Translator

MODEL = "google-t5/t5-small"
YOU = re.compile(r"\b(you|your|yours|yourself|yourselves)\b", re.I)
DU = re.compile(r"\b(du|dich|dir|dein(e[mnrs]?)?)\b", re.I)
# The house term is "Anwender", in compounds too.
USUAL_TERM, HOUSE_TERM = re.compile("Benutzer|Nutzer"), "Anwender"
NEWS_EVERY, FEW, CORRECTIONS, OTHER_HELP = 6, 50, 150, 200


def lines(path: Path) -> list[str]:
    return path.read_bytes().decode().removesuffix("\n").split("\n")


def untagged(path: Path) -> list[str]:
    return [" ".join(re.sub(r"</?[A-Za-z][^<>]*>", "", line).split()) for line in lines(path)]


def bleu(translations: Sequence[str], references: Sequence[str]) -> float:
    return corpus_bleu(translations, [references]).score


def informal_share(rows: Sequence[dict[str, Any]], translations: Sequence[str]) -> float:
    """IWSLT 2022's matched accuracy: of the lines with a marked phrase of one register only, the informal ones."""
    seen = Counter(
        tuple(
            any(set(phrase.split(" ")) <= set(text.split(" ")) for phrase in row[key])
            for key in ("informal_phrases", "formal_phrases")
        )
        for row, text in zip(rows, translations, strict=True)
    )
    return 100 * seen[True, False] / max(1, seen[True, False] + seen[False, True])


class Study:
    def __init__(self, data: Path, output: Path) -> None:
        self.data, self.output = data.resolve(), output.resolve()
        self.output.mkdir(parents=True, exist_ok=True)
        self.train_rows, self.test_rows = (
            [*map(json.loads, lines(data / f"formality-en-de/{part}.jsonl"))] for part in ("train", "test")
        )
        self.news = [lines(data / f"wmt-en-de/newstest2014.{code}")[::NEWS_EVERY] for code in ("en", "de")]
        self.help = [untagged(data / f"markup-en-de/help.{code}") for code in ("en", "de")]
        self._translator = cache(lambda model: Translator(open_model(model, "en", "de")))

    def formality(self, name: str, count: int | None = None, after: str | None = None, **keys: Any) -> list[str]:
        """An arm that prefers the informal translation. It can take over the reward model of the arm `after`."""
        rows = [row for row in self.train_rows if row["formal"] != row["informal"]]
        rows = random.Random(0).sample(rows, count) if count else rows
        pairs = ({"prompt": row["source"], "chosen": row["informal"], "rejected": row["formal"]} for row in rows)
        file = self._write(f"informal-{len(rows)}.jsonl", pairs)
        if after and not (self.output / name).exists():
            ARMS[after](self, after)
            shutil.copytree(self.output / after, self.output / name, ignore=_all_but_the_reward_model(after))
        return self._formality_cells(self._train(name, preferences={"files": file, "sources": 0}, **keys))

    def control(self, name: str) -> list[str]:
        rows = [row for row in self.train_rows if row["formal"] != row["informal"]]
        file = self._write("chosen.jsonl", ({"source": row["source"], "target": row["informal"]} for row in rows))
        return self._formality_cells(self._train(name, data={"train": file}, stages=["sft"]))

    def base(self, name: str) -> list[str]:
        return self._formality_cells(MODEL)

    def house_term(self, name: str) -> list[str]:
        """A rule stands in for people: it prefers the model's own translation with the house term put in."""
        sources = [source for source in dict.fromkeys(self.help[0]) if re.search(r"\busers?\b", source, re.I)]
        asked, tested = sources[:FEW], sources[-2 * FEW :]
        pairs = (
            {"prompt": source, "chosen": USUAL_TERM.sub(HOUSE_TERM, text), "rejected": text}
            for source, text in zip(asked, self._translate(MODEL, asked), strict=True)
        )
        model = self._train(name, preferences={"files": self._write("house-term.jsonl", pairs), "sources": 0})
        references = dict(zip(*self.help, strict=True))
        wanted = [USUAL_TERM.sub(HOUSE_TERM, references[source]) for source in tested]
        shares, scores = [], []
        for texts in (self._translate(each, tested) for each in (MODEL, model)):
            new, old = sum(text.count(HOUSE_TERM) for text in texts), sum(len(USUAL_TERM.findall(t)) for t in texts)
            shares.append(f"{100 * new / (new + old):.1f}%")
            scores.append(f"{bleu(texts, wanted):.1f}")
        return [f"{shares[1]} house term (from {shares[0]})", f"{scores[1]} (from {scores[0]})", *self._costs(model)]

    def corrections(self, name: str) -> list[str]:
        """Corrects a run whose model is still t5-small, and runs the command that `rlmt feedback` prints."""
        idle = {"steps": 1, "learning_rate": 1e-30}
        run = self._train(
            name, data={"train": str(self.data / "tatoeba-en-de/tune")}, stages=["sft"], sft=idle, search={}
        )
        (sources, targets), others = (
            (each[:CORRECTIONS] for each in self.help),
            [each[-OTHER_HELP:] for each in self.help],
        )
        file = self._write(
            "post-edits.jsonl", ({"source": s, "target": t} for s, t in zip(sources, targets, strict=True))
        )
        if not Path(f"{(model := f'{run}-next')}/report.json").exists():
            told = subprocess.run(
                [sys.executable, "-m", "rlmt", "feedback", run, file], capture_output=True, text=True, check=True
            )
            _timed(Path(model), shlex.split(told.stderr.splitlines()[-1])[1:])
        shares = [
            sum(map(str.__eq__, self._translate(each, sources), targets)) / CORRECTIONS for each in (MODEL, model)
        ]
        scores = [bleu(self._translate(each, others[0]), others[1]) for each in (MODEL, model)]
        return [
            f"{shares[1]:.1%} reproduced (from {shares[0]:.1%})",
            f"{scores[1]:.1f} (from {scores[0]:.1f})",
            *self._costs(model),
        ]

    def _formality_cells(self, model: str) -> list[str]:
        texts = self._translate(model, [row["source"] for row in self.test_rows])
        score = bleu(texts, [row["informal"] for row in self.test_rows])
        return [f"{informal_share(self.test_rows, texts):.1f}% informal", f"{score:.1f}", *self._costs(model)]

    def _costs(self, model: str) -> list[str]:
        """The news BLEU; the news lines that say "du" though the source has no "you"; the training's seconds."""
        sources, references = self.news
        texts, before = self._translate(model, sources), bleu(self._translate(MODEL, sources), references)
        invented = sum(
            bool(DU.search(text) and not YOU.search(source)) for source, text in zip(sources, texts, strict=True)
        )
        if model == MODEL:
            return [f"{before:.2f}", str(invented), ""]
        seconds = sum(map(float, lines(Path(f"{model}.seconds"))))
        return [f"{bleu(texts, references) - before:+.2f}", str(invented), f"{seconds:.0f}"]

    def _write(self, name: str, records: Iterable[dict[str, str]]) -> str:
        write_text(self.output / name, "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in records))
        return str(self.output / name)

    def _train(self, name: str, **keys: Any) -> str:
        folder = self.output / name
        config = {
            "model": MODEL,
            "languages": {"source": "en", "target": "de"},
            "data": {"train": str(self.data / "tatoeba-en-de/tune.en")},
            "stages": ["preferences", "reward_model", "ppo"],
            "output": str(folder),
        }
        if not (folder / "report.json").exists():
            write_text(file := Path(f"{folder}.yaml"), yaml.safe_dump(config | keys))
            _timed(folder, ["train", str(file)])
        return str(folder)

    def _translate(self, model: str, sources: Sequence[str]) -> list[str]:
        path = self.output / f"{Path(model).name}.{digest(sources)[:8]}.json"
        if not path.exists():
            translator = self._translator(model)
            texts = translate_texts(sources, translator.codec, translator.card.search, translator.candidates)
            write_text(path, json.dumps(texts, ensure_ascii=False, indent=0))
        return json.loads(path.read_bytes())


def _all_but_the_reward_model(run: str) -> Callable[[str, list[str]], set[str]]:
    return lambda folder, _: {"ppo", "model", "report.json", "report.html"} if Path(folder).name == run else set()


def _timed(folder: Path, words: Sequence[str]) -> None:
    """Runs rlmt, and notes how long it took beside the run's folder."""
    start = time.monotonic()
    try:
        subprocess.run([sys.executable, "-m", "rlmt", *words], stdout=sys.stderr, check=True)
    finally:
        with Path(f"{folder}.seconds").open("a") as file:
            print(time.monotonic() - start, file=file)


ARMS: dict[str, Callable[[Study, str], list[str]]] = {
    "base": Study.base,
    "all": Study.formality,
    "all-seed-1": partial(Study.formality, seed=1),
    "all-seed-2": partial(Study.formality, seed=2),
    "control": Study.control,
    "reward-alone": partial(Study.formality, after="all", ppo={"pretrain_weight": 0}),
    "50-preferences": partial(Study.formality, count=FEW),
    "dpo": partial(Study.formality, stages=["preferences", "dpo"]),
    "house-term": Study.house_term,
    "corrections": Study.corrections,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds formality-en-de, markup-en-de, tatoeba-en-de and wmt-en-de")
    parser.add_argument("output", type=Path)
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=ARMS)
    arguments = parser.parse_args()
    study = Study(arguments.data, arguments.output)
    print('| Arm | Learned | BLEU | News BLEU | "du" invented | Seconds |\n' + "|---" * 6 + "|")
    for name in arguments.arms:
        print(f"| {' | '.join([name, *ARMS[name](study, name)])} |", flush=True)


if __name__ == "__main__":
    main()
