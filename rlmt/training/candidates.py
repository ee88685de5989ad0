"""SimCLNMT's scored candidates, kept so that later epochs and resumed runs need not make them again."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from rlmt.common.files import check_format

FORMAT = 1


class Ranked(NamedTuple):
    tokens: list[list[int]]
    texts: list[str]
    rewards: list[float]

    def distinct(self) -> "Ranked":
        places = {tuple(tokens): place for place, tokens in enumerate(self.tokens)}.values()
        return Ranked._make([column[place] for place in places] for column in self)


class CandidateStore:
    """Keyed by the step whose model made the candidates, and by the example."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "candidates.sqlite"

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self._path)) as sql, sql:
            if version := sql.execute("PRAGMA user_version").fetchone()[0]:
                check_format(self._path, version, FORMAT)
            else:
                sql.execute(
                    "CREATE TABLE IF NOT EXISTS candidates (step INTEGER, example INTEGER,"
                    " tokens TEXT, texts TEXT, rewards TEXT, PRIMARY KEY (step, example))"
                )
                sql.execute(f"PRAGMA user_version = {FORMAT}")
            yield sql

    def examples(self, step: int) -> set[int]:
        with self._transaction() as sql:
            return {example for (example,) in sql.execute("SELECT example FROM candidates WHERE step = ?", [step])}

    def add(self, step: int, examples: Sequence[int], groups: Sequence[Ranked]) -> None:
        rows = [
            (step, example, *(json.dumps(column, ensure_ascii=False) for column in group))
            for example, group in zip(examples, groups, strict=True)
        ]
        with self._transaction() as sql:
            sql.executemany("INSERT INTO candidates VALUES (?, ?, ?, ?, ?)", rows)

    def drop_before(self, step: int) -> None:
        with self._transaction() as sql:
            sql.execute("DELETE FROM candidates WHERE step < ?", [step])

    def get(self, step: int, examples: Sequence[int]) -> list[Ranked]:
        query = "SELECT tokens, texts, rewards FROM candidates WHERE step = ? AND example = ?"
        with self._transaction() as sql:
            return [Ranked(*map(json.loads, sql.execute(query, [step, example]).fetchone())) for example in examples]
