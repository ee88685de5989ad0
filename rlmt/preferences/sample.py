"""Draws the sources whose translations are to be ranked."""

import numpy as np

from rlmt.data.corpus import Corpus
from rlmt.text.forms import restore_orthography


def sample_sources(corpus: Corpus, size: int, seed: int, target_language: str) -> dict[str, list[str]]:
    """Returns distinct sources with their references, those that have one first. A larger sample extends a smaller."""
    order = np.random.default_rng([seed, 2]).permutation(len(corpus))
    order = order[np.argsort(corpus.reference_counts[order] == 0, kind="stable")]
    sample: dict[str, list[str]] = {}
    while len(sample) < size and len(order):
        rows, order = np.split(order, [size - len(sample)])
        part = corpus.take(rows)
        for source, references in zip(part.sources, part.references, strict=True):
            sample.setdefault(source, [restore_orthography(text, target_language) for text in references])
    return sample
