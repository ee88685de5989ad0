"""Models compared pair by pair on one sample, by people and by LLM judges."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from math import sqrt
from statistics import NormalDist, fmean

from tabulate import tabulate

from rlmt.preferences import Candidate, Item, Origin, Ranking
from rlmt.preferences.records import CRITERIA

_Z = NormalDist().inv_cdf(0.975)
LEGEND = (
    "Each cell: how often the first model was preferred, ties counting half, with a 95% interval and the number of\n"
    "sentences judged. * marks an interval that leaves out 50%. Sentences translated identically are not judged."
)


@dataclass(frozen=True)
class WinRate:
    value: float
    low: float
    high: float
    sentences: int

    def __str__(self) -> str:
        mark = "" if self.low <= 0.5 <= self.high else "*"
        return f"{self.value:.0%}{mark} ({100 * self.low:.0f}-{100 * self.high:.0f}, n={self.sentences})"


@dataclass(frozen=True)
class PairwiseResult:
    evaluator: str
    model: str
    against: str
    identical: int
    shares: dict[str, WinRate | None]
    """Per criterion; None until a sentence is judged."""


def wilson(outcomes: Sequence[float]) -> WinRate:
    """Outcomes between 0 and 1 vary less than wins and losses do, so with ties it errs on the wide side."""
    count, mean = len(outcomes), fmean(outcomes)
    centre = (mean * count + _Z**2 / 2) / (count + _Z**2)
    reach = _Z * sqrt(mean * (1 - mean) * count + _Z**2 / 4) / (count + _Z**2)
    return WinRate(mean, max(centre - reach, 0), min(centre + reach, 1), count)


def comparison_items(sample: Mapping[str, Sequence[str]], translations: Mapping[str, Sequence[str]]) -> list[Item]:
    """Every two models on every sentence. Models are sorted, so that naming them in another order loses no answer."""
    return [
        Item(
            source,
            tuple(Candidate(translations[name][row], Origin("model", name)) for name in pair),
            next(iter(references), None),
            purpose="comparison",
        )
        for pair in combinations(sorted(translations), 2)
        for row, (source, references) in enumerate(sample.items())
    ]


def _models(item: Item) -> list[str]:
    return [candidate.origin.name for candidate in item.candidates]


def differs(item: Item) -> bool:
    return len(set(item.texts)) > 1


def _share(model: str, rankings: Iterable[Ranking]) -> WinRate | None:
    """Each sentence counts once, as the mean of its raters: more raters of one sentence are not more sentences."""
    outcomes = defaultdict(list)
    for ranking in rankings:
        own, other = ranking.scores if _models(ranking.item)[0] == model else reversed(ranking.scores)
        outcomes[ranking.item.id].append((1 + (own > other) - (own < other)) / 2)
    return wilson(list(map(fmean, outcomes.values()))) if outcomes else None


def summarise(models: Sequence[str], items: Sequence[Item], rankings: Sequence[Ranking]) -> list[PairwiseResult]:
    """Per evaluator, each model against each one before it."""
    by_evaluator: dict[str, list[Ranking]] = defaultdict(list, people=[])
    for ranking in rankings:
        by_evaluator["people" if ranking.origin.kind == "person" else f"LLM {ranking.origin.name}"].append(ranking)
    rows = []
    for (evaluator, given), (against, model) in product(by_evaluator.items(), combinations(models, 2)):
        match = {item.id: item for item in items if {*_models(item)} == {model, against}}
        shares = {
            criterion: _share(model, (each for each in given if each.criterion == criterion and each.item.id in match))
            for criterion in CRITERIA["comparison"]
        }
        rows.append(
            PairwiseResult(evaluator, model, against, sum(not differs(item) for item in match.values()), shares)
        )
    return rows


def table(rows: Sequence[PairwiseResult]) -> str:
    criteria = CRITERIA["comparison"]
    cells = [
        [
            row.evaluator,
            f"{row.model} vs. {row.against}",
            *(row.shares[name] or "-" for name in criteria),
            row.identical,
        ]
        for row in rows
    ]
    return tabulate(cells, ["Evaluator", "Comparison", *map(str.capitalize, criteria), "Identical"], "github")
