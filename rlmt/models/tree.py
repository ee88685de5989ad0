"""Merges the shared prefixes of groups of token sequences into one flat forest."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Forest:
    """Holds arrays of [nodes], depth first: node j is i or an ancestor of i exactly when j <= i < subtree_end[j]."""

    tokens: Indices
    depths: Indices
    groups: Indices
    subtree_end: Indices
    paths: list[list[int]]
    """The nodes along each sequence, in the order given."""


def build_forest(groups: Sequence[Sequence[Sequence[int]]]) -> Forest:
    tokens: list[int] = []
    depths: list[int] = []
    owners: list[int] = []
    subtree_end: list[int] = []
    paths: list[list[int]] = []
    for owner, sequences in enumerate(groups):
        group_paths: list[list[int]] = [[] for _ in sequences]
        path: list[int] = []
        # Sorted, a sequence shares its longest known prefix with the one before it.
        for index in sorted(range(len(sequences)), key=lambda index: list(sequences[index])):
            sequence, shared = sequences[index], 0
            while shared < min(len(path), len(sequence)) and tokens[path[shared]] == sequence[shared]:
                shared += 1
            fresh = len(sequence) - shared
            path = path[:shared] + list(range(len(tokens), len(tokens) + fresh))
            tokens += sequence[shared:]
            depths += range(shared, len(sequence))
            owners += [owner] * fresh
            subtree_end += [len(tokens)] * fresh
            for node in path[:shared]:
                subtree_end[node] = len(tokens)
            group_paths[index] = path
        paths += group_paths
    column = partial(np.array, dtype=np.int64)
    return Forest(column(tokens), column(depths), column(owners), column(subtree_end), paths)
