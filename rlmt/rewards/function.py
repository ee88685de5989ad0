"""Runs the user's own Python function as a reward."""

import ast
import importlib
import inspect
import math
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import suppress
from pathlib import Path

from rlmt.common.errors import UserError
from rlmt.rewards.base import RewardFactory, TextGroup, by_group

_CPU_LIBRARIES = {*sys.stdlib_module_names, "numpy", "pandas", "regex", "sacrebleu", "scipy", "yaml"}


def may_use_gpu(location: str) -> bool:
    """Says False only of a single file that imports nothing but libraries that are known to need no GPU."""
    try:
        nodes = list(ast.walk(ast.parse(Path(location.removesuffix(".py") + ".py").read_bytes())))
    except (OSError, SyntaxError, ValueError):
        return True
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)]
    return any(module.partition(".")[0] not in _CPU_LIBRARIES for module in modules)


def function_factory(location: str, name: str) -> RewardFactory:
    reward = FunctionReward(location, name)
    return RewardFactory(reward.needs_references, lambda _: reward)


def _one_line(text: str) -> str:
    return " ".join(text.split())[:300]


class FunctionReward:
    """Calls `function(sources, translations[, references])`, with one entry of each list per candidate.

    Whatever goes wrong becomes a `UserError` of plain text, since the user's own exception may not survive pickling.
    """

    def __init__(self, location: str, name: str) -> None:
        """Imports the function. `location` is a module's name, after its folder unless it is installed."""
        path = Path(location.removesuffix(".py"))
        self._label, self._module = f"reward '{path.name}:{name}'", path.name
        if path.is_absolute() and str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))
        try:
            module = importlib.import_module(path.name)
            self._function = getattr(module, name)
            signature = inspect.signature(self._function)
        except (Exception, SystemExit) as error:
            raise UserError(f"{self._label} cannot be loaded: {self._describe(error, location)}") from None
        file = getattr(module, "__file__", None) or ""
        if path.is_absolute() and not Path(file).is_relative_to(path.parent):
            raise UserError(f"{self._label}: another module is already called '{path.name}'; rename yours")
        code = getattr(inspect.unwrap(self._function), "__code__", None)
        self._definition = f"{code.co_filename}, line {code.co_firstlineno}" if code else file
        self.needs_references = "references" in signature.parameters
        try:
            signature.bind([], [], **({"references": []} if self.needs_references else {}))
        except TypeError:
            raise UserError(
                f"{self._label} must take (sources, translations) or (sources, translations, references)"
            ) from None

    def _describe(self, error: BaseException, otherwise: str) -> str:
        """Returns the error on one line, with the last line of the user's module that it passed through."""
        places = [
            f"{frame.f_code.co_filename}, line {line}"
            for frame, line in traceback.walk_tb(error.__traceback__)
            if frame.f_globals.get("__name__") == self._module
        ]
        return f"{type(error).__name__}: {_one_line(str(error))} ({places[-1] if places else otherwise})"

    def score(self, groups: Sequence[TextGroup]) -> list[list[float]]:
        owners = [group for group in groups for _ in group.candidates]
        translations = [candidate for group in groups for candidate in group.candidates]
        extra = {"references": [list(group.references) for group in owners]} if self.needs_references else {}
        try:
            result = self._function([group.source for group in owners], translations, **extra)
            result = list(result) if isinstance(result, Iterator) else result
        except (Exception, SystemExit) as error:
            raise UserError(f"{self._label} raised {self._describe(error, self._definition)}") from None
        # A tensor of the wrong shape raises any of these. A dict or a set has a length too, but no order to trust.
        with suppress(TypeError, ValueError, OverflowError, RuntimeError):
            are_scores = all(score is None or math.isfinite(score) for score in result)
            if len(result) == len(owners) and are_scores and not isinstance(result, Mapping | Set):
                return by_group((math.nan if score is None else float(score) for score in result), groups)
        raise UserError(
            f"{self._label} must return one finite number or None for each of its {len(owners)} translations, "
            f"but returned {_one_line(repr(result))} ({self._definition})"
        )
