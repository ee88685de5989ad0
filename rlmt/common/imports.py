"""What each process does before its imports."""

import gc
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

_INSTALL_FOLDER = str(Path(__file__).parents[2])


class _OwnPackages:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [_INSTALL_FOLDER]) if name in ("actors", "serve") else None


def prepare_imports() -> None:
    """Keeps a user's own `serve.py` or `actors.py` from hiding our packages of those names.

    It takes a finder, because Ray puts the user's folder first on a worker's `sys.path` at times of its own choosing.
    """
    # At Python's default, collecting garbage takes a fifth of the time that torch and transformers need to import.
    gc.set_threshold(100_000)
    if _OwnPackages not in sys.meta_path:
        sys.meta_path.insert(0, _OwnPackages)
