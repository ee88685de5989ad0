"""The user's own Python function as a reward."""

import importlib
import inspect
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rlmt.common.errors import UserError
from rlmt.rewards.base import TextGroup, by_group


class FunctionReward:
    """Calls `function(sources, translations[, references])`, with one entry of each list per candidate."""

    def __init__(self, location: str, name: str) -> None:
        """`location` is a module's name, after its folder unless it is installed."""
        self._label = f"reward '{location}:{name}'"
        path = Path(location.removesuffix(".py"))
        if path.is_absolute() and str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))
        try:
            module = importlib.import_module(path.name)
            self._function = getattr(module, name)
            signature = inspect.signature(self._function)
        except Exception as error:
            raise UserError(f"{self._label} cannot be loaded: {type(error).__name__}: {error}") from error
        if path.is_absolute() and not Path(module.__file__ or "").is_relative_to(path.parent):
            raise UserError(f"{self._label}: another module is already called '{path.name}'; rename yours")
        self.needs_references = "references" in signature.parameters
        try:
            signature.bind([], [], **({"references": []} if self.needs_references else {}))
        except TypeError:
            raise UserError(
                f"{self._label} must take (sources, translations) or (sources, translations, references)"
            ) from None

    def score(self, groups: Sequence[TextGroup]) -> list[list[float]]:
        owners = [group for group in groups for _ in group.candidates]
        translations = [candidate for group in groups for candidate in group.candidates]
        extra = {"references": [list(group.references) for group in owners]} if self.needs_references else {}
        result = self._function([group.source for group in owners], translations, **extra)
        try:
            scores = [float(score) for score in result]
        except (TypeError, ValueError):
            scores = []
        if len(scores) != len(owners) or not np.isfinite(scores).all():
            raise UserError(
                f"{self._label} must return one finite number for each of its {len(owners)} translations, "
                f"but returned {result!r:.200}"
            )
        return by_group(scores, groups)
