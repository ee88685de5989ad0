"""Writes that a crash or a full disk cannot leave half done, and the version on every stored format."""

import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rlmt.common.errors import UserError

# Each of these makes the files beside it count, so they arrive last, in this order.
_MARKERS = ("config.json", "selection.json", "state.json", "result.json")


def write_order(file: Path) -> int:
    """A sort key that puts a model's or checkpoint's data before the file that says it is there."""
    return _MARKERS.index(file.name) if file.name in _MARKERS else -1


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Makes a failed write an `OSError` that names `path`. safetensors and tokenizers raise classes of their own."""
    try:
        yield
    except Exception as error:
        from_rust = re.search(r"\(os error (\d+)\)", str(error))
        if not (number := int(from_rust[1]) if from_rust else isinstance(error, OSError) and error.errno):
            raise
        raise OSError(number, os.strerror(number), getattr(error, "filename", None) or str(path)) from None


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yields a path to write to, which replaces `path` once the block has ended without an error."""
    partial = path.with_name(f".{path.name}.part")
    try:
        with writing(path):
            yield partial
            _flush(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yields an empty folder, whose files all arrive in `path`, or none do. Other files in `path` stay.

    A crash can interrupt the moves into a folder that already has files: `complete_folder` then finishes them.
    """
    complete_folder(path)
    partial = path.with_name(f".{path.name}.part")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        with writing(path):
            yield partial
            for file in partial.rglob("*"):
                _flush(file)
        partial.rename(path.with_name(f".{path.name}.whole") if any(path.glob("*")) else path)
        _flush(path.parent)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    complete_folder(path)


def complete_folder(path: Path) -> None:
    """Moves into `path` whatever `atomic_folder` has written whole and not yet moved."""
    if (whole := path.with_name(f".{path.name}.whole")).exists():
        for file in sorted(filter(Path.is_file, whole.rglob("*")), key=write_order):
            (target := path / file.relative_to(whole)).parent.mkdir(parents=True, exist_ok=True)
            file.replace(target)
        shutil.rmtree(whole)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_text(path: Path, text: str) -> None:
    with atomic_file(path) as partial:
        partial.write_text(text, encoding="utf-8")


def read_json(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise UserError(f"{path}: {error}") from None


def write_record(path: Path, version: int, record: Mapping[str, Any]) -> None:
    write_text(path, json.dumps({"format": version, **record}, indent=2, ensure_ascii=False) + "\n")


def read_record(path: Path, version: int) -> dict[str, Any]:
    record = read_json(path)
    check_format(path, record.pop("format", None), version)
    return record


def check_format(path: Path, found: object, version: int) -> None:
    if found != version:
        raise UserError(f"{path} has format {found}, and this rlmt reads format {version}: upgrade rlmt")
