"""Tuning changes how long a model likes its output, so beam search's length penalty is chosen anew."""

from collections.abc import Callable

_STEP, _LOWEST, _HIGHEST = 0.4, -0.25, 3.05
# A smaller gain is noise, and not worth another pass over dev.
_LEAST_GAIN = 0.05


def tune_length_penalty(score_at: Callable[[float], float], penalty: float, score: float) -> tuple[float, float]:
    """Steps up from `penalty`, which scores `score`, or else down, for as long as that helps. Returns both anew."""
    start = penalty
    for step in (_STEP, -_STEP):
        while _LOWEST <= (trial := round(penalty + step, 2)) <= _HIGHEST:
            if (found := score_at(trial)) < score + _LEAST_GAIN:
                break
            penalty, score = trial, found
        if penalty != start:
            break
    return penalty, score
