"""Train, dev and test, kept apart."""

from dataclasses import dataclass

import numpy as np

from rlmt.common.errors import UserError
from rlmt.common.languages import LanguagePair
from rlmt.config.data import DataConfig
from rlmt.data.checks import warnings
from rlmt.data.corpus import Corpus
from rlmt.data.keys import Keys
from rlmt.data.reader import read_corpus
from rlmt.data.report import short_form


@dataclass(frozen=True)
class Splits:
    train: Corpus
    dev: Corpus
    tests: dict[str, Corpus]
    """By the names that the config gives."""
    notes: list[str]

    def summary(self) -> list[str]:
        sizes = [f"train {len(self.train):,}", f"dev {len(self.dev):,}"]
        sizes += [f"test {len(test):,}" for test in self.tests.values()]
        return [*self.notes, f"using {', '.join(sizes)}"]


def read_splits(config: DataConfig, languages: LanguagePair, seed: int) -> Splits:
    notes: list[str] = []

    def read(role: str, spec: str) -> Corpus:
        corpus = read_corpus(spec, languages)
        notes.append(f"{role} {spec}: {short_form(corpus)}")
        notes.extend(f"warning: {spec}: {warning}" for warning in warnings(corpus, languages))
        return corpus

    # The small corpora first, so that a mistake in their names shows at once.
    dev = read("dev", config.dev) if config.dev else None
    tests = {spec: read("test", spec) for spec in config.test}
    train = Corpus.join([read("train", spec) for spec in config.train])

    keys = Keys(train)
    keep = np.ones(len(train), dtype=bool)
    given = [corpus for corpus in (dev, *tests.values()) if corpus]
    if given and (overlap := keys.found_in(Keys(Corpus.join(given)))).any():
        action = "kept in train, which inflates scores:" if config.keep_overlap else "removed from train:"
        notes.append(f"{action} {overlap.sum():,} also in dev or test")
        keep = keep if config.keep_overlap else ~overlap
        if not keep.any():
            raise UserError(f"data.train: all of {train.name} is also in dev or test; give separate corpora")
    if dev and tests and (shared := Keys(dev).found_in(Keys(Corpus.join(list(tests.values())))).sum()):
        notes.append(f"warning: {shared:,} of dev's {len(dev):,} are also in test, so test is not wholly unseen")

    if dev is None:
        dev = train.take(_dev_rows(train, keys, keep, config.dev_size, seed)).detach(f"part of {train.name}")
        before = keep.sum()
        keep &= ~keys.found_in(Keys(dev))
        repeats = before - keep.sum() - len(dev)
        notes.append(f"dev: {len(dev):,} split off train" + (f", and {repeats:,} repeats of them" if repeats else ""))
        if not keep.any():
            raise UserError(f"data.train: {train.name} is too small to split a dev set off; add pairs or set data.dev")

    rows = np.flatnonzero(keep)
    if config.limit and config.limit < len(rows):
        rows = np.sort(np.random.default_rng([seed, 1]).choice(rows, config.limit, replace=False))
    return Splits(train.take(rows), dev, tests, notes)


def _dev_rows(train: Corpus, keys: Keys, keep: np.ndarray, size: int, seed: int) -> np.ndarray:
    """Distinct sources, with references if any have them."""
    translated = keep & (train.reference_counts > 0)
    pool = np.flatnonzero(translated if translated.any() else keep)
    distinct = np.sort(pool[np.unique(keys.sources[pool], return_index=True)[1]])
    size = max(1, min(size, len(distinct) // 10))
    return np.sort(np.random.default_rng([seed, 0]).choice(distinct, size, replace=False))
