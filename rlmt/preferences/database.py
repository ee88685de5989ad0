"""Reads and writes RUN/preferences.sqlite. Whatever a method has stored is on disk when it returns."""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Literal

from rlmt.common.errors import UserError
from rlmt.common.languages import LanguagePair, closeness
from rlmt.preferences.records import VISITOR, Candidate, Item, Origin, PostEdit, Purpose, Ranking

FILE_NAME = "preferences.sqlite"
VERSION = 2
# The tables of format 1. `_upgrade` adds the rest, to new and old databases alike.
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
_RecordTable = Literal["rankings", "post_edits"]
_Row = tuple[str | None, ...]


class PreferenceDatabase:
    """The items, rankings and post-edits of one language pair.

    It keeps no connection open, so threads and processes can share it, and it can be pickled.
    With `languages`, a missing database is created and one of another pair refused. Without, it must exist.
    """

    def __init__(self, path: Path, languages: LanguagePair | None = None) -> None:
        self.path = (path / FILE_NAME if path.is_dir() else path).absolute()
        if languages is None and not self.path.is_file():
            raise UserError(f"{self.path} does not exist: the `preferences` stage or `rlmt compare` makes it")
        with self._connect() as sql:
            sql.execute("BEGIN")
            version = _version(sql)
            is_new = not sql.execute("SELECT 1 FROM sqlite_master").fetchone()
        if version > VERSION:
            raise UserError(f"{self.path} has format {version}, and this rlmt reads up to {VERSION}: upgrade rlmt")
        if is_new and languages is not None:
            self._create(languages)
        elif version == 0:
            raise UserError(f"{self.path} is not a preference database")
        with self._connect() as sql:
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
            _upgrade(sql)

    def require(self, languages: LanguagePair) -> None:
        if not is_same_pair(languages, self.languages):
            raise UserError(f"{self.path} holds preferences for {self.languages}, not for {languages}")

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        # SQLite's default journal rather than WAL, which fails on the network disks that clusters share.
        try:
            with closing(sqlite3.connect(self.path, timeout=60)) as sql, sql:
                yield sql
        except sqlite3.DatabaseError as error:
            raise UserError(f"{self.path}: {error}") from error

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[sqlite3.Connection]:
        """Yields a connection to today's format. An older file is upgraded by the first write; reads upgrade a copy."""
        with self._connect() as sql:
            sql.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            if _version(sql) != 1:
                yield sql
            elif write:
                yield _upgrade(sql)
            else:
                with closing(sqlite3.connect(":memory:")) as copy:
                    sql.backup(copy)
                    yield _upgrade(copy)

    def read_cache(self, table: CacheTable, keys: Iterable[str] | None = None) -> dict[str, Any]:
        """Reads the values of those `keys` that have one, or else all."""
        query = f"SELECT * FROM {table}"
        with self.transaction() as sql:
            rows = (
                sql.execute(query)
                if keys is None
                else (row for key in keys for row in sql.execute(f"{query} WHERE key = ?", [key]))
            )
            return {key: json.loads(value) for key, value in rows}

    def write_cache(self, table: CacheTable, values: Mapping[str, object]) -> None:
        rows = [(key, json.dumps(value, ensure_ascii=False)) for key, value in values.items()]
        with self.transaction(write=True) as sql:
            sql.executemany(f"INSERT OR IGNORE INTO {table} VALUES (?, ?)", rows)

    def add_rankings(self, rankings: Iterable[Ranking], restore: bool = False) -> int:
        """Stores rankings with their items, all or none. Returns how many were new.

        A person's new answer to an item replaces their earlier one. One that was withdrawn stays so, unless `restore`.
        """
        with self.transaction(write=True) as sql:
            rankings = list(_on_known_items(sql, rankings))
            insert_items(sql, [ranking.item for ranking in rankings])
            rows = _admitted(sql, [*map(_ranking_row, rankings)], restore)
            answers: dict[_Row, set[_Row]] = defaultdict(set)
            for row in rows:
                if row[1] == "person":
                    answers[row[:4]].add(row)
            for key, given in answers.items():
                where = "item = ? AND kind = ? AND name = ? AND criterion = ?"
                stored = set(sql.execute(f"SELECT * FROM rankings WHERE {where}", key))
                # Pairs do not hold typed translations, so an answer is no newer for lacking one.
                if given - stored - {(*row[:-1], None) for row in stored}:
                    _withdraw(sql, "rankings", stored - given)
            return sql.executemany("INSERT OR IGNORE INTO rankings VALUES (?, ?, ?, ?, ?, ?)", rows).rowcount

    def replace_verdicts(self, items: Iterable[Item], rankings: Iterable[Ranking], only: Origin | None = None) -> None:
        """Puts machines' rankings of the items, or `only` one judge's, in place of the earlier ones. People's stay."""
        rows = [(item.id, only and only.name) for item in items]
        with self.transaction(write=True) as sql:
            sql.executemany(
                "DELETE FROM rankings WHERE item = ? AND kind IN ('llm', 'metric') AND name = ifnull(?, name)", rows
            )
            insert_rankings(sql, list(rankings))

    def add_post_edits(
        self, edits: Iterable[PostEdit], restore: bool = False, replacing: Iterable[PostEdit] = ()
    ) -> int:
        """Withdraws `replacing` and stores post-edits, all or none. Returns how many were new.

        Of visitors' corrections of a source, the last stands. One that was withdrawn stays so, unless `restore`.
        """
        rows = [*map(_edit_row, edits)]
        with self.transaction(write=True) as sql:
            _withdraw(sql, "post_edits", {*map(_edit_row, replacing)}.difference(rows))
            rows = _admitted(sql, rows, restore)
            new = sql.executemany("INSERT OR IGNORE INTO post_edits VALUES (?, ?, ?, ?, ?)", rows).rowcount
            _keep_visitors_last(sql, {source for source, *_ in rows})
            return new

    def withdraw(self, edits: Iterable[PostEdit]) -> None:
        self.add_post_edits([], replacing=edits)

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
        """Copies an earlier run's rankings, post-edits and LLM answers. Returns how many of the first two were new.

        Post-edits that were copied before, and have since been withdrawn there, go here too.
        """
        earlier.require(self.languages)
        with earlier.transaction() as sql:
            withdrawn = _withdrawn(sql)
        gone = [row for row in map(_edit_row, self.post_edits()) if row in withdrawn]
        with self.transaction(write=True) as sql:
            _delete(sql, "post_edits", gone)
        self.write_cache("answers", earlier.read_cache("answers"))
        return self.add_rankings(earlier.rankings()) + self.add_post_edits(earlier.post_edits())


def is_same_pair(one: LanguagePair, other: LanguagePair) -> bool:
    return bool(closeness(one.source, other.source) and closeness(one.target, other.target))


def _version(sql: sqlite3.Connection) -> int:
    return sql.execute("PRAGMA user_version").fetchone()[0]


def _upgrade(sql: sqlite3.Connection) -> sqlite3.Connection:
    """Turns format 1 into format 2."""
    # Rows that were removed or replaced, as JSON, so that reading the same file or run again does not bring them back.
    sql.execute("CREATE TABLE withdrawn (row TEXT PRIMARY KEY)")
    sql.execute("ALTER TABLE queue ADD COLUMN lasting INTEGER NOT NULL DEFAULT 0")
    _keep_visitors_last(sql, {source for (source,) in sql.execute("SELECT source FROM post_edits")})
    sql.execute(f"PRAGMA user_version = {VERSION}")
    return sql


def _ranking_row(ranking: Ranking) -> _Row:
    scores = json.dumps([float(score) for score in ranking.scores])
    return ranking.item.id, ranking.origin.kind, ranking.origin.name, ranking.criterion, scores, ranking.better


def _edit_row(edit: PostEdit) -> _Row:
    return edit.source, edit.text, edit.machine or "", edit.origin.kind, edit.origin.name


def _delete(sql: sqlite3.Connection, table: _RecordTable, rows: Iterable[_Row]) -> None:
    where = " AND ".join(f"{name} IS ?" for _, name, *_ in sql.execute(f"PRAGMA table_info({table})"))
    sql.executemany(f"DELETE FROM {table} WHERE {where}", rows)


def _withdraw(sql: sqlite3.Connection, table: _RecordTable, rows: Collection[_Row]) -> None:
    if rows:
        _delete(sql, table, rows)
        sql.executemany("INSERT OR IGNORE INTO withdrawn VALUES (?)", [(json.dumps(row),) for row in rows])


def _withdrawn(sql: sqlite3.Connection) -> set[_Row]:
    return {tuple(json.loads(row)) for (row,) in sql.execute("SELECT row FROM withdrawn")}


def _admitted(sql: sqlite3.Connection, rows: list[_Row], restore: bool) -> list[_Row]:
    """Returns the rows that are not withdrawn, which after `restore` is all of them."""
    if restore:
        sql.executemany("DELETE FROM withdrawn WHERE row = ?", [(json.dumps(row),) for row in rows])
        return rows
    withdrawn = _withdrawn(sql)
    return [row for row in rows if row not in withdrawn]


def _keep_visitors_last(sql: sqlite3.Connection, sources: Iterable[str | None]) -> None:
    query = "SELECT * FROM post_edits WHERE source = ? AND kind = ? AND name = ? ORDER BY rowid"
    for source in sources:
        _withdraw(sql, "post_edits", sql.execute(query, (source, VISITOR.kind, VISITOR.name)).fetchall()[:-1])


def _on_known_items(sql: sqlite3.Connection, rankings: Iterable[Ranking]) -> Iterator[Ranking]:
    """Moves people's rankings to the first item that asks the same, so that all answers to it meet."""
    stored = select_items(sql, "1")
    first = {item.question: item for item in reversed(stored.values())}
    for ranking in rankings:
        item = ranking.item
        known = first.setdefault(item.question, item)
        loses_nothing = item.reference in (None, known.reference) and item.document in (None, known.document)
        is_movable = ranking.origin.kind == "person" and len(ranking.scores) == len(set(item.texts)) == len(item.texts)
        is_other = item != known and item.id not in stored
        yield ranking.applied_to(known) if is_other and is_movable and loses_nothing else ranking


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


def insert_rankings(sql: sqlite3.Connection, rankings: list[Ranking]) -> None:
    insert_items(sql, [ranking.item for ranking in rankings])
    sql.executemany("INSERT OR IGNORE INTO rankings VALUES (?, ?, ?, ?, ?, ?)", map(_ranking_row, rankings))


def withdraw_answer(sql: sqlite3.Connection, name: str, item: Item) -> None:
    rows = sql.execute("SELECT * FROM rankings WHERE item = ? AND kind = 'person' AND name = ?", (item.id, name))
    _withdraw(sql, "rankings", rows.fetchall())
