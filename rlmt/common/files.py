"""Writes that a crash or a full disk cannot leave half done, and the version on every stored format."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rlmt.common.errors import UserError


def flush_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_text(path: Path, text: str) -> None:
    unfinished = path.with_name(f".{path.name}.part")
    unfinished.write_text(text, encoding="utf-8")
    flush_to_disk(unfinished)
    unfinished.replace(path)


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
