"""Compares systems with a baseline on a test set, and gives the verdict."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Literal, get_args

import numpy as np

from rlmt.config.stages import MetricName
from rlmt.data.corpus import Corpus
from rlmt.evaluation.faults import ANY, FaultCount, count_faults
from rlmt.evaluation.metrics import corpus_score
from rlmt.evaluation.outputs import Output, RankingAgreement
from rlmt.evaluation.significance import Estimate, mean_estimate, paired_bootstrap, paired_t_test
from rlmt.text.checks import FAULTS

Verdict = Literal["better", "worse", "mixed", "no evidence"]
_DECIDING_METRICS = ("bleu", "chrf", "comet")
_SIGNIFICANCE_LEVEL = 0.05
# More examples make a longer page. The saved translations have them all.
_SEGMENTS_SHOWN, _SHOWN_OF_EACH_FAULT = 5, 2


@dataclass(frozen=True)
class ChangedSegment:
    """A segment as the baseline and as another system translate it, with the change in its chrF."""

    source: str
    reference: str
    before: str
    after: str
    chrf: float


@dataclass(frozen=True)
class FaultySegment:
    """A translation that has faults."""

    line: int
    source: str
    reference: str
    translation: str
    faults: list[str]


@dataclass(frozen=True)
class SystemScores:
    """The scores of one system on one test set. The field names are the keys of report.json."""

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
    faults: dict[str, FaultCount] = field(default_factory=dict)
    """By kind. Empty if the translations were not checked, as in the first release's reports."""
    fault_examples: list[FaultySegment] = field(default_factory=list)


def compare(corpus: Corpus, language: str, outputs: Mapping[str, Output]) -> list[SystemScores]:
    """Scores each system's output on `corpus`. The first system is the baseline."""
    sources, references = corpus.sources, corpus.references
    translations = [output.translations for output in outputs.values()]
    scores = {
        metric: [corpus_score(metric, texts, references, language) for texts in translations]
        for metric in get_args(MetricName)
    }
    estimates = {
        metric: paired_bootstrap(np.array([score.statistics for score in each]), each[0].from_totals, each[0].signature)
        for metric, each in scores.items()
    }
    if all(output.comet for output in outputs.values()):
        shares = 100 / len(corpus) * np.array([output.comet for output in outputs.values()])[:, :, None]
        estimates["comet"] = paired_bootstrap(shares, np.ndarray.item, "100 x the mean over segments", two_sided=True)
    chrf, bleu = ([score.by_segment() for score in scores[metric]] for metric in ("chrf", "bleu"))
    baseline, systems = next(iter(outputs.values())), []
    for index, (name, texts) in enumerate(zip(outputs, translations, strict=True)):
        gains, bleu_gains = chrf[index] - chrf[0], bleu[index] - bleu[0]
        changes = [
            ChangedSegment(sources[row], references[row][0], translations[0][row], texts[row], float(gains[row]))
            for row in gains.argsort(kind="stable")
        ]
        faults = outputs[name].faults
        systems.append(
            SystemScores(
                model=name,
                scores={metric: each[index] for metric, each in estimates.items()},
                length_ratio=sum(map(len, texts)) / sum(len(each[0]) for each in references),
                decrease_rate=float((bleu_gains < 0).mean()),
                increase_rate=float((bleu_gains > 0).mean()),
                t_test=paired_t_test(bleu_gains) if index else None,
                ordering=outputs[name].ordering,
                most_improved=[change for change in changes[::-1][:_SEGMENTS_SHOWN] if change.chrf > 0],
                most_worsened=[change for change in changes[:_SEGMENTS_SHOWN] if change.chrf < 0],
                faults=count_faults(faults, baseline.faults) if faults and baseline.faults else {},
                fault_examples=_fault_examples(corpus, outputs[name], baseline),
            )
        )
    return systems


def _fault_examples(corpus: Corpus, output: Output, baseline: Output) -> list[FaultySegment]:
    """Picks a few segments for each kind, worst kind first, and prefers those in which the baseline is free of it."""
    if not (output.faults and baseline.faults):
        return []
    shown = []
    for kind in reversed(FAULTS):
        found = sorted((kind in baseline.faults[row], row) for row, kinds in enumerate(output.faults) if kind in kinds)
        shown += [row for _, row in found[:_SHOWN_OF_EACH_FAULT]]
    lines, sources, references = corpus.lines.tolist(), corpus.sources, corpus.references
    return [
        FaultySegment(lines[row], sources[row], references[row][0], output.translations[row], [*output.faults[row]])
        for row in dict.fromkeys(shown)
    ]


def average(systems: Sequence[SystemScores]) -> SystemScores:
    """Averages one system's scores over test sets, which count equally. Its faults add up."""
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
        faults={kind: FaultCount.total(each.faults[kind] for each in systems) for kind in systems[0].faults},
    )


def added_faults(systems: Sequence[SystemScores]) -> dict[str, FaultCount]:
    """Returns the counts, over all test sets, by which one system breaks more text than the baseline.

    Any rise in the total is one. So is a significant rise in one kind, which mending other kinds does not make up for.
    """
    counts = average(systems).faults.items()
    return {kind: count for kind, count in counts if count.change > 0 and (kind == ANY or _is_significant(count))}


def significant_changes(systems: Sequence[SystemScores]) -> list[dict[str, float]]:
    """Returns one system's significant changes of score, on each test set.

    Each score is another chance of luck, hence Bonferroni's correction.
    """
    deciding = [{name: each.scores[name] for name in _DECIDING_METRICS if name in each.scores} for each in systems]
    level = _SIGNIFICANCE_LEVEL / sum(map(len, deciding))
    return [{name: each.change for name, each in scores.items() if (each.p_value or 1) < level} for scores in deciding]


def verdict(systems: Sequence[SystemScores]) -> Verdict:
    """Judges one system on all test sets, by its scores and its faults."""
    signs = {change > 0 for changes in significant_changes(systems) for change in changes.values()}
    if (total := average(systems).faults.get(ANY)) and total.change < 0 and _is_significant(total):
        signs.add(True)
    # A rise that may be luck is enough to keep a system from being better, but not to make it worse.
    if any(True in signs or _is_significant(count) for count in added_faults(systems).values()):
        signs.add(False)
    return "no evidence" if not signs else "mixed" if len(signs) == 2 else "better" if True in signs else "worse"


def _is_significant(count: FaultCount) -> bool:
    return count.p_value < _SIGNIFICANCE_LEVEL
