"""Reads and writes RUN/preferences.sqlite. Whatever a method has stored is on disk when it returns."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Literal

from rlmt.common.errors import UserError
from rlmt.common.languages import LanguagePair, closeness
from rlmt.preferences.records import Candidate, Item, Origin, PostEdit, Purpose, Ranking

FILE_NAME = "preferences.sqlite"
VERSION = 1
_TABLES = (
    "languages (source TEXT NOT NULL, target TEXT NOT NULL)",
    "items (id TEXT PRIMARY KEY, purpose TEXT NOT NULL, source TEXT NOT NULL, reference TEXT, document TEXT,"
    " candidates TEXT NOT NULL)",
    "rankings (item TEXT NOT NULL, kind TEXT NOT NULL, name TEXT NOT NULL, criterion TEXT NOT NULL,"
    " scores TEXT NOT NULL, better TEXT, UNIQUE (item, kind, name, criterion, scores))",
    "post_edits (source TEXT NOT NULL, text TEXT NOT NULL, machine TEXT NOT NULL, kind TEXT NOT NULL,"
    " name TEXT NOT NULL, UNIQUE (source, text, machine, kind, name))",
    # What people are asked to rank, and who has an item on screen.
    "queue (item TEXT PRIMARY KEY, wanted INTEGER NOT NULL, priority REAL NOT NULL)",
    "leases (name TEXT PRIMARY KEY, item TEXT NOT NULL, until REAL NOT NULL)",
    # Work that a rerun must not pay for again: the LLM's answers, and the translator's candidates.
    "answers (key TEXT PRIMARY KEY, value TEXT NOT NULL)",
    "drafts (key TEXT PRIMARY KEY, value TEXT NOT NULL)",
)
SKIPPED = "[]"
CacheTable = Literal["answers", "drafts"]


class PreferenceDatabase:
    """The items, rankings and post-edits of one language pair.

    It keeps no connection open, so threads and processes can share it, and it can be pickled.
    With `languages`, a missing database is created and one of another pair refused. Without, it must exist.
    """

    def __init__(self, path: Path, languages: LanguagePair | None = None) -> None:
        self.path = (path / FILE_NAME if path.is_dir() else path).absolute()
        if languages is None and not self.path.is_file():
            raise UserError(f"{self.path} does not exist: the `preferences` stage or `rlmt compare` makes it")
        with self.transaction() as sql:
            (version,) = sql.execute("PRAGMA user_version").fetchone()
            is_new = not sql.execute("SELECT 1 FROM sqlite_master").fetchone()
        if version > VERSION:
            raise UserError(f"{self.path} has format {version}, and this rlmt reads up to {VERSION}: upgrade rlmt")
        if is_new and languages is not None:
            self._create(languages)
        elif version == 0:
            raise UserError(f"{self.path} is not a preference database")
        with self.transaction() as sql:
            source, target = sql.execute("SELECT source, target FROM languages").fetchone()
        self.languages = LanguagePair(source=source, target=target)
        if languages is not None:
            self.require(languages)

    @classmethod
    def in_folder(cls, folder: Path, languages: LanguagePair) -> "PreferenceDatabase":
        """Opens or creates the folder's database, and makes the folder if need be."""
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UserError(f"cannot make the folder {folder}: {error.strerror}") from None
        return cls(folder, languages)

    def _create(self, languages: LanguagePair) -> None:
        with self.transaction(write=True) as sql:
            if sql.execute("SELECT 1 FROM sqlite_master").fetchone():
                return  # Another process was quicker.
            for table in _TABLES:
                sql.execute(f"CREATE TABLE {table}")
            sql.execute("INSERT INTO languages VALUES (?, ?)", (languages.source, languages.target))
            sql.execute(f"PRAGMA user_version = {VERSION}")

    def require(self, languages: LanguagePair) -> None:
        ours = self.languages
        if not (closeness(languages.source, ours.source) and closeness(languages.target, ours.target)):
            raise UserError(f"{self.path} holds preferences for {self.languages}, not for {languages}")

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[sqlite3.Connection]:
        # SQLite's default journal rather than WAL, which fails on the network disks that clusters share.
        try:
            with closing(sqlite3.connect(self.path, timeout=60)) as sql, sql:
                sql.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                yield sql
        except sqlite3.DatabaseError as error:
            raise UserError(f"{self.path}: {error}") from error

    def read_cache(self, table: CacheTable) -> dict[str, Any]:
        with self.transaction() as sql:
            return {key: json.loads(value) for key, value in sql.execute(f"SELECT * FROM {table}")}

    def write_cache(self, table: CacheTable, values: Mapping[str, object]) -> None:
        rows = [(key, json.dumps(value, ensure_ascii=False)) for key, value in values.items()]
        with self.transaction(write=True) as sql:
            sql.executemany(f"INSERT OR IGNORE INTO {table} VALUES (?, ?)", rows)

    def add_rankings(self, rankings: Iterable[Ranking]) -> int:
        """Stores rankings with their items, all or none. Returns how many were new."""
        with self.transaction(write=True) as sql:
            return insert_rankings(sql, list(rankings))

    def replace_verdicts(self, items: Iterable[Item], rankings: Iterable[Ranking], only: Origin | None = None) -> None:
        """Puts machines' rankings of the items, or `only` one judge's, in place of the earlier ones. People's stay."""
        rows = [(item.id, only and only.name) for item in items]
        with self.transaction(write=True) as sql:
            sql.executemany(
                "DELETE FROM rankings WHERE item = ? AND kind IN ('llm', 'metric') AND name = ifnull(?, name)", rows
            )
            insert_rankings(sql, list(rankings))

    def add_post_edits(self, edits: Iterable[PostEdit]) -> int:
        """Stores post-edits, all or none. Returns how many were new."""
        rows = [(edit.source, edit.text, edit.machine or "", edit.origin.kind, edit.origin.name) for edit in edits]
        with self.transaction(write=True) as sql:
            return sql.executemany("INSERT OR IGNORE INTO post_edits VALUES (?, ?, ?, ?, ?)", rows).rowcount

    def items(self, purpose: Purpose = "training") -> list[Item]:
        with self.transaction() as sql:
            return list(select_items(sql, "purpose = ?", purpose).values())

    def rankings(self, purpose: Purpose = "training") -> list[Ranking]:
        """Returns the rankings as they were stored, oldest first and without skips."""
        with self.transaction() as sql:
            items = select_items(sql, "purpose = ?", purpose)
            rows = sql.execute("SELECT * FROM rankings WHERE scores != ? ORDER BY rowid", (SKIPPED,))
            return [
                Ranking(items[item], tuple(json.loads(scores)), Origin(kind, name), criterion, better)
                for item, kind, name, criterion, scores, better in rows
                if item in items
            ]

    def post_edits(self) -> list[PostEdit]:
        """Returns the post-edits, oldest first. Translations typed on the ranking page are `Ranking.better` instead."""
        with self.transaction() as sql:
            rows = sql.execute("SELECT * FROM post_edits ORDER BY rowid").fetchall()
        return [PostEdit(source, text, machine or None, Origin(*origin)) for source, text, machine, *origin in rows]

    def training_rankings(self) -> list[Ranking]:
        """Returns all there is to learn from. A correction beats what it corrects, and people overrule models."""
        stored = self.rankings()
        by_people = {ranking.item.id for ranking in stored if ranking.origin.kind == "person"}
        kept = [ranking for ranking in stored if ranking.origin.kind == "person" or ranking.item.id not in by_people]
        corrections = filter(None, (edit.ranking() for edit in self.post_edits()))
        return [*(ranking.with_better_on_top() for ranking in kept), *corrections]

    def continue_from(self, earlier: "PreferenceDatabase") -> int:
        """Copies an earlier run's rankings, post-edits and LLM answers. Returns how many of the first two were new."""
        earlier.require(self.languages)
        self.write_cache("answers", earlier.read_cache("answers"))
        return self.add_rankings(earlier.rankings()) + self.add_post_edits(earlier.post_edits())


def select_items(sql: sqlite3.Connection, condition: str, *values: str) -> dict[str, Item]:
    def parsed(candidates: str) -> tuple[Candidate, ...]:
        return tuple(Candidate(text, Origin(kind, name)) for text, kind, name in json.loads(candidates))

    rows = sql.execute(f"SELECT * FROM items WHERE {condition} ORDER BY rowid", values)
    return {
        key: Item(source, parsed(candidates), reference, document, purpose)
        for key, purpose, source, reference, document, candidates in rows
    }


def insert_items(sql: sqlite3.Connection, items: Iterable[Item]) -> None:
    def candidates(item: Item) -> str:
        return json.dumps([(c.text, c.origin.kind, c.origin.name) for c in item.candidates], ensure_ascii=False)

    rows = [(item.id, item.purpose, item.source, item.reference, item.document, candidates(item)) for item in items]
    sql.executemany("INSERT OR IGNORE INTO items VALUES (?, ?, ?, ?, ?, ?)", rows)


def insert_rankings(sql: sqlite3.Connection, rankings: list[Ranking]) -> int:
    insert_items(sql, [ranking.item for ranking in rankings])
    rows = [
        (r.item.id, r.origin.kind, r.origin.name, r.criterion, json.dumps([float(s) for s in r.scores]), r.better)
        for r in rankings
    ]
    return sql.executemany("INSERT OR IGNORE INTO rankings VALUES (?, ?, ?, ?, ?, ?)", rows).rowcount
