"""Which examples each step takes, and how a step's work is shared out. Nothing is padded, so nothing is sorted."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np


class Batches:
    """Each step's rows, as a function of the seed and the step alone, so that a resumed run needs no state."""

    def __init__(self, rows: np.ndarray, budget: int, seed: int, sizes: np.ndarray | None = None) -> None:
        """Every epoch shuffles `rows`, and cuts them into batches of about `budget` rows, or summed `sizes`."""
        self._rows, self._sizes, self._seed = rows, np.ones(len(rows), np.int32) if sizes is None else sizes, seed
        self.per_epoch = min(len(rows), math.ceil(self._sizes.sum() / budget))
        self._epoch, self._batches = -1, [rows]

    def __getitem__(self, step: int) -> np.ndarray:
        epoch, place = divmod(step, self.per_epoch)
        if epoch != self._epoch:
            order = np.random.default_rng([self._seed, epoch]).permutation(len(self._rows))
            self._epoch = epoch
            self._batches = [self._rows[order[part]] for part in even_parts(self._sizes[order], self.per_epoch)]
        return self._batches[place]


def even_parts(sizes: Sequence[int] | np.ndarray, count: int) -> list[slice]:
    """Cuts items into `count` slices of about equal total size. With too few items, the last slices are empty."""
    if len(sizes) <= count:
        return [slice(min(place, len(sizes)), min(place + 1, len(sizes))) for place in range(count)]
    totals = np.cumsum(sizes)
    places = np.arange(count + 1)
    cuts = np.searchsorted(totals - np.asarray(sizes) / 2, totals[-1] * places / count)
    cuts = np.maximum.accumulate((cuts - places).clip(0, len(sizes) - count)) + places
    return [slice(start, stop) for start, stop in pairwise(cuts.tolist())]
