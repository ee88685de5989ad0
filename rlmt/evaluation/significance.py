"""Confidence intervals and p-values, by paired bootstrap resampling (Koehn, 2004).

sacreBLEU's own test holds all resamples at once, which takes gigabytes. This one draws the same ones, one at a time.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
import scipy

# sacreBLEU's defaults. More resamples would resolve p-values below 0.001, and take longer.
_RESAMPLES, _SEED = 1000, 12345


@dataclass(frozen=True)
class Estimate:
    """A system's score, and how it differs from the baseline's."""

    value: float
    margin: float
    """Half the width of the 95% confidence interval."""
    change: float
    p_value: float | None
    """The p-value of the change. The baseline has none."""
    signature: str


def paired_bootstrap(
    statistics: np.ndarray, score: Callable[[np.ndarray], float], signature: str, two_sided: bool = False
) -> list[Estimate]:
    """Compares each system with the first. `score` takes the sum over segments of one system's `statistics`.

    `statistics` is [systems, segments, counts]. The p-value is sacreBLEU's, or if `two_sided` about twice as large.
    """
    statistics, segments, random = statistics.astype(float), statistics.shape[1], np.random.default_rng(_SEED)
    times_drawn = (np.bincount(random.choice(segments, segments), minlength=segments) for _ in range(_RESAMPLES))
    resampled = np.array([list(map(score, weights @ statistics)) for weights in times_drawn]).T
    values = list(map(score, statistics.sum(axis=1)))
    estimates = []
    for index, (value, samples) in enumerate(zip(values, resampled, strict=True)):
        change, changes = value - values[0], samples - resampled[0]
        by_chance = abs(changes - change) if two_sided else abs(changes) - abs(changes).mean()
        p_value = (int((by_chance > abs(change)).sum()) + 1) / (_RESAMPLES + 1) if change else 1.0
        low, high = np.percentile(samples, [2.5, 97.5], method="nearest").tolist()
        estimates.append(Estimate(value, (high - low) / 2, change, p_value if index else None, signature))
    return estimates


def paired_t_test(differences: np.ndarray) -> float:
    """Returns the two-sided p-value of a mean difference of zero."""
    if np.allclose(differences, differences[0]):
        # With no variance, scipy warns and gives NaN.
        return float(len(differences) == 1 or not differences[0])
    return float(scipy.stats.ttest_1samp(differences, 0).pvalue)


def mean_estimate(estimates: Sequence[Estimate]) -> Estimate:
    """Averages over independent test sets. P-values combine by Stouffer's method, so opposite changes cancel."""
    margin = math.hypot(*(each.margin for each in estimates)) / len(estimates)
    one_sided = [each.p_value / 2 if each.change > 0 else 1 - each.p_value / 2 for each in estimates if each.p_value]
    p_value = None
    if one_sided:
        z_score = scipy.stats.combine_pvalues(one_sided, method="stouffer").statistic
        p_value = float(2 * scipy.stats.norm.sf(abs(z_score)))
    value, change = fmean(each.value for each in estimates), fmean(each.change for each in estimates)
    return Estimate(value, margin, change, p_value, "")
