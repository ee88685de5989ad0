"""A candidate that the reward could not score is left out of its group."""

import math
from collections import Counter

import numpy as np
import pytest

from tests.toy import run_stage, toy_stage


class Scripted:
    def __init__(self, *rows):
        self.counts, self._rows = Counter(), rows

    def score(self, groups):
        return [self._rows[place % len(self._rows)] for place in range(len(groups))]


def first_items(name, model, folder, reward, **settings):
    """Trains for a step, and gives its items."""
    stage = toy_stage(name, model, folder, workers={"reward": reward}, steps=1, batch_sources=2, **settings)
    prepare, steps = stage.prepare, []
    stage.prepare = lambda step: steps.append(prepare(step)) or steps[-1]
    run_stage(stage)
    return steps[0].updates[0].items, steps[0].metrics


@pytest.mark.parametrize("baseline", ["rloo", "grpo", "critic"])
def test_ppo_compares_only_the_scored_samples(toy_model, tmp_path, baseline):
    reward = Scripted([0.2, math.nan, 0.8], [math.nan] * 3)
    items, metrics = first_items("ppo", toy_model, tmp_path / "s", reward, samples=3, baseline=baseline, kl_weight=0)
    by_sample = [np.split(item.columns["advantages"], np.cumsum(item.lengths)[:-1]) for item in items]
    unscored, (worse, left_out, better) = sorted(([part.mean() for part in parts] for parts in by_sample), key=max)
    assert (unscored, left_out, metrics["reward"]) == ([0, 0, 0], 0, 0.5)
    assert worse < 0 < better
    assert baseline == "critic" or worse == pytest.approx(-better) == -1


def test_simcl_ranks_only_the_scored_candidates(toy_model, tmp_path):
    reward, search = Scripted([0.2, math.nan, 0.8], [math.nan] * 3), {"candidates": 3}
    items, metrics = first_items("simcl", toy_model, tmp_path / "s", reward, search=search, objective="hinge")
    assert (sorted(item.rewards for item in items), metrics["reward"]) == ([[], [0.2, 0.8]], 0.5)
