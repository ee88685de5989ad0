"""Folders at `s3://` addresses, worked on through a local mirror.

A mirror has the same path on every node, and its path tells its address. So the rest of rlmt passes plain paths
around, and calls `fetch` before it reads and `store` after it writes. Both leave ordinary paths alone.
"""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rlmt.common.errors import UserError
from rlmt.common.files import atomic_file, write_order

_MIRRORS = "rlmt-mirrors"


def is_remote(location: str) -> bool:
    return "://" in location


def local_path(location: str) -> Path:
    """Returns where `location` is on this machine, whether or not it has been fetched."""
    if not is_remote(location):
        return Path(location).expanduser()
    scheme, _, rest = location.partition("://")
    bucket = rest.partition("/")[0]
    if scheme != "s3" or not bucket or "@" in bucket or "?" in rest or ".." in rest.split("/"):
        # The address is not repeated, since it may hold a key.
        raise UserError("the only addresses that work are s3://bucket/path, with keys and endpoint in the environment")
    return cache_folder() / _MIRRORS / scheme / rest


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve()


def address(path: Path) -> str | None:
    """Returns the address that `path` mirrors, or None for an ordinary path."""
    if _MIRRORS not in path.parts:
        return None
    scheme, *rest = path.parts[path.parts.index(_MIRRORS) + 1 :]
    return f"{scheme}://{'/'.join(rest)}"


def fetch(path: Path, skip: tuple[str, ...] = ()) -> Path:
    """Makes the mirror of a file or folder equal to what is stored, but for folders named in `skip`."""
    if address(path):
        with _opened(path) as (system, remote):
            stored = _stored_files(system, remote, path, skip)
            for local in sorted(stored, key=write_order):
                if not _is_current(local, stored[local]):
                    local.parent.mkdir(parents=True, exist_ok=True)
                    with atomic_file(local) as partial:
                        _copy(system.open_input_stream(stored[local].path, compression=None), partial.open("wb"))
                        _stamp(partial, stored[local])
            for local in _local_files(path, skip) - stored.keys():
                local.unlink()
    return path


def fetch_corpus(location: str) -> str:
    """Fetches a file, or the files that share this stem, and returns the local name."""
    from pyarrow.fs import FileSelector

    path = local_path(location)
    with _opened(path.parent) as (system, remote):
        names = {info.base_name for info in system.get_file_info(FileSelector(remote)) if info.is_file}
    for name in names | {file.name for file in path.parent.glob("*")}:
        if name == path.name or name.startswith((f"{path.name}.", f"{path.name}_")):
            fetch(path.with_name(name))
    return str(path)


def store(path: Path, skip: tuple[str, ...] = ()) -> None:
    """Makes what is stored equal to the mirror. What has gone is removed only once what is new has arrived."""
    if address(path):
        with _opened(path) as (system, remote):
            stored, files = _stored_files(system, remote, path, skip), _local_files(path, skip)
            for local in sorted(files, key=write_order):
                if local not in stored or not _is_current(local, stored[local]):
                    target = remote + local.as_posix().removeprefix(path.as_posix())
                    _copy(local.open("rb"), system.open_output_stream(target, compression=None))
                    _stamp(local, system.get_file_info(target))
            for local in sorted(stored.keys() - files, key=write_order, reverse=True):
                system.delete_file(stored[local].path)


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, str]]:
    """Yields the file system and the remote path, to one process of a node at a time."""
    from pyarrow import ArrowException
    from pyarrow.fs import FileSystem

    root = Path(*path.parts[: path.parts.index(_MIRRORS) + 1])
    root.mkdir(parents=True, exist_ok=True, mode=0o700)
    with (root / ".lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            yield FileSystem.from_uri(address(path))
        except (OSError, ArrowException) as error:
            raise UserError(f"{address(path)}: {error}") from None


def _is_mirrored(file: Path, folder: Path, skip: tuple[str, ...]) -> bool:
    """Says whether a file is copied. Names that start with a dot are locks and unfinished writes."""
    return not any(part.startswith(".") or part in skip for part in file.relative_to(folder).parts)


def _stored_files(system: Any, remote: str, path: Path, skip: tuple[str, ...]) -> dict[Path, Any]:
    from pyarrow.fs import FileSelector

    if (single := system.get_file_info(remote)).is_file:
        return {path: single}
    listed = system.get_file_info(FileSelector(remote, allow_not_found=True, recursive=True))
    files = {path / info.path.removeprefix(f"{remote}/"): info for info in listed if info.is_file}
    return {file: info for file, info in files.items() if _is_mirrored(file, path, skip)}


def _local_files(path: Path, skip: tuple[str, ...]) -> set[Path]:
    files = {file for file in path.rglob("*") if file.is_file() and _is_mirrored(file, path, skip)}
    return {path} if path.is_file() else files


def _is_current(local: Path, stored: Any) -> bool:
    """Says whether a copy has the stored file's size and time, to the second: some calls report it no finer."""
    return local.exists() and (local.stat().st_size, local.stat().st_mtime_ns) == (stored.size, _seconds(stored))


def _stamp(local: Path, stored: Any) -> None:
    os.utime(local, ns=(_seconds(stored), _seconds(stored)))


def _seconds(stored: Any) -> int:
    return stored.mtime_ns // 10**9 * 10**9


def _copy(source: Any, target: Any) -> None:
    with source, target:
        shutil.copyfileobj(source, target, 1 << 23)
