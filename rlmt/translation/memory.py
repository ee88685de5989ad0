"""Approved translations, which are looked up on disk and take the model's place."""

import os
import sqlite3
import unicodedata
import weakref
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import mmh3

from rlmt.common.errors import UserError
from rlmt.common.languages import LanguagePair
from rlmt.common.remote import is_remote
from rlmt.data.corpus import Reading
from rlmt.data.reader import read_rows
from rlmt.preferences import FILE_NAME, PreferenceDatabase
from rlmt.preferences.records import VISITOR

MEMORY_FILE = "memory.sqlite"
_FORMAT = 1


class Match(NamedTuple):
    text: str
    origin: str
    """The file's name and line, or who made the correction."""


class Memory:
    """The pairs of a model's `saved` memory, and those of `specs`, of which the later are newer."""

    def __init__(self, specs: Sequence[str], languages: LanguagePair, saved: Path | None = None) -> None:
        # Absolute, since a replica reads them again and does not start in the user's folder.
        specs = [each if is_remote(each) or each.startswith("hf:") else _absolute(each) for each in specs]
        self._arguments = specs, languages, saved
        self._tables = [_open(saved)] if saved else []
        self._tables += [_index(specs, languages)] if specs else []
        for table in self._tables:
            weakref.finalize(self, table.close)

    def __reduce__(self) -> tuple[Any, ...]:
        return Memory, self._arguments

    def find(self, text: str, context: str = "") -> Match | None:
        """Gives the newest translation for this context, or else for none.

        A text without a context also takes that of other contexts, if they all agree.
        """
        source, newest = _normal(text), dict[str, Match]()
        query = "SELECT context, target, origin FROM pairs WHERE key = ? AND source = ? ORDER BY part, date, rowid"
        for table in self._tables:
            newest |= {own: Match(*found) for own, *found in table.execute(query, (_key(source), source))}
        agree = not context and len({match.text for match in newest.values()}) == 1
        return newest.get(context) or newest.get("") or (next(iter(newest.values())) if agree else None)

    def save(self, folder: Path) -> None:
        """Writes the pairs of `specs` into a model's folder."""
        with closing(sqlite3.connect(folder / MEMORY_FILE)) as copy:
            self._tables[-1].backup(copy)


def _absolute(spec: str) -> str:
    return str(Path(os.path.expanduser(spec)).absolute())  # noqa: PTH111 (Path's own raises on ~$book.xlsx)


def _normal(text: str) -> str:
    # Half of a surrogate pair can arrive in JSON, and SQLite takes none.
    return unicodedata.normalize("NFC", text.strip()).encode(errors="replace").decode()


def _key(source: str) -> int:
    return mmh3.hash64(source)[0]


def _open(path: Path) -> sqlite3.Connection:
    table = sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True, check_same_thread=False)
    try:
        if (version := table.execute("PRAGMA user_version").fetchone()[0]) != _FORMAT:
            raise UserError(f"{path} has format {version}, and this rlmt reads format {_FORMAT}: upgrade rlmt")
    except sqlite3.DatabaseError as error:
        raise UserError(f"{path} is damaged: {error}") from None
    return table


def _index(specs: Sequence[str], languages: LanguagePair) -> sqlite3.Connection:
    """Reads the pairs into a temporary database, whose file has no name and so cannot be left behind."""
    table = sqlite3.connect("", check_same_thread=False)
    table.execute(f"PRAGMA user_version = {_FORMAT}")
    with table:
        table.execute("CREATE TABLE pairs (part, key, source, context, target, origin, date)")
        for part, spec in enumerate(specs):
            path = Path(spec)
            is_database = path.suffix == ".sqlite" or (path / FILE_NAME).is_file()
            pairs = _corrections(path, languages) if is_database else _pairs(spec, languages)
            rows = ((part, _key(source := _normal(text)), source, *rest) for text, *rest in pairs)
            if (
                not table.executemany("INSERT INTO pairs VALUES (?, ?, ?, ?, ?, ?, ?)", rows).rowcount
                and not is_database
            ):
                raise UserError(f"{spec}: no approved {languages} pairs; `rlmt data` shows how it is read")
        table.execute("CREATE INDEX keys ON pairs (key)")
    return table


def _pairs(spec: str, languages: LanguagePair) -> Iterator[tuple[str, ...]]:
    reading = Reading()
    for line, source, *targets in read_rows(spec, languages, reading):
        if source and (target := next(filter(None, (each and each.strip() for each in targets)), None)):
            # Only the name, since a server's callers see it.
            origin = f"{(reading.file or spec).rpartition('/')[2]}:{line}"
            yield source, reading.context, target, origin, reading.date


def _corrections(path: Path, languages: LanguagePair) -> Iterator[tuple[str, ...]]:
    """Gives a preference database's corrections by people, but for those of visitors."""
    if not path.exists():
        raise UserError(f"{path}: no such preference database")
    for edit in PreferenceDatabase(path / FILE_NAME if path.is_dir() else path, languages).post_edits():
        if edit.origin.kind == "person" and edit.origin != VISITOR:
            yield edit.source, "", edit.text, f"correction {edit.id}", ""
