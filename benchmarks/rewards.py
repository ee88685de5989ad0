"""Rewards on groups of 32 candidates, beside sacreBLEU and unbabel-comet's `predict`.

python benchmarks/rewards.py SOURCES REFERENCES [--only overlap|comet]

The candidates are t5-small's samples for English sources. COMET runs in .venv-comet, on random weights in the shape of
an XLM-R base model, since speed does not depend on their values.
"""

import argparse
import json
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
from sacrebleu.metrics import BLEU, CHRF
from sacrebleu.tokenizers.tokenizer_13a import Tokenizer13a
from sacrebleu.tokenizers.tokenizer_re import TokenizerRegexp

from rlmt.config.rewards import RewardSpec
from rlmt.config.search import Search
from rlmt.data.lines import read_lines
from rlmt.languages import language_pair
from rlmt.models.card import open_model
from rlmt.rewards.base import TextGroup
from rlmt.rewards.build import build_reward
from rlmt.translator import Translator

LANGUAGES = language_pair("en", "de")
COMET_GROUPS = 4
COMET_PEER = """
import json, sys, time, pytorch_lightning, torch, yaml
from pathlib import Path
from comet.models import RegressionMetric

folder = Path(sys.argv[1])
model = RegressionMetric(pretrained_model="FacebookAI/xlm-roberta-base", load_pretrained_weights=False)
saved = {"state_dict": model.state_dict(), "hyper_parameters": dict(model.hparams)}
torch.save({**saved, "pytorch-lightning_version": pytorch_lightning.__version__}, folder / "checkpoints/model.ckpt")
(folder / "hparams.yaml").write_text(yaml.safe_dump(dict(model.hparams)))
samples, runs = json.load(sys.stdin), []
model.predict(samples[:2], gpus=0, progress_bar=False)
for batch_size in (8, 16, 32):
    start = time.perf_counter()
    scores = model.predict(samples, batch_size=batch_size, gpus=0, progress_bar=False).scores
    runs.append((time.perf_counter() - start, scores))
print(json.dumps(min(runs)))
"""

Work = Callable[[], list[list[float]]]
Timing = tuple[float, list[float]]


def sample_groups(sources: Path, references: Path, count: int) -> list[TextGroup]:
    pairs = list(zip(read_lines(sources), read_lines(references), strict=True))
    pairs = pairs[:: max(len(pairs) // count, 1)][:count]
    translator = Translator(open_model("google-t5/t5-small", "en", "de"))
    found = translator.candidates([source for source, _ in pairs], Search(method="sample", candidates=32, top_k=10))
    return [
        TextGroup(source, [reference], [each.text for each in candidates], [True] * len(candidates))
        for (source, reference), candidates in zip(pairs, found, strict=True)
    ]


def timed(works: list[Work], repeats: int) -> list[Timing]:
    """Takes turns, so that a change in the machine's load falls on all alike."""
    seconds: list[list[float]] = [[] for _ in works]
    scores = {}
    for _ in range(repeats):
        for index, work in enumerate(works):
            # Training never shows a reward the same batch twice.
            Tokenizer13a.__call__.cache_clear()
            TokenizerRegexp.__call__.cache_clear()
            start = time.perf_counter()
            scores[index] = work()
            seconds[index].append(time.perf_counter() - start)
    return [(median(each), np.concatenate(scores[index]).tolist()) for index, each in enumerate(seconds)]


def our_work(name: str, groups: list[TextGroup], guards: bool = False) -> Work:
    return partial(build_reward(RewardSpec.model_validate({name: 1, "guards": guards}), LANGUAGES).score, groups)


def report(work: str, ours: Timing, peer: Timing) -> None:
    difference, count = np.abs(np.subtract(ours[1], peer[1])).max(), len(peer[1])
    if difference > 1e-5:
        raise SystemExit(f"{work}: the scores differ by {difference:.1e}")
    print(f"| {work} | {count / ours[0]:,.1f} | {count / peer[0]:,.1f} | {peer[0] / ours[0]:.1f}x | {difference:.0e} |")


def compare_overlap(name: str, metric: BLEU | CHRF, groups: list[TextGroup]) -> None:
    def one_by_one() -> list[list[float]]:
        return [[metric.sentence_score(text, g.references).score / 100 for text in g.candidates] for g in groups]

    report(f"sentence {name}, sacreBLEU", *timed([our_work(name, groups), one_by_one], 15))


def compare_comet(groups: list[TextGroup]) -> None:
    samples = [{"src": g.source, "mt": text, "ref": g.references[0]} for g in groups for text in g.candidates]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "checkpoints").mkdir()
        command = [str(Path(__file__).parents[1] / ".venv-comet/bin/python"), "-c", COMET_PEER, folder]
        peer = subprocess.run(command, input=json.dumps(samples), stdout=subprocess.PIPE, text=True, check=True)
        report(
            "COMET, `predict`, both float32",
            timed([our_work(f"comet:{folder}", groups)], 3)[0],
            json.loads(peer.stdout),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", type=Path)
    parser.add_argument("references", type=Path)
    parser.add_argument("--only", choices=("overlap", "comet"))
    arguments = parser.parse_args()
    print("| Work and peer | rlmt, candidates/s | Peer | Ratio | Largest difference |\n|---|---|---|---|---|")
    if arguments.only != "comet":
        groups = sample_groups(arguments.sources, arguments.references, 32)
        compare_overlap("bleu", BLEU(effective_order=True), groups)
        compare_overlap("chrf", CHRF(), groups)
        [(seconds, scores)] = timed([our_work("bleu", groups, guards=True)], 15)
        print(f"| sentence bleu with all guards | {len(scores) / seconds:,.1f} | | | |")
    if arguments.only != "overlap":
        compare_comet(sample_groups(arguments.sources, arguments.references, COMET_GROUPS))


if __name__ == "__main__":
    main()
