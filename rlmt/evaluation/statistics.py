"""Significance and agreement, where sacreBLEU has none."""

import math
from collections.abc import Sequence
from statistics import NormalDist

import mpmath
import numpy as np
from numpy.typing import ArrayLike

_RESAMPLES = 1000


def paired_t_test(differences: np.ndarray) -> float:
    """The two-sided p-value of their mean being zero."""
    freedom = len(differences) - 1
    if not freedom or not differences.any():
        return 1.0
    variance = differences.var(ddof=1) / len(differences)
    share = freedom * variance / (freedom * variance + differences.mean() ** 2)
    return float(mpmath.betainc(freedom / 2, 0.5, 0, float(share), regularized=True))


def resampled_means(scores: np.ndarray) -> np.ndarray:
    """[resamples, systems] from [segments, systems]. All systems get the same segments."""
    random = np.random.default_rng(0)
    return np.array([scores[random.integers(len(scores), size=len(scores))].mean(0) for _ in range(_RESAMPLES)])


def combined_p_value(changes: Sequence[float], p_values: Sequence[float]) -> float:
    """Stouffer's method, for independent test sets. Changes in opposite directions cancel."""
    normal = NormalDist()
    scores = [
        -math.copysign(1, change) * normal.inv_cdf(p_value / 2)
        for change, p_value in zip(changes, p_values, strict=True)
    ]
    return 2 * normal.cdf(-abs(sum(scores)) / math.sqrt(len(scores)))


def spearman(first: ArrayLike, second: ArrayLike) -> float:
    """Ties share their mean rank. Neither side may be constant."""
    ranks = [np.sign(np.subtract.outer(values, values)).sum(1) for values in (first, second)]
    return float(np.corrcoef(*ranks)[0, 1])
