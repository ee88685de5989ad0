"""Side-by-side timing."""

import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path


def spread_lines(path: Path, count: int, offset: int = 0) -> list[str]:
    """Lines from all over the file."""
    lines = path.read_bytes().decode().split("\n")[:-1]
    return lines[offset :: len(lines) // count][:count]


def median_rates(contenders: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, tuple[float, float]]:
    """Each contender returns the work that it did. They take turns, so that drift hits all alike.

    Gives each one's median work per second, and its mean work.
    """
    runs: dict[str, list[tuple[float, float]]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            started = time.perf_counter()
            work = contender()
            runs[name].append((work / (time.perf_counter() - started), work))
    return {
        name: (statistics.median(rate for rate, _ in pairs), statistics.fmean(work for _, work in pairs))
        for name, pairs in runs.items()
    }
