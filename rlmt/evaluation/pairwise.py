"""Turns people's and LLM judges' pairwise comparisons of models into win rates."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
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
    """The win rate by each criterion, or None until a sentence is judged."""


def wilson(outcomes: Sequence[float]) -> WinRate:
    """Returns the mean with Wilson's interval, which errs on the wide side with ties. scipy's takes whole wins only."""
    count, mean = len(outcomes), fmean(outcomes)
    centre = (mean * count + _Z**2 / 2) / (count + _Z**2)
    reach = _Z * sqrt(mean * (1 - mean) * count + _Z**2 / 4) / (count + _Z**2)
    return WinRate(mean, max(centre - reach, 0), min(centre + reach, 1), count)


def comparison_items(sample: Mapping[str, Sequence[str]], translations: Mapping[str, Sequence[str]]) -> list[Item]:
    """Pairs every two models on every sentence. They are sorted, so that naming them in another order loses nothing."""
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


def _texts(item: Item) -> dict[str, str]:
    return {candidate.origin.name: candidate.text for candidate in item.candidates}


def differs(item: Item) -> bool:
    return len(set(item.texts)) > 1


def to_ask(items: Iterable[Item], stored: Iterable[Item]) -> list[Item]:
    """Returns one item for each two texts that differ: the `stored` one, whichever models wrote them then."""
    first = {item.question: item for item in reversed(list(stored))}
    return list(dict.fromkeys(first.setdefault(item.question, item) for item in items if differs(item)))


def still_written(queued: Iterable[Item], items: Iterable[Item]) -> list[Item]:
    """Returns the `queued` items, less those with a text that its model no longer writes for that source."""
    now = {(item.source, model): text for item in items for model, text in _texts(item).items()}
    return [
        item
        for item in queued
        if all(now.get((item.source, name), text) == text for name, text in _texts(item).items())
    ]


def answers_to(items: Iterable[Item], rankings: Iterable[Ranking]) -> Iterator[Ranking]:
    """Yields each item's rankings. An answer is about two texts, so it holds for any models that write them."""
    given: dict[tuple[str, ...], dict[object, Ranking]] = defaultdict(dict)
    for ranking in rankings:
        given[ranking.item.question][ranking.origin, ranking.criterion] = ranking
    for item in items:
        yield from (ranking.applied_to(item) for ranking in given[item.question].values())


def raw_answers(items: Iterable[Item], rankings: Iterable[Ranking]) -> Iterator[dict[str, object]]:
    for ranking in answers_to(items, rankings):
        texts, (first, second) = _texts(ranking.item), ranking.scores
        yield {
            "source": ranking.item.source,
            "translations": texts,
            "origin": vars(ranking.origin),
            "criterion": ranking.criterion,
            "preferred": None if first == second else list(texts)[second > first],
        }


def _win_rate(model: str, rankings: Iterable[Ranking]) -> WinRate | None:
    """Returns the model's win rate. A sentence counts once, as the mean of its raters, however many they are."""
    outcomes = defaultdict(list)
    for ranking in rankings:
        own, other = ranking.scores if ranking.item.candidates[0].origin.name == model else reversed(ranking.scores)
        outcomes[ranking.item.id].append((1 + (own > other) - (own < other)) / 2)
    return wilson(list(map(fmean, outcomes.values()))) if outcomes else None


def summarise(models: Sequence[str], items: Sequence[Item], rankings: Sequence[Ranking]) -> list[PairwiseResult]:
    """Compares each model with each one before it, for each evaluator."""
    by_evaluator: dict[str, list[Ranking]] = defaultdict(list, people=[])
    for ranking in rankings:
        by_evaluator["people" if ranking.origin.kind == "person" else f"LLM {ranking.origin.name}"].append(ranking)
    rows = []
    for (evaluator, given), (against, model) in product(by_evaluator.items(), combinations(models, 2)):
        match = [item for item in items if {*_texts(item)} == {model, against}]
        judged = list(answers_to(match, given))
        shares = {
            criterion: _win_rate(model, (each for each in judged if each.criterion == criterion))
            for criterion in CRITERIA["comparison"]
        }
        identical = sum(not differs(item) for item in match)
        rows.append(PairwiseResult(evaluator, model, against, identical, shares))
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
