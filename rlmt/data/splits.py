"""Train, dev and test, kept apart."""

from dataclasses import dataclass, field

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
class History:
    """What earlier runs have left to a dev set that is split off train."""

    trained: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    """The hashes of all that the base model was trained on: see `Keys.as_trained`."""
    held_out: Corpus | None = None
    """The dev set of a run that left no hashes. Of a corpus that has its pairs, all the others count as trained on."""
    own_dev: Corpus | None = None
    """The dev set that this run began with."""


@dataclass(frozen=True)
class Splits:
    train: Corpus
    dev: Corpus
    tests: dict[str, Corpus]
    """By the names that the config gives."""
    whole_dev: Corpus
    """`dev` with the pairs that are also in test."""
    trained: np.ndarray
    """The history's hashes, and train's."""
    notes: list[str]

    @property
    def fingerprints(self) -> dict[str, str]:
        tests = {f"test {name}": corpus.fingerprint for name, corpus in self.tests.items()}
        return {"train": self.train.fingerprint, "dev": self.whole_dev.fingerprint, **tests}

    def summary(self) -> list[str]:
        sizes = [f"train {len(self.train):,}", f"dev {len(self.dev):,}"]
        sizes += [f"test {len(test):,}" for test in self.tests.values()]
        return [*self.notes, f"using {', '.join(sizes)}"]


def read_splits(config: DataConfig, languages: LanguagePair, seed: int, history: History | None = None) -> Splits:
    notes: list[str] = []
    history = history or History()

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

    if dev is None:
        dev = history.own_dev or _split_off(train, keys, keep, history, config.dev_size, languages, seed)
        before = keep.sum()
        keep &= ~keys.found_in(Keys(dev))
        repeats = max(0, before - keep.sum() - len(dev))
        notes.append(f"dev: {len(dev):,} split off train" + (f", and {repeats:,} repeats of them" if repeats else ""))
        if not keep.any():
            raise UserError(f"data.train: {train.name} is too small to split a dev set off; add pairs or set data.dev")

    whole_dev = dev
    if tests and (shared := Keys(dev).found_in(Keys(Corpus.join(list(tests.values()))))).any():
        if shared.all():
            raise UserError(
                f"data.dev: all of {dev.name} is also in test; give another, or none to split one off train"
            )
        notes.append(f"removed from dev: {shared.sum():,} also in test")
        dev = dev.take(np.flatnonzero(~shared))

    rows = np.flatnonzero(keep)
    if config.limit and config.limit < len(rows):
        rows = np.sort(np.random.default_rng([seed, 1]).choice(rows, config.limit, replace=False))
        keep = np.isin(np.arange(len(train)), rows)
    trained = np.concatenate([history.trained, keys.as_trained(keep, languages.target)])
    return Splits(train.take(rows), dev, tests, whole_dev, trained, notes)


def _split_off(
    train: Corpus, keys: Keys, keep: np.ndarray, history: History, size: int, languages: LanguagePair, seed: int
) -> Corpus:
    """Draws distinct sources that the base model was not trained on, with references if any have them."""
    translated = keep & (train.reference_counts > 0)
    pool = np.flatnonzero(translated if translated.any() else keep)
    distinct = np.sort(pool[np.unique(keys.sources[pool], return_index=True)[1]])
    unseen = ~keys.trained(history.trained, languages.target)
    if history.held_out and (was_held_out := keys.same_pairs(Keys(history.held_out))).any():
        unseen &= was_held_out
    if not len(choices := distinct[unseen[distinct]]):
        raise UserError(
            f"the model has been trained on all of {train.name}, so no dev set can come from it: set data.dev"
        )
    count = min(max(1, min(size, len(distinct) // 10)), len(choices))
    rows = np.sort(np.random.default_rng([seed, 0]).choice(choices, count, replace=False))
    return train.take(rows).detach(f"part of {train.name}")
