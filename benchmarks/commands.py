"""Whole commands as users call them, start-up included. DATA is a folder with newstest2017 as .en and .de files."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import MODEL, spread_pairs, timed

LANGUAGES = "-s", "en", "-t", "de"


def write(stem: Path, pairs: list[tuple[str, str]]) -> None:
    for code, lines in zip(("en", "de"), zip(*pairs, strict=True), strict=True):
        Path(f"{stem}.{code}").write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def first_step(folder: Path, stage: str) -> str:
    """Dev is 10 short sentences, since a stage scores it before its first step."""
    config = {
        "model": MODEL,
        "languages": {"source": "en", "target": "de"},
        "data": {"train": "3000", "dev": "10-short", "limit": 96},
        "output": f"run-{stage}",
        "stages": [stage],
        "search": {},
        stage: {"steps": 3, "validate_every": 3},
    }
    (folder / "config.yaml").write_text(json.dumps(config))
    journal, started, begun = folder / f"run-{stage}/{stage}/metrics.jsonl", time.perf_counter(), 0.0
    with subprocess.Popen([sys.executable, "-m", "rlmt", "train", "config.yaml"], cwd=folder, stdout=sys.stderr) as run:
        while run.poll() is None:
            if not begun and journal.exists() and journal.stat().st_size:
                begun = time.perf_counter() - started
            time.sleep(0.1)
    last = [line for line in map(json.loads, journal.read_text().splitlines()) if "seconds" in line][-1]
    share = last["transport_seconds"] / last["seconds"]
    return f"| `{stage}` | {begun:.0f} | {last['seconds']:.1f} | {share:.0%} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    pairs = spread_pairs(parser.parse_args().data / "newstest2017")
    by_length = sorted(pairs, key=lambda pair: len(pair[0]))
    corpora = {"10-short": by_length[100:110], "10-long": by_length[-10:], "3000": pairs, "30000": 10 * pairs}
    sizes = "10-short", "30000"
    commands = [
        ("--help",),
        *(("data", name, *LANGUAGES) for name in sizes),
        *(("score", "bleu", "--data", name, "--translations", f"{name}.de", *LANGUAGES) for name in sizes),
        *(("translate", MODEL, f"{name}.en", *LANGUAGES) for name in ("10-short", "10-long")),
        ("translate", "HuggingFaceTB/SmolLM2-135M-Instruct", "10-short.en", *LANGUAGES),
        ("evaluate", MODEL, "--data", "10-short", *LANGUAGES),
        ("export", MODEL, "exported", "--format", "ctranslate2", *LANGUAGES),
    ]
    with tempfile.TemporaryDirectory() as scratch:
        for name, chosen in corpora.items():
            write(Path(scratch, name), chosen)
        print("| Command | Seconds |\n|---|---|")
        for words in commands:
            command = [sys.executable, "-m", "rlmt", *words]
            run = timed(lambda command=command: subprocess.run(command, cwd=scratch, capture_output=True, check=True))
            print(f"| `rlmt {' '.join(words).removesuffix(' -s en -t de')}` | {run.seconds:.2f} |", flush=True)
        print("\n| Stage | First step begins, s | A step, s | Ray and weight sync |\n|---|---|---|---|")
        for stage in ("sft", "simcl", "ppo"):
            print(first_step(Path(scratch), stage), flush=True)


if __name__ == "__main__":
    main()
