"""What each process does before its imports."""

import gc
import logging
import sys
import warnings
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

_INSTALL_FOLDER = str(Path(__file__).parents[2])


class _OwnPackages:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [_INSTALL_FOLDER]) if name in ("actors", "serve") else None


def _is_error(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.ERROR


def prepare_imports() -> None:
    """Keeps a user's own `serve.py` or `actors.py` from hiding our packages of those names.

    It takes a finder, because Ray puts the user's folder first on a worker's `sys.path` at times of its own choosing.
    """
    # At Python's default, collecting garbage takes a fifth of the time that torch and transformers need to import.
    gc.set_threshold(100_000)
    # transformers imports DeepSpeed to save a model, and DeepSpeed then sets its own log level and writes to stdout.
    logging.getLogger("DeepSpeed").addFilter(_is_error)
    # Only a method that Marian's tokenizer never calls would use that package.
    warnings.filterwarnings("ignore", "Recommended: pip install sacremoses")
    if _OwnPackages not in sys.meta_path:
        sys.meta_path.insert(0, _OwnPackages)
