"""How well a reward model agrees with the MQM scores of documents that it has not seen.

python benchmarks/reward_model.py split mqm-newstest2020.en-de.jsonl mqm
python benchmarks/reward_model.py measure mqm/test.jsonl runs/mqm
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Callable
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np

from rlmt.common.languages import language_pair
from rlmt.config.rewards import RewardSpec
from rlmt.data.lines import read_lines
from rlmt.rewards.base import TextGroup
from rlmt.rewards.build import build_reward

Row = dict[str, Any]
WMT_REFERENCE = "Human-A.0"
SUBSETS: dict[str, Callable[[Row], bool]] = {
    "All pairs": lambda translation: True,
    "Without the reference": lambda translation: translation["system"] != WMT_REFERENCE,
    "Machine against machine": lambda translation: not translation["human"],
}


def references(row: Row) -> list[str]:
    return [each["text"] for each in row["translations"] if each["system"] == WMT_REFERENCE]


def split(rows: list[Row], folder: Path) -> None:
    """Holds out every fifth document."""
    held_out = set(sorted({row["doc"] for row in rows})[::5])
    test = [row for row in rows if row["doc"] in held_out and references(row)]
    files = {
        "train.jsonl": [json.dumps(row) for row in rows if row["doc"] not in held_out],
        "test.jsonl": [json.dumps(row) for row in test],
        "test.en": [row["source"] for row in test],
        "test.de": [references(row)[0] for row in test],
    }
    folder.mkdir(exist_ok=True)
    for name, lines in files.items():
        (folder / name).write_text("\n".join(lines) + "\n", encoding="utf-8")


def accuracy(rows: list[Row], scores: list[list[float]], keep: Callable[[Row], bool]) -> str:
    """Over pairs of different texts and different MQM scores, with a 95% interval from resampled documents."""
    outcomes = defaultdict(list)
    for row, values in zip(rows, scores, strict=True):
        scored = [pair for pair in zip(row["translations"], values, strict=True) if keep(pair[0])]
        for (better, high), (worse, low) in permutations(scored, 2):
            if better["score"] > worse["score"] and better["text"] != worse["text"]:
                outcomes[row["doc"]].append(50 + 50 * np.sign(high - low))
    sums, counts = np.array([(sum(each), len(each)) for each in outcomes.values()]).T
    draws = np.random.default_rng(0).integers(len(sums), size=(2000, len(sums)))
    lowest, highest = np.percentile(sums[draws].sum(axis=1) / counts[draws].sum(axis=1), [2.5, 97.5])
    return f"{sums.sum() / counts.sum():.1f} ({lowest:.1f}-{highest:.1f})"


def measure(rows: list[Row], run: Path) -> None:
    texts = [[each["text"] for each in row["translations"]] for row in rows]
    groups = [
        TextGroup(row["source"], references(row), each, [True] * len(each))
        for row, each in zip(rows, texts, strict=True)
    ]

    def rewards(name: str) -> list[list[float]]:
        spec = RewardSpec.model_validate({name: 1, "guards": False})
        return build_reward(spec, language_pair("en", "de")).score(groups)

    scorers: dict[str, list[list[float]]] = {
        "Reward model": rewards(f"reward_model:{run}"),
        "Sentence chrF": rewards("chrf"),
        "The longer wins": [[len(text) for text in each] for each in texts],
    }
    print(f"{len(rows)} sources in {len({row['doc'] for row in rows})} documents\n")
    print(f"| Scorer | {' | '.join(SUBSETS)} |\n{'|---' * (len(SUBSETS) + 1)}|")
    for name, scores in scorers.items():
        print(f"| {name} | {' | '.join(accuracy(rows, scores, keep) for keep in SUBSETS.values())} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=("split", "measure"))
    parser.add_argument("scores", type=Path)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    rows = [json.loads(line) for line in read_lines(arguments.scores)]
    (split if arguments.action == "split" else measure)(rows, arguments.folder)


if __name__ == "__main__":
    main()
