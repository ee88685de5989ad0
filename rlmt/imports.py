"""Keeps a user's own `serve.py` or `actors.py` from hiding our packages of those names."""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

_INSTALL_FOLDER = str(Path(__file__).parent.parent)


class _OwnPackages:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [_INSTALL_FOLDER]) if name in ("actors", "serve") else None


def prefer_own_packages() -> None:
    """A finder, because Ray puts the user's folder first on a worker's `sys.path` at times of its own choosing."""
    if _OwnPackages not in sys.meta_path:
        sys.meta_path.insert(0, _OwnPackages)
