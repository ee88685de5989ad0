"""Counts the faults of a system's translations, against the baseline's."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import scipy

from rlmt.common.languages import LanguagePair
from rlmt.data.corpus import Corpus
from rlmt.text.checks import FAULTS, Checks, Fault

ANY = "any"
"""Beside the kinds, the key of the segments that have a fault of any kind."""


@dataclass(frozen=True)
class FaultCount:
    """The segments that have one kind of fault."""

    segments: int
    new: int
    """Those of them in which the baseline does not have it."""
    mended: int
    """The segments in which only the baseline has it."""

    @classmethod
    def total(cls, counts: Iterable[Self]) -> Self:
        return cls(*map(sum, zip(*((each.segments, each.new, each.mended) for each in counts), strict=True)))

    @property
    def change(self) -> int:
        return self.new - self.mended

    @property
    def p_value(self) -> float:
        """The p-value of the change, by McNemar's exact test."""
        return float(scipy.stats.binomtest(self.new, self.new + self.mended).pvalue) if self.change else 1.0


def find_faults(corpus: Corpus, languages: LanguagePair, translations: Sequence[str]) -> list[list[Fault]]:
    """Returns each translation's faults, worst first. A kind that one of its references also has is left out."""
    checks, found = Checks(languages), []
    for source, references, translation in zip(corpus.sources, corpus.references, translations, strict=True):
        faults = checks.faults(source, translation)
        excused = {fault for reference in references if faults for fault in checks.faults(source, reference)}
        found.append([fault for fault in faults if fault not in excused])
    return found


def count_faults(faults: Sequence[Sequence[Fault]], baseline: Sequence[Sequence[Fault]]) -> dict[str, FaultCount]:
    """Counts the segments with any fault, and then those with each kind, worst first."""

    def rows(found: Sequence[Sequence[Fault]], kind: str) -> set[int]:
        return {row for row, kinds in enumerate(found) if kinds and kind in (ANY, *kinds)}

    pairs = {kind: (rows(faults, kind), rows(baseline, kind)) for kind in (ANY, *reversed(FAULTS))}
    return {kind: FaultCount(len(own), len(own - base), len(base - own)) for kind, (own, base) in pairs.items()}
