"""Side-by-side timing. Contenders take turns, so that a change in the machine's load falls on all alike."""

import os
import pickle
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

ROOT = Path(__file__).parents[1]
MODEL = "google-t5/t5-small"
OLD_PYTHON = ROOT / ".venv-trl/bin/python"
HEADER = "| Work | Peer | rlmt | Peer's rate | rlmt's rate | Ratio | Target |\n" + "|---" * 7 + "|"


@dataclass(frozen=True)
class Timing:
    seconds: float
    result: Any


@dataclass(frozen=True)
class Row:
    work: str
    peer: str
    ours: str
    theirs_per_second: float
    ours_per_second: float
    target: float | None = None

    def __str__(self) -> str:
        rates = [f"{rate:,.{0 if rate >= 100 else 1}f}" for rate in (self.theirs_per_second, self.ours_per_second)]
        ratio, target = self.ours_per_second / self.theirs_per_second, f"{self.target:g}x" if self.target else ""
        return f"| {' | '.join([self.work, self.peer, self.ours, *rates, f'{ratio:.1f}x', target])} |"


def spread_pairs(stem: Path, count: int | None = None) -> list[tuple[str, str]]:
    """English and German lines from all over the files."""
    sides = (Path(f"{stem}.{code}").read_bytes().decode().split("\n")[:-1] for code in ("en", "de"))
    pairs = list(zip(*sides, strict=True))
    return pairs[:: len(pairs) // count][:count] if count else pairs


def timed(work: Callable[[], Any]) -> Timing:
    started = time.perf_counter()
    result = work()
    return Timing(time.perf_counter() - started, result)


def in_turns(contenders: Mapping[str, Callable[[], Any]], rounds: int) -> dict[str, Timing]:
    """Each one's median time, and its last result."""
    runs = [{name: timed(work) for name, work in contenders.items()} for _ in range(rounds)]
    return {name: Timing(median(run[name].seconds for run in runs), runs[-1][name].result) for name in contenders}


def fastest[Setting](settings: Iterable[Setting], work: Callable[[Setting], Any]) -> Setting:
    """`settings` are in order of size, and the search ends once one is clearly slower than the best."""
    seconds: dict[Setting, float] = {}
    for setting in settings:
        seconds[setting] = timed(lambda setting=setting: work(setting)).seconds
        if seconds[setting] > 1.15 * min(seconds.values()):
            break
    return min(seconds, key=seconds.__getitem__)


def require_alike(what: str, values: Sequence[float], tolerance: float) -> None:
    if max(values) - min(values) > tolerance:
        raise SystemExit(f"the sides did not do the same work: {what} is {', '.join(f'{each:g}' for each in values)}")


@contextmanager
def process(python: Path | str = sys.executable, module: str = "peers") -> Iterator[Callable[..., Any]]:
    """Yields a way to call the module's functions in a process of its own, free of rlmt's OpenMP setting."""
    environment = {name: value for name, value in os.environ.items() if name != "GOMP_SPINCOUNT"}
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([python, __file__, module], env=environment, **pipes) as child:

        def call(function: str, *arguments: Any) -> Any:
            pickle.dump((function, arguments), child.stdin)
            child.stdin.flush()
            return pickle.load(child.stdout)

        yield call


if __name__ == "__main__":
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    served = __import__(sys.argv[1])
    while sys.stdin.buffer.peek():
        name, given = pickle.load(sys.stdin.buffer)
        pickle.dump(getattr(served, name)(*given), answers)
        answers.flush()
