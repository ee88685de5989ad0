"""Shows the results of a run or an evaluation as text, as report.json and as a self-contained report.html."""

import difflib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

import jinja2
import regex
from pydantic import TypeAdapter, ValidationError
from tabulate import tabulate

from rlmt.common.errors import UserError
from rlmt.common.files import read_record, write_record, write_text
from rlmt.common.languages import english_name
from rlmt.common.validation import first_problem
from rlmt.data.corpus import Corpus
from rlmt.evaluation.comparison import SystemScores, Verdict, added_faults, average, significant_changes, verdict
from rlmt.evaluation.faults import ANY
from rlmt.evaluation.following import Following
from rlmt.evaluation.outputs import Output
from rlmt.evaluation.saving import save_translations
from rlmt.evaluation.significance import Estimate
from rlmt.text.checks import FAULTS
from rlmt.text.patterns import UNSPACED

FORMAT = 1
BASE, SELECTED = "start", "result"
"""The names under which a run stores its two systems."""
_RUN_LABELS = {BASE: "base model", SELECTED: "selected"}
_TITLES = {
    "bleu": "BLEU",
    "chrf": "chrF",
    "comet": "COMET",
    "plain_bleu": "BLEU, normalised",
    "plain_chrf": "chrF, normalised",
}
# Each dev score but these two, each part of a mixed reward, and three of a step's metrics.
_CURVE = regex.compile(r"dev_(?!length_penalty$|loss$).+|reward(/.+)?|kl|loss")
# More points would show finer detail, in a larger page.
_CURVE_POINTS = 200
# Characters shown of a segment. Marking its differences takes quadratic time, and the saved translations are whole.
_EXCERPT = 1000
_PIECE = regex.compile(rf"(?:(?!{UNSPACED})\w)+|\X")


@dataclass(frozen=True)
class Setup:
    """What was compared, on what, and when."""

    source: str
    target: str
    systems: Mapping[str, str]
    """The model or file behind each system's name."""
    tests: Mapping[str, int]
    """The segments in each test set."""
    run: str | None = None
    training: Mapping[str, tuple[Sequence[str], int]] = field(default_factory=dict)
    """A run's `train` and `dev`: their corpora, and the sources used."""
    date: str = field(default_factory=lambda: f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC")


@dataclass(frozen=True)
class Report:
    """The results of a run or an evaluation."""

    tests: Mapping[str, Sequence[SystemScores]]
    """The same systems on each test set, the baseline first."""
    stages: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Each stage's result."""
    metrics: Mapping[str, Sequence[Mapping[str, float]]] = field(default_factory=dict)
    """Each stage's metrics.jsonl."""
    length_penalty: Mapping[str, Any] | None = None
    """What was tuned on dev, if anything: the `value`, its `dev` score by `metric`, and the `base` model's value."""
    setup: Setup | None = None
    """The first release's reports have none."""
    feedback: Following | None = None
    """What a run with rankings or corrections has learned of them."""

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
        """Each table's heading and systems."""
        tests = [(self.labels.get(name, name), systems) for name, systems in self.tests.items()]
        return [*([("on average", self.averages)] if self.averages else []), *tests]

    @property
    def labels(self) -> dict[str, str]:
        """What people read for each system and corpus."""
        if not (setup := self.setup):
            return {}
        corpora = [*setup.tests, *(name for names, _ in setup.training.values() for name in names)]
        return _shortened(corpora) | (_RUN_LABELS if setup.run else _shortened(setup.systems))

    @property
    def facts(self) -> list[tuple[str, str]]:
        """The setup, as headings and their texts."""
        if not (setup := self.setup):
            return []
        facts = [("run", setup.run)] if setup.run else []
        facts += [("date", setup.date), ("languages", f"{_language(setup.source)} to {_language(setup.target)}")]
        for index, (name, origin) in enumerate(setup.systems.items()):
            facts.append((self.labels[name] if setup.run else "system" if index else "baseline", origin))
        tests = [("test", ([name], size)) for name, size in setup.tests.items()]
        for role, (names, size) in (*setup.training.items(), *tests):
            corpora = " + ".join(self.labels[name] for name in names) or "split off train"
            facts.append((role, f"{corpora} ({size:,} segment{'s' * (size != 1)})"))
        return facts

    @property
    def learned(self) -> list[tuple[str, str]]:
        """Answers whether the model has learned what it was asked, as headings and their texts."""
        lines = []
        if following := self.feedback:
            if tally := following.preferences:
                shares = f"{tally.after:.0f}% of {tally.total:,} held out (base model: {tally.before:.0f}%)"
                lines.append(("preferences followed", shares))
            if tally := following.corrections:
                before, after = (round(share * tally.total / 100) for share in (tally.before, tally.after))
                lines.append(("corrections reproduced", f"{after:,} of {tally.total:,} (base model: {before:,})"))
            if (drift := following.drift).segments:
                where = f"on the {drift.segments:,} dev segments that the feedback does not concern"
                lines.append(("drift", f"{drift.value:.1f} chrF points from the base model, {where}"))
            if following.topic:
                lines.append(("topic of the feedback", f"sources with {', '.join(following.topic)}"))
        for result in self.stages.values():
            if following and result.get("metric") == "accuracy":
                lines.append(("reward model's accuracy", f"{result['dev']['accuracy']:.0f}% of held-out pairs"))
        return lines

    @property
    def titles(self) -> dict[str, str]:
        """The titles of the metrics to show. The normalised ones are left out where they change nothing."""
        rows = [system.scores for systems in self.tests.values() for system in systems]
        differ = any(row[f"plain_{name}"].value != row[name].value for row in rows for name in ("bleu", "chrf"))
        shown = [name for name in _TITLES if rows and name in rows[0] and (differ or "plain" not in name)]
        return {name: _TITLES[name] for name in shown}

    @property
    def verdicts(self) -> dict[str, Verdict]:
        return {systems[0].model: verdict(systems) for systems in self._compared}

    @property
    def evidence(self) -> dict[str, list[str]]:
        """For each system, the changes in its scores that the verdict counts."""
        tests = [self.labels.get(name, name) for name in self.tests]
        return {
            systems[0].model: [
                f"{_TITLES[metric]} {change:+.2f} on {test}"
                for test, changes in zip(tests, significant_changes(systems), strict=True)
                for metric, change in changes.items()
            ]
            for systems in self._compared
        }

    @property
    def objections(self) -> dict[str, str]:
        """For each system that breaks more text than the baseline, a sentence that gives the counts."""
        objections = {}
        for systems in self._compared:
            if rises := [
                f"{count.segments:,} with {'a fault' if kind == ANY else f'“{kind}”'}"
                f" against {count.segments - count.change:,}"
                for kind, count in added_faults(systems).items()
            ]:
                objections[systems[0].model] = f"It breaks more segments: {'; '.join(rises)}."
        return objections

    @property
    def _compared(self) -> list[tuple[SystemScores, ...]]:
        """Each system but the baseline, on all test sets."""
        return list(zip(*self.tests.values(), strict=True))[1:]

    def record(self) -> dict[str, Any]:
        tests = {name: [asdict(system) for system in systems] for name, systems in self.tests.items()}
        return {
            "setup": self.setup and asdict(self.setup),
            "verdicts": self.verdicts,
            "objections": self.objections,
            "tests": tests,
            "averages": [asdict(system) for system in self.averages],
            "stages": self.stages,
            "length_penalty": self.length_penalty,
            "feedback": self.feedback and asdict(self.feedback),
        }

    def text(self) -> str:
        parts, titles, labels = [_table(self.facts) + "\n"] if self.setup else [], self.titles, self.labels
        parts += [_table(self.learned) + "\n"] if self.learned else []
        for heading, systems in self.tables:
            names = [labels.get(system.model, system.model) for system in systems]
            cells = [[_cell(system.scores[metric]) for metric in titles] for system in systems]
            parts.append(
                _table(([name, *row] for name, row in zip(names, cells, strict=True)), heading, *titles.values())
            )
            parts += [f"{metric}: {text}" for metric in titles if (text := systems[0].scores[metric].signature)]
            if counts := _fault_counts(systems):
                parts.append(
                    f"\n{_table(([kind, *row] for kind, row in counts.items()), 'segments with faults', *names)}\n"
                )
        for model, word in self.verdicts.items():
            parts.append(f"verdict on {labels.get(model, model)}: {word}")
            if objection := self.objections.get(model):
                parts.append(f"  {objection}")
        return "\n".join(parts).rstrip()

    def write(self, folder: Path) -> None:
        """Writes report.html, and then report.json, which shows that a run has finished."""
        environment = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
        page = environment.get_template("report.html").render(
            report=self,
            labels=self.labels or (_RUN_LABELS if self.stages else {}),
            curves={stage: list(_curves(lines)) for stage, lines in self.metrics.items()},
            messages=FAULTS,
            excerpt=_excerpt,
            marked=_marked,
            p_value=_p_value,
            fault_counts=_fault_counts,
        )
        write_text(folder / "report.html", page)
        write_record(folder / "report.json", FORMAT, self.record())

    def write_translations(
        self, folder: Path, corpora: Mapping[str, Corpus], outputs: Mapping[str, Mapping[str, Output]]
    ) -> None:
        """Saves each test set's outputs in `folder`/translations, under the names that the report shows."""
        labels = self.labels
        tests = {
            labels[test]: (corpus, {labels[name]: output for name, output in outputs[test].items()})
            for test, corpus in corpora.items()
        }
        save_translations(folder / "translations", tests)


def _shortened(names: Iterable[str]) -> dict[str, str]:
    """Cuts absolute paths to as few of their last parts as tell all the names apart."""
    parts = {name: Path(name).parts if Path(name).is_absolute() else (name,) for name in names}
    for kept in range(1, max(map(len, parts.values()), default=0)):
        short = {name: "/".join(each[-kept:]) for name, each in parts.items()}
        if len(set(short.values())) == len(short):
            return short
    return {name: name for name in parts}


def _language(code: str) -> str:
    return f"{english_name(code)} ({code})"


def _table(rows: Iterable[Sequence[str]], *headings: str) -> str:
    return tabulate(rows, headings, tablefmt="plain", disable_numparse=True)


def _fault_counts(systems: Sequence[SystemScores]) -> dict[str, list[str]]:
    """Returns each system's count for the total, and for the kinds that any of them has."""
    counts = {kind: [system.faults[kind].segments for system in systems] for kind in systems[0].faults}
    return {kind: [f"{count:,}" for count in row] for kind, row in counts.items() if any(row) or kind == ANY}


def _p_value(value: float) -> str:
    return f"p = {value:.3f}" if round(value, 3) else "p < 0.001"


def _cell(estimate: Estimate) -> str:
    change = "" if estimate.p_value is None else f" ({estimate.change:+.2f}, {_p_value(estimate.p_value)})"
    return f"{estimate.value:.2f} ± {estimate.margin:.2f}{change}"


def _excerpt(text: str) -> str:
    return text[:_EXCERPT] + "…" * (len(text) > _EXCERPT)


def _marked(text: str, other: str) -> Iterator[tuple[str, bool]]:
    """Cuts `text` into stretches, and says of each whether it differs from `other`."""
    pieces = _PIECE.findall(text)
    for kind, start, stop, _, _ in difflib.SequenceMatcher(None, pieces, _PIECE.findall(other), False).get_opcodes():
        if start < stop:
            yield "".join(pieces[start:stop]), kind != "equal"


def _curves(lines: Sequence[Mapping[str, float]]) -> Iterator[dict[str, Any]]:
    """Yields each logged curve as the points of an SVG line, in a box of 100 by 40."""
    for name in filter(_CURVE.fullmatch, dict.fromkeys(name for line in lines for name in line)):
        points = [(line["step"], line[name]) for line in lines if name in line]
        if len(points) > 1:
            points = [*points[: -1 : 1 + len(points) // _CURVE_POINTS], points[-1]]
            last, low, high = points[-1][0], min(value for _, value in points), max(value for _, value in points)
            path = " ".join(f"{100 * x / last:.1f},{40 * (high - y) / (high - low or 1):.1f}" for x, y in points)
            yield {
                "name": name.replace("_", " "),
                "low": low,
                "high": high,
                "ends": (points[0], points[-1]),
                "points": path,
            }
