"""Whether a model translates a test set better than a baseline does, by sacreBLEU's paired bootstrap."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal, get_args

import numpy as np
from sacrebleu.significance import PairedTest

from rlmt.config.stages import MetricName
from rlmt.data.corpus import Corpus
from rlmt.evaluation.metrics import corpus_metric, scored_form
from rlmt.evaluation.outputs import Output, RankingAgreement
from rlmt.evaluation.statistics import combined_p_value, paired_t_test, resampled_means
from rlmt.rewards.base import TextGroup
from rlmt.rewards.overlap import SentenceBleu, SentenceChrf
from rlmt.text.forms import restore_orthography

Verdict = Literal["better", "worse", "mixed", "no evidence"]
_DECIDING = ("bleu", "chrf", "comet")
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
class ChangedSegment:
    source: str
    reference: str
    before: str
    after: str
    chrf: float


@dataclass(frozen=True)
class SystemScores:
    """One model on one test set."""

    model: str
    scores: dict[str, Estimate]
    length_ratio: float
    """Its characters over the first references'."""
    decrease_rate: float
    increase_rate: float
    """The shares of segments whose sentence BLEU is below the baseline's, and above."""
    t_test: float | None
    """The p-value of a paired t-test on sentence BLEU."""
    ordering: RankingAgreement | None
    most_improved: list[ChangedSegment]
    most_worsened: list[ChangedSegment]


def compare(corpus: Corpus, language: str, outputs: Mapping[str, Output]) -> list[SystemScores]:
    """The first model is the baseline."""
    sources = corpus.sources
    references = [[restore_orthography(text, language) for text in texts] for texts in corpus.references]
    translations = [
        [restore_orthography(text, language) for text in output.translations] for output in outputs.values()
    ]
    estimates: dict[str, list[Estimate]] = {
        metric: _estimates(metric, translations, references, language) for metric in get_args(MetricName)
    }
    if all(output.comet for output in outputs.values()):
        estimates["comet"] = _comet_estimates(100 * np.array([output.comet for output in outputs.values()]).T)
    rows = list(zip(*translations, strict=True))
    groups = [TextGroup("", texts, row, [True] * len(row)) for texts, row in zip(references, rows, strict=True)]
    chrf, bleu = (100 * np.array(metric.score(groups)) for metric in (SentenceChrf(), SentenceBleu(language)))
    systems = []
    for index, (name, texts) in enumerate(zip(outputs, translations, strict=True)):
        gains, bleu_gains = chrf[:, index] - chrf[:, 0], bleu[:, index] - bleu[:, 0]
        changes = [
            ChangedSegment(sources[row], references[row][0], rows[row][0], texts[row], float(gains[row]))
            for row in gains.argsort(kind="stable")
        ]
        systems.append(
            SystemScores(
                model=name,
                scores={metric: each[index] for metric, each in estimates.items()},
                length_ratio=sum(map(len, texts)) / sum(len(each[0]) for each in references),
                decrease_rate=float((bleu_gains < 0).mean()),
                increase_rate=float((bleu_gains > 0).mean()),
                t_test=paired_t_test(bleu_gains) if index else None,
                ordering=outputs[name].ordering,
                most_improved=[change for change in changes[::-1][:_EXAMPLES] if change.chrf > 0],
                most_worsened=[change for change in changes[:_EXAMPLES] if change.chrf < 0],
            )
        )
    return systems


def average(systems: Sequence[SystemScores]) -> SystemScores:
    """Of one model over test sets, which count equally and as independent."""

    def mean_estimate(estimates: Sequence[Estimate]) -> Estimate:
        changes, p_values = [each.change for each in estimates], [each.p_value for each in estimates if each.p_value]
        margin = math.hypot(*(each.margin for each in estimates)) / len(estimates)
        p_value = combined_p_value(changes, p_values) if p_values else None
        return Estimate(fmean(each.value for each in estimates), margin, fmean(changes), p_value, "")

    orderings = [(each.ordering.accuracy, each.ordering.spearman) for each in systems if each.ordering]
    return SystemScores(
        model=systems[0].model,
        scores={name: mean_estimate([each.scores[name] for each in systems]) for name in systems[0].scores},
        length_ratio=fmean(each.length_ratio for each in systems),
        decrease_rate=fmean(each.decrease_rate for each in systems),
        increase_rate=fmean(each.increase_rate for each in systems),
        t_test=None,
        ordering=RankingAgreement(*map(fmean, zip(*orderings, strict=True))) if orderings else None,
        most_improved=[],
        most_worsened=[],
    )


def verdict(systems: Sequence[SystemScores]) -> Verdict:
    """Of one model over all test sets. Each further score is a further chance of luck, so the bar rises with them."""
    estimates = [each for system in systems for name, each in system.scores.items() if name in _DECIDING]
    signs = {each.change > 0 for each in estimates if (each.p_value or 1) < _SIGNIFICANT / len(estimates)}
    return "no evidence" if not signs else "mixed" if len(signs) == 2 else "better" if True in signs else "worse"


def _estimates(
    metric: MetricName, translations: Sequence[Sequence[str]], references: Sequence[Sequence[str]], language: str
) -> list[Estimate]:
    scorer = corpus_metric(metric, references, language)
    signature = str(scorer.get_signature())
    named = [("", [scored_form(metric, text, language) for text in texts]) for texts in translations]
    _, table = PairedTest([*named], {metric: scorer}, references=None, test_type="bs")()
    [results] = [column for name, column in table.items() if name != "System"]
    estimates = []
    for index, result in enumerate(results):
        assert not isinstance(result, str) and not isinstance(results[0], str)
        change = float(result.score - results[0].score)
        # sacreBLEU gives two equal translations the smallest p-value there is.
        p_value = None if index == 0 else float(result.p_value or 1) if change else 1.0
        estimates.append(Estimate(float(result.score), float(result.ci or 0), change, p_value, signature))
    return estimates


def _comet_estimates(scores: np.ndarray) -> list[Estimate]:
    """`scores` are [segments, translations]."""
    means, resampled = scores.mean(0), resampled_means(scores)
    low, high = np.percentile(resampled, [2.5, 97.5], axis=0)
    changes = means - means[0]
    as_large_by_chance = (abs(resampled - resampled[:, :1] - changes) >= abs(changes)).sum(0)
    p_values = [None, *((as_large_by_chance[1:] + 1) / (len(resampled) + 1)).tolist()]
    columns = means.tolist(), ((high - low) / 2).tolist(), changes.tolist(), p_values
    return [Estimate(*row, "100 x the mean over segments") for row in zip(*columns, strict=True)]
