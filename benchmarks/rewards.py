"""Rewards on groups of 32 of t5-small's samples, beside sacreBLEU and unbabel-comet's `predict`.

COMET has random weights in the shape of an XLM-R base model, since speed does not depend on their values.
"""

import json
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from decoding import TOP_10, translator
from harness import ROOT, Row, in_turns, require_alike, spread_pairs
from sacrebleu.metrics import BLEU, CHRF
from sacrebleu.tokenizers.tokenizer_13a import Tokenizer13a
from sacrebleu.tokenizers.tokenizer_re import TokenizerRegexp

from rlmt.common.languages import language_pair
from rlmt.config.rewards import RewardSpec
from rlmt.rewards.base import TextGroup
from rlmt.rewards.build import build_reward

COMET_PEER = """
import functools, json, sys, time, pytorch_lightning, torch, yaml
from pathlib import Path
functools._HashedSeq = tuple  # Python 3.14 has dropped it.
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


def _groups(data: Path, count: int) -> list[TextGroup]:
    pairs = spread_pairs(data / "newstest2017", count)
    found = translator("bf16").candidates([source for source, _ in pairs], TOP_10)
    return [
        TextGroup(source, [reference], [each.text for each in candidates], [True] * len(candidates))
        for (source, reference), candidates in zip(pairs, found, strict=True)
    ]


def _ours(name: str, groups: list[TextGroup], guards: bool = False) -> Callable[[], list[list[float]]]:
    spec = RewardSpec.model_validate({name: 1, "guards": guards})
    return partial(build_reward(spec, language_pair("en", "de")).score, groups)


def _one_by_one(metric: BLEU | CHRF, groups: list[TextGroup]) -> list[list[float]]:
    return [
        [metric.sentence_score(text, group.references).score / 100 for text in group.candidates] for group in groups
    ]


def _afresh(work: Callable[[], list[list[float]]]) -> list[list[float]]:
    """Training never shows a reward the same batch twice."""
    Tokenizer13a.__call__.cache_clear()
    TokenizerRegexp.__call__.cache_clear()
    return work()


def _require_same_scores(ours: list[list[float]], theirs: list) -> None:
    require_alike("the largest difference in a score", [0, np.abs(np.ravel(ours) - np.ravel(theirs)).max()], 1e-5)


def overlap(data: Path, rounds: int) -> Iterator[Row]:
    groups = _groups(data, 32)
    for name, metric in (("BLEU", BLEU(effective_order=True)), ("chrF", CHRF())):
        works = {"peer": partial(_one_by_one, metric, groups), "scores alone": _ours(name.lower(), groups)}
        works["with guards"] = _ours(name.lower(), groups, guards=True)
        timings = in_turns({side: partial(_afresh, work) for side, work in works.items()}, 5 * rounds)
        _require_same_scores(timings["scores alone"].result, timings["peer"].result)
        rates = {side: len(groups) * TOP_10.candidates / each.seconds for side, each in timings.items()}
        for side, target in (("scores alone", 5), ("with guards", None)):
            yield Row(f"sentence {name}, candidates/s", "sacreBLEU", side, rates["peer"], rates[side], target)


def comet(data: Path, rounds: int) -> Iterator[Row]:
    """The peer gets its best of three batch sizes."""
    groups = _groups(data, 4)
    samples = [{"src": g.source, "mt": text, "ref": g.references[0]} for g in groups for text in g.candidates]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "checkpoints").mkdir()
        command = [ROOT / ".venv-comet/bin/python", "-c", COMET_PEER, folder]
        peer = subprocess.run(command, input=json.dumps(samples), stdout=subprocess.PIPE, text=True, check=True)
        [ours] = in_turns({"": _ours(f"comet:{folder}", groups)}, rounds).values()
    seconds, scores = json.loads(peer.stdout)
    _require_same_scores(ours.result, scores)
    yield Row("COMET, candidates/s", "`predict`, float32", "fp32", len(scores) / seconds, len(scores) / ours.seconds, 3)
