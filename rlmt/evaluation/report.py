"""Shows the results of a run or an evaluation as text, as report.json and as a self-contained report.html."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import jinja2
import regex
from pydantic import TypeAdapter, ValidationError
from tabulate import tabulate

from rlmt.common.errors import UserError
from rlmt.common.files import read_record, write_record, write_text
from rlmt.common.validation import first_problem
from rlmt.evaluation.comparison import SystemScores, Verdict, average, verdict
from rlmt.evaluation.significance import Estimate
from rlmt.text.patterns import UNSPACED

FORMAT = 1
_TITLES = {
    "bleu": "BLEU",
    "chrf": "chrF",
    "comet": "COMET",
    "plain_bleu": "BLEU, normalised",
    "plain_chrf": "chrF, normalised",
}
_CURVES = ("dev_bleu", "dev_chrf", "dev_accuracy", "reward", "kl", "loss")
# More points would show finer detail, in a larger page.
_CURVE_POINTS = 200
_PIECE = regex.compile(rf"(?:(?!{UNSPACED})\w)+|\X")


@dataclass(frozen=True)
class Report:
    tests: Mapping[str, Sequence[SystemScores]]
    """The same systems on each test set, the baseline first."""
    stages: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Each stage's result."""
    metrics: Mapping[str, Sequence[Mapping[str, float]]] = field(default_factory=dict)
    """Each stage's metrics.jsonl."""
    length_penalty: Mapping[str, Any] | None = None
    """What was tuned on dev, if anything: the `value`, its `dev` score by `metric`, and the `base` model's value."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Reads a folder's report.json, which has everything but `metrics`."""
        path = folder / "report.json"
        try:
            return TypeAdapter(cls).validate_python(read_record(path, FORMAT))
        except ValidationError as error:
            raise UserError(f"{path} is damaged: {first_problem(error)}") from None

    @property
    def averages(self) -> list[SystemScores]:
        return [average(each) for each in zip(*self.tests.values(), strict=True)] if len(self.tests) > 1 else []

    @property
    def tables(self) -> list[tuple[str, Sequence[SystemScores]]]:
        return [*([("on average", self.averages)] if self.averages else []), *self.tests.items()]

    @property
    def titles(self) -> dict[str, str]:
        """The titles of the metrics to show. The normalised ones are left out where they change nothing."""
        rows = [system.scores for systems in self.tests.values() for system in systems]
        differ = any(row[f"plain_{name}"].value != row[name].value for row in rows for name in ("bleu", "chrf"))
        shown = [name for name in _TITLES if rows and name in rows[0] and (differ or "plain" not in name)]
        return {name: _TITLES[name] for name in shown}

    @property
    def verdicts(self) -> dict[str, Verdict]:
        by_model = list(zip(*self.tests.values(), strict=True))[1:]
        return {systems[0].model: verdict(systems) for systems in by_model}

    def record(self) -> dict[str, Any]:
        tests = {name: [asdict(system) for system in systems] for name, systems in self.tests.items()}
        return {
            "verdicts": self.verdicts,
            "tests": tests,
            "averages": [asdict(system) for system in self.averages],
            "stages": self.stages,
            "length_penalty": self.length_penalty,
        }

    def text(self) -> str:
        parts, titles = [], self.titles
        for name, systems in self.tables:
            rows = [[system.model, *(_cell(system.scores[name]) for name in titles)] for system in systems]
            parts.append(tabulate(rows, [name, *titles.values()], tablefmt="plain", disable_numparse=True))
            parts += [f"{name}: {text}" for name in titles if (text := systems[0].scores[name].signature)]
        return "\n".join([*parts, *(f"verdict on {model}: {word}" for model, word in self.verdicts.items())])

    def write(self, folder: Path) -> None:
        environment = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
        curves = {stage: list(_curves(lines)) for stage, lines in self.metrics.items()}
        page = environment.get_template("report.html").render(report=self, curves=curves, marked=_marked, cell=_cell)
        write_text(folder / "report.html", page)
        write_record(folder / "report.json", FORMAT, self.record())


def _cell(estimate: Estimate) -> str:
    change = "" if estimate.p_value is None else f" ({estimate.change:+.2f}, p = {estimate.p_value:.3f})"
    return f"{estimate.value:.2f} ± {estimate.margin:.2f}{change}"


def _marked(text: str, other: str) -> Iterator[tuple[str, bool]]:
    """Cuts `text` into stretches, and says of each whether it differs from `other`."""
    pieces = _PIECE.findall(text)
    for kind, start, stop, _, _ in difflib.SequenceMatcher(None, pieces, _PIECE.findall(other), False).get_opcodes():
        if start < stop:
            yield "".join(pieces[start:stop]), kind != "equal"


def _curves(lines: Sequence[Mapping[str, float]]) -> Iterator[dict[str, Any]]:
    """Yields each logged curve as the points of an SVG line, in a box of 100 by 40."""
    for name in _CURVES:
        points = [(line["step"], line[name]) for line in lines if name in line]
        if len(points) > 1:
            points = [*points[: -1 : 1 + len(points) // _CURVE_POINTS], points[-1]]
            last, low, high = points[-1][0], min(value for _, value in points), max(value for _, value in points)
            path = " ".join(f"{100 * x / last:.1f},{40 * (high - y) / (high - low or 1):.1f}" for x, y in points)
            yield {"name": name.replace("_", " "), "low": low, "high": high, "steps": last, "points": path}
