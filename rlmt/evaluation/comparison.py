"""Whether a model translates a test set better than a baseline does, by sacreBLEU's paired bootstrap."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from sacrebleu.significance import PairedTest

from rlmt.data.corpus import Corpus
from rlmt.evaluation.metrics import MetricName, corpus_metric
from rlmt.rewards.base import TextGroup
from rlmt.rewards.overlap import SentenceChrf
from rlmt.text.forms import readers_form

Verdict = Literal["better", "worse", "mixed", "no evidence"]
_SIGNIFICANT = 0.05
_EXAMPLES = 5


@dataclass(frozen=True)
class Estimate:
    value: float
    margin: float
    """Half the width of the 95% confidence interval."""
    change: float
    p_value: float | None
    """Of the change from the baseline, which has none."""
    signature: str


@dataclass(frozen=True)
class Change:
    source: str
    reference: str
    before: str
    after: str
    chrf: float


@dataclass(frozen=True)
class Standing:
    """One model on one test set."""

    model: str
    scores: dict[str, Estimate]
    length_ratio: float
    """Its characters over the first references'."""
    share_worse: float
    share_better: float
    """Of the segments, by sentence chrF against the baseline's."""
    most_improved: list[Change]
    most_worsened: list[Change]


def compare(corpus: Corpus, language: str, translations: Mapping[str, Sequence[str]]) -> list[Standing]:
    """The first model is the baseline."""
    sources, references = (
        corpus.sources,
        [[readers_form(text, language) for text in texts] for texts in corpus.references],
    )
    systems = [(name, [readers_form(text, language) for text in texts]) for name, texts in translations.items()]
    estimates = {metric: _estimates(metric, systems, references, language) for metric in get_args(MetricName)}
    rows = list(zip(*(texts for _, texts in systems), strict=True))
    groups = [TextGroup("", texts, row, [True] * len(row)) for texts, row in zip(references, rows, strict=True)]
    by_segment = 100 * np.array(SentenceChrf().score(groups))
    standings = []
    for index, (name, texts) in enumerate(systems):
        gains = by_segment[:, index] - by_segment[:, 0]
        changes = [
            Change(sources[row], references[row][0], rows[row][0], texts[row], float(gains[row]))
            for row in gains.argsort(kind="stable")
        ]
        standings.append(
            Standing(
                model=name,
                scores={metric: each[index] for metric, each in estimates.items()},
                length_ratio=sum(map(len, texts)) / sum(len(each[0]) for each in references),
                share_worse=float((gains < 0).mean()),
                share_better=float((gains > 0).mean()),
                most_improved=[change for change in changes[::-1][:_EXAMPLES] if change.chrf > 0],
                most_worsened=[change for change in changes[:_EXAMPLES] if change.chrf < 0],
            )
        )
    return standings


def verdict(standings: Sequence[Standing]) -> Verdict:
    """Of one model over all test sets. Each further score is a further chance of luck, so the bar rises with them."""
    estimates = [estimate for standing in standings for estimate in standing.scores.values()]
    signs = {each.change > 0 for each in estimates if (each.p_value or 1) < _SIGNIFICANT / len(estimates)}
    return "no evidence" if not signs else "mixed" if len(signs) == 2 else "better" if True in signs else "worse"


def _estimates(
    metric: MetricName, systems: list[tuple[str, list[str]]], references: Sequence[Sequence[str]], language: str
) -> list[Estimate]:
    scorer = corpus_metric(metric, references, language)
    signature = str(scorer.get_signature())
    _, table = PairedTest([*systems], {metric: scorer}, references=None, test_type="bs")()
    [results] = [column for name, column in table.items() if name != "System"]
    estimates = []
    for index, result in enumerate(results):
        assert not isinstance(result, str) and not isinstance(results[0], str)
        change = float(result.score - results[0].score)
        # sacreBLEU gives two equal systems the smallest p-value there is.
        p_value = None if index == 0 else float(result.p_value or 1) if change else 1.0
        estimates.append(Estimate(float(result.score), float(result.ci or 0), change, p_value, signature))
    return estimates
