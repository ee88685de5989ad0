"""Recognises outputs that no reward should favour, however a metric or a learned model happens to score them."""

from collections.abc import Collection

from rlmt.common.languages import LanguagePair
from rlmt.config.rewards import Guard
from rlmt.rewards.base import TextGroup
from rlmt.text.checks import Checks


class Guards:
    def __init__(self, names: Collection[Guard], languages: LanguagePair) -> None:
        self._names: dict[str, Guard] = {name: name for name in names}
        self._checks = Checks(languages) if names else None

    def faults(self, group: TextGroup) -> list[Guard | None]:
        """Returns the worst guard that each candidate trips. A guard that a reference trips too does not count."""
        candidates = list(zip(group.candidates, group.finished, strict=True))
        found = {candidate: self._worst(group, *candidate) for candidate in set(candidates)}
        return [found[candidate] for candidate in candidates]

    def _worst(self, group: TextGroup, text: str, finished: bool) -> Guard | None:
        # Whatever else is wrong with such a text may only follow from the length limit.
        if not finished and "unfinished" in self._names:
            return "unfinished"
        faults = self._checks.faults(group.source, text, finished, group.references) if self._checks else []
        return next(filter(None, map(self._names.get, faults)), None)
