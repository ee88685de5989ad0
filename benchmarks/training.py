"""A SimCLNMT update beside a padded transformers step, and a whole PPO iteration beside TRL."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import fmean, median

from decoding import TOP_10, translator
from harness import MODEL, OLD_PYTHON, Row, fastest, in_turns, process, require_alike, spread_pairs

from rlmt.rewards.base import TextGroup
from rlmt.rewards.overlap import SentenceBleu
from rlmt.training.metrics import read_metrics

PPO_SENTENCES, TEMPERATURE = 64, 0.8


def _groups(stem: Path, count: int) -> list[tuple]:
    own, groups = translator("bf16"), []
    sources, references = zip(*spread_pairs(stem, count), strict=True)
    encoded = own.codec.encode_pairs(sources, references)
    for found, reference, source_ids, target_ids in zip(
        own.candidates(sources, TOP_10), references, *encoded, strict=True
    ):
        [rewards] = SentenceBleu("de").score([TextGroup("", [reference], [each.text for each in found], [])])
        groups.append((source_ids, [*(each.tokens for each in found), target_ids], rewards))
    return groups


def simcl_update(data: Path, rounds: int) -> Iterator[Row | str]:
    groups, trial = _groups(data / "newstest2017", 8), _groups(data / "newstest2015", 4)
    folder, tiny = str(translator("bf16").card.folder), [([5, 1], [[6, 1], [7, 1], [8, 1]], [0.0, 1.0])]
    with process() as call:
        call("simcl_update", folder, trial[:1], 1)
        size = fastest((1, 2, 4), partial(call, "simcl_update", folder, trial))
    with process() as peer, process(module="own_update") as own:
        updates = {
            "peer": lambda groups: peer("simcl_update", folder, groups, size),
            "ours": partial(own, "simcl_update", folder),
        }
        for update in updates.values():
            update(tiny)
        floors = [call("memory")[1] for call in (peer, own)]
        timings = in_turns({name: partial(update, groups) for name, update in updates.items()}, rounds)
        peaks = [call("memory")[1] for call in (peer, own)]
    losses = [each.result for each in timings.values()]
    require_alike("the loss", losses, 0.02 * losses[0])
    tokens = sum(len(target) for _, targets, _ in groups for target in targets)
    sides = f"padded transformers, bf16, batches of {size}", "bf16"
    yield Row("SimCLNMT update, 32 candidates, tokens/s", *sides, *(tokens / t.seconds for t in timings.values()), 2)
    for name, floor, peak in zip(("transformers", "rlmt"), floors, peaks, strict=True):
        yield f"SimCLNMT update, {name}: peak {peak / 1e9:.2f} GB, {(peak - floor) / 1e9:.2f} above a 6-token update's."


def _own_ppo(pairs: list[tuple[str, str]], steps: int, precision: str) -> list[dict[str, float]]:
    """`rlmt train` with TRL's algorithm: one sample per source, a critic, a reference model and no other loss."""
    like_trl = {"baseline": "critic", "samples": 1, "pretrain_weight": 0, "kl_weight": 0.2, "temperature": TEMPERATURE}
    with tempfile.TemporaryDirectory() as scratch:
        for name, chosen in (("train", pairs), ("dev", [("Good morning.", "Guten Morgen.")])):
            lines = (json.dumps({"source": source, "target": target}) + "\n" for source, target in chosen)
            Path(scratch, f"{name}.jsonl").write_text("".join(lines))
        length = {"steps": steps, "validate_every": steps, "batch_sources": len(pairs), "learning_rate": 1e-6}
        config = {
            "model": MODEL,
            "languages": {"source": "en", "target": "de"},
            "data": {"train": "train.jsonl", "dev": "dev.jsonl"},
            "output": "run",
            "stages": ["ppo"],
            "search": {},
            "resources": {"precision": precision},
            "ppo": like_trl | length | {"reward": "bleu", "freeze_embeddings": False},
        }
        Path(scratch, "config.yaml").write_text(json.dumps(config))
        subprocess.run(
            [sys.executable, "-m", "rlmt", "train", "config.yaml"], cwd=scratch, stdout=sys.stderr, check=True
        )
        return [line for line in read_metrics(Path(scratch, "run/ppo")) if "seconds" in line][1:]


def ppo_iteration(data: Path, rounds: int) -> Iterator[Row | str]:
    own, pairs = translator("bf16"), spread_pairs(data / "newstest2017", PPO_SENTENCES)
    sampled: list[int] = []
    with process(OLD_PYTHON) as call:

        def trl(precision: str, chosen: list[tuple[str, str]], size: int) -> None:
            sources, references = own.codec.encode_sources([pair[0] for pair in chosen]), [pair[1] for pair in chosen]
            sampled.append(
                call("trl_iteration", str(own.card.folder), precision, sources, references, size, TEMPERATURE)
            )

        trl("bfloat16", [("Yes.", "Ja."), ("No.", "Nein.")], 2)
        size = fastest((4, 8, 16), partial(trl, "bfloat16", spread_pairs(data / "newstest2015", 16)))
        sampled.clear()
        timings = in_turns({kind: partial(trl, kind, pairs, size) for kind in ("float32", "bfloat16")}, rounds)
    steps = _own_ppo(pairs, rounds + 2, "bf16")
    seconds = median(step["seconds"] for step in steps)
    for (kind, peer), target in zip(timings.items(), (8, 3), strict=True):
        sides, rates = (f"TRL 0.11.4, {kind}, batches of {size}", "bf16"), (peer.seconds, seconds)
        yield Row("PPO iteration, sentences/s", *sides, *(len(pairs) / each for each in rates), target)
    phases = [name for name in steps[0] if name.endswith("_seconds")]
    shares = (
        f"{name.removesuffix('_seconds')} {median(step[name] for step in steps) / seconds:.0%}" for name in phases
    )
    yield f"PPO iteration, shares of rlmt's time: {', '.join(shares)}."
    tokens = fmean(step["tokens"] for step in steps), fmean(sampled)
    yield f"PPO iteration, tokens sampled: rlmt {tokens[0]:,.0f}, TRL {tokens[1]:,.0f}."
    require_alike("the count of tokens", tokens, 0.1 * tokens[0])
