"""How often the checks flag human translations, how much damage they find, and how long they take.

    python benchmarks/checks.py DATA

DATA holds wmt-en-de/ and flores200/. With --dev it reads the sets that the thresholds were chosen on.
"""

import argparse
import random
import re
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from statistics import median

from tabulate import tabulate

from rlmt.common.languages import language_pair
from rlmt.text.checks import Checks

Pair = tuple[str, str]


def _cut(text: str, start: float, end: float) -> str:
    return text[: int(start * len(text))] + text[int(end * len(text)) :]


def _with_number(source: str, text: str, change: Callable[[str], str]) -> str:
    shared = [number for number in re.findall(r"\d\d+", text) if number in source]
    return text.replace(shared[0], change(shared[0])) if shared else text


def _half_copied(source: str, text: str) -> str:
    words = source.split()
    return f"{text[: len(text) // 2]} {' '.join(words[len(words) // 2 :])}"


# Each takes a source, its translation and another line's. One that changes nothing is not counted.
DAMAGE: dict[str, Callable[[str, str, str], str]] = {
    "last quarter cut off": lambda source, text, other: _cut(text, 0.75, 1),
    "middle third lost": lambda source, text, other: _cut(text, 1 / 3, 2 / 3),
    "middle half lost": lambda source, text, other: _cut(text, 0.25, 0.75),
    "number changed": lambda source, text, other: _with_number(source, text, lambda number: str(int(number) + 3)),
    "number lost": lambda source, text, other: _with_number(source, text, lambda number: ""),
    "second half untranslated": lambda source, text, other: _half_copied(source, text),
    "another line's translation": lambda source, text, other: other,
    "Ä, Ö and Ü lost": lambda source, text, other: re.sub("[ÄÖÜ]", "", text),
}


def measure(pairs: list[Pair], target: str) -> dict[str, str]:
    checks, seconds, kinds, sound = Checks(language_pair("en", target)), [], Counter[str](), []
    for source, text in pairs:
        start = time.perf_counter()
        faults = checks.faults(source, text)
        seconds.append(time.perf_counter() - start)
        kinds.update(faults[:1])
        sound += [] if faults else [(source, text)]
    column = {"lines": f"{len(pairs):,}", "flagged": f"{kinds.total() / len(pairs):.2%}"}
    draw = random.Random(0)
    for name, damage in DAMAGE.items():
        damaged = [(source, text, damage(source, text, draw.choice(pairs)[1])) for source, text in sound]
        found = [bool(checks.faults(source, new)) for source, text, new in damaged if new != text]
        column[name] = f"{sum(found) / len(found):.0%}" if len(found) >= 20 else ""
    return column | {
        "median time": f"{median(seconds) * 1e6:.0f} µs",
        "kinds flagged": ", ".join(f"{count} {kind}" for kind, count in kinds.most_common()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--dev", action="store_true")
    arguments = parser.parse_args()
    news, flores = ("newstest2013", "dev") if arguments.dev else ("newstest2014", "devtest")
    sets = [(f"wmt-en-de/{news}", "de"), *((f"flores200/{flores}", code) for code in ("de", "zh", "th", "lo"))]
    columns = {}
    for stem, target in sets:
        sides = [(arguments.data / f"{stem}.{code}").read_text("utf-8").split("\n")[:-1] for code in ("en", target)]
        columns[f"{Path(stem).name} {target}"] = measure(list(zip(*sides, strict=True)), target)
    rows = [[name, *(column[name] for column in columns.values())] for name in next(iter(columns.values()))]
    print(tabulate(rows, ["", *columns], "github", disable_numparse=True))


if __name__ == "__main__":
    main()
