"""Time and memory of reading, splitting and tokenizing corpora. See docs/data.md.

A corpus is the line-aligned files STEM.en and STEM.de, repeated, with a running number to keep pairs distinct.
"""

import argparse
import itertools
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from xml.sax.saxutils import escape

import psutil

OURS = """
import sys
from rlmt.data.reader import read_corpus
from rlmt.common.languages import language_pair
print(len(read_corpus(sys.argv[1], language_pair("en", "de"))))
"""
DATASETS = "import sys, tempfile, datasets; datasets.disable_progress_bars(); cache = tempfile.TemporaryDirectory(); "
PEERS = {
    "": (
        "datasets",
        DATASETS + "sides = [datasets.Dataset.from_text(f'{sys.argv[1]}.{code}', cache_dir=cache.name)"
        ".rename_column('text', code) for code in ('en', 'de')]; "
        "print(len(datasets.concatenate_datasets(sides, axis=1)))",
    ),
    ".tsv": (
        "datasets",
        DATASETS + "print(len(datasets.Dataset.from_csv(sys.argv[1], sep='\\t', quoting=3, cache_dir=cache.name)))",
    ),
    ".jsonl": ("datasets", DATASETS + "print(len(datasets.Dataset.from_json(sys.argv[1], cache_dir=cache.name)))"),
    ".tmx": (
        "translate-toolkit",
        "import sys; from translate.storage.tmx import tmxfile; "
        "print(len([(unit.source, unit.target) for unit in tmxfile.parsefile(sys.argv[1]).units]))",
    ),
}


def pairs(stem: str, size: int) -> Iterator[tuple[str, str]]:
    sides = [Path(f"{stem}.{code}").read_bytes().decode().replace("\t", " ").split("\n")[:-1] for code in ("en", "de")]
    for number, (source, target) in zip(range(size), itertools.cycle(zip(*sides, strict=True))):
        yield f"{source} {number}", f"{target} {number}"


def write(stem: str, size: int, folder: Path, suffix: str) -> str:
    spec = f"{folder / str(size)}{suffix}"
    unit = '<tu><tuv xml:lang="en"><seg>{}</seg></tuv><tuv xml:lang="de"><seg>{}</seg></tuv></tu>'
    layouts: dict[str, dict[str, Iterator[str]]] = {
        "": {f"{spec}.en": (en for en, _ in pairs(stem, size)), f"{spec}.de": (de for _, de in pairs(stem, size))},
        ".tsv": {spec: itertools.chain(["en\tde"], map("\t".join, pairs(stem, size)))},
        ".jsonl": {spec: (json.dumps({"en": en, "de": de}, ensure_ascii=False) for en, de in pairs(stem, size))},
        ".tmx": {
            spec: itertools.chain(
                ['<tmx version="1.4"><header srclang="en"/><body>'],
                (unit.format(*map(escape, pair)) for pair in pairs(stem, size)),
                ["</body></tmx>"],
            )
        },
    }
    for name, lines in layouts[suffix].items():
        with Path(name).open("w", encoding="utf-8") as file:
            file.writelines(f"{line}\n" for line in lines)
    return spec


def memory(process: psutil.Process) -> int:
    """The proportional set size, summed over the process and all that it has started."""
    total = 0
    with suppress(psutil.NoSuchProcess):
        for each in (process, *process.children(recursive=True)):
            total += each.memory_full_info().pss
    return total


def train(stem: str, size: int, folder: Path) -> None:
    """The whole command, with Ray, up to one step of sft and its validation."""
    config = {
        "model": "google-t5/t5-small",
        "languages": {"source": "en", "target": "de"},
        "data": {"train": write(stem, size, folder, ""), "dev_size": 20},
        "output": str(folder / f"run-{size}"),
        "stages": ["sft"],
        "search": {},
        "sft": {"steps": 1},
    }
    (path := folder / "config.yaml").write_text(json.dumps(config), encoding="utf-8")
    journal, started, peak = folder / f"run-{size}/sft/metrics.jsonl", time.perf_counter(), 0
    process = psutil.Popen([sys.executable, "-m", "rlmt", "train", path], stdout=sys.stderr)
    for moment, reached in [
        ("the first step begins", lambda: journal.exists() and journal.stat().st_size),
        ("the run ends", lambda: False),
    ]:
        while process.poll() is None and not reached():
            peak = max(peak, memory(process))
            time.sleep(0.5)
        if process.returncode:
            sys.exit(process.returncode)
        print(f"{size:,} pairs, until {moment}: {time.perf_counter() - started:.0f} s, peak {peak / 1e9:.2f} GB")


def peers(stem: str, size: int, folder: Path) -> None:
    """Whole processes, since users wait for imports too. Both must count every pair."""
    for suffix, (peer, program) in PEERS.items():
        spec, seconds = write(stem, size, folder, suffix), []
        for code in (OURS, program):
            start = time.perf_counter()
            counted = subprocess.run([sys.executable, "-c", code, spec], check=True, stdout=subprocess.PIPE).stdout
            seconds.append(time.perf_counter() - start)
            if int(counted) != size:
                sys.exit(f"{spec}: {int(counted)} pairs, not {size}")
        ours, theirs = seconds
        print(f"{size:,} pairs, {suffix or 'aligned'}: rlmt {ours:.2f} s, {peer} {theirs:.2f} s, {theirs / ours:.1f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    measures = {"train": train, "peers": peers}
    parser.add_argument("measure", choices=measures)
    parser.add_argument("stem", metavar="STEM")
    parser.add_argument("sizes", metavar="PAIRS", type=int, nargs="+")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leave the corpora and the token cache here")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for size in arguments.sizes:
            measures[arguments.measure](arguments.stem, size, folder)


if __name__ == "__main__":
    main()
