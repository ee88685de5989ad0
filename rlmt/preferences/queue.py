"""Shares out the items that people are asked to rank."""

import json
import sqlite3
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

from rlmt.preferences.database import (
    SKIPPED,
    PreferenceDatabase,
    insert_items,
    insert_rankings,
    select_items,
    withdraw_answer,
)
from rlmt.preferences.records import CRITERIA, Item, Origin, Purpose, Ranking

EVERYONE = 1_000_000
_LEASE_SECONDS = 600  # Longer avoids more double work, and keeps an abandoned item from others for longer.
# A skip does not count: the item goes on to the next person.
_OPEN_TO_ONE = """
    SELECT queue.item, wanted, priority,
        (SELECT count(DISTINCT name) FROM rankings WHERE item = queue.item AND kind = 'person' AND scores != :skipped)
        AS ranked
    FROM queue
    WHERE (ranked < wanted OR queue.item IN (SELECT item FROM leases WHERE name = :name AND until > :now))
        AND NOT EXISTS (SELECT 1 FROM rankings WHERE item = queue.item AND kind = 'person' AND name = :name)
"""
# First the item already on this person's screen; last those that others have in hand; the least ranked of a survey.
_NEXT = f"""
    SELECT item, count(*) OVER () FROM (
        SELECT *,
            ranked + (SELECT count(*) FROM leases WHERE item = open.item AND name != :name AND until > :now) AS taken
        FROM ({_OPEN_TO_ONE}) AS open
    )
    ORDER BY item IS (SELECT item FROM leases WHERE name = :name) DESC, taken >= wanted,
        taken * (wanted = {EVERYONE}), priority DESC
    LIMIT 1
"""
_ANSWERS = "rankings JOIN queue USING (item) WHERE kind = 'person'"
_TWO_ANSWERS = """
    SELECT one.scores, other.scores FROM rankings AS one JOIN rankings AS other USING (item, kind, criterion)
    WHERE kind = 'person' AND one.name < other.name AND :skipped NOT IN (one.scores, other.scores)
"""
# Below that of any item that a run waits for.
_LOW_PRIORITY = -10.0


@dataclass(frozen=True)
class Request:
    item: Item
    wanted: int
    """How many people should rank it."""
    priority: float


@dataclass(frozen=True)
class Assignment:
    """A person's next item, and their progress."""

    item: Item | None
    done: int
    skipped: int
    left: int
    previous: str | None
    """The id of the item that this person answered last."""


@dataclass(frozen=True)
class QueueStats:
    items: int
    answered: int
    """Items that someone has ranked."""
    compared: int
    """Pairs of translations that two people have both put in order, on the page or elsewhere."""
    agreed: int
    skipped: int = 0
    """Items that have been skipped, and that nobody has ranked."""

    def __str__(self) -> str:
        parts = [
            self.items and f"people have ranked {self.answered:,} of {self.items:,} items",
            self.skipped and f"{self.skipped:,} skipped",
            self.compared and f"two people agree on {self.agreed / self.compared:.0%} of {self.compared:,} pairs",
        ]
        return "; ".join(part for part in parts if part)


class Queue:
    def __init__(self, database: PreferenceDatabase) -> None:
        self.database = database

    def ask_for(self, purpose: Purpose, requests: Iterable[Request]) -> None:
        """Replaces what was asked for this purpose before, but for items that `add` was given. Answers are kept."""
        requests = list(requests)
        with self.database.transaction(write=True) as sql:
            insert_items(sql, [request.item for request in requests])
            sql.execute(
                "DELETE FROM queue WHERE NOT lasting AND item IN (SELECT id FROM items WHERE purpose = ?)", (purpose,)
            )
            sql.executemany(
                "INSERT INTO queue VALUES (?, ?, ?, 0)"
                " ON CONFLICT (item) DO UPDATE SET wanted = excluded.wanted, priority = excluded.priority",
                [(request.item.id, request.wanted, request.priority) for request in requests],
            )

    def add(self, items: Iterable[Item]) -> int:
        """Queues items that came without a ranking, for good. Returns how many were new."""
        with self.database.transaction(write=True) as sql:
            known = {item.question: item for item in select_items(sql, "1").values()}
            items = [known.setdefault(item.question, item) for item in items if len(set(item.texts)) > 1]
            insert_items(sql, items)
            return sql.executemany(
                "INSERT INTO queue VALUES (?, 1, 0, 1) ON CONFLICT (item) DO UPDATE SET lasting = 1 WHERE NOT lasting",
                [(item.id,) for item in items],
            ).rowcount

    def offer(self, items: Iterable[Item]) -> None:
        """Offers stored items to one more person each, after all others and until the next `ask_for`."""
        with self.database.transaction(write=True) as sql:
            sql.executemany(
                "INSERT OR IGNORE INTO queue SELECT ?, 1 + count(DISTINCT name), ?, 0 FROM rankings"
                " WHERE item = ? AND kind = 'person' AND scores != ?",
                [(item.id, _LOW_PRIORITY, item.id, SKIPPED) for item in items if len(set(item.texts)) > 1],
            )

    def items(self, purpose: Purpose = "training", lasting: bool = False) -> list[Item]:
        """Returns the queued items: all, or only those that `add` was given."""
        condition = f"purpose = ? AND id IN (SELECT item FROM queue WHERE lasting >= {lasting:d})"
        with self.database.transaction() as sql:
            return list(select_items(sql, condition, purpose).values())

    def item(self, key: str) -> Item | None:
        with self.database.transaction() as sql:
            return select_items(sql, "id = ? AND id IN (SELECT item FROM queue)", key).get(key)

    def assign(self, name: str) -> Assignment:
        """Leases the person's next item to them, so that others get it last for a while."""
        with self.database.transaction(write=True) as sql:
            values = {"name": name, "skipped": SKIPPED, "now": time.time()}
            key, left = sql.execute(_NEXT, values).fetchone() or ("", 0)
            _lease(sql, name, key)
            seen, done, previous, _ = sql.execute(
                "SELECT count(DISTINCT item), count(DISTINCT iif(scores = :skipped, NULL, item)), item,"
                f" max(rankings.rowid) FROM {_ANSWERS} AND name = :name",
                values,
            ).fetchone()
            return Assignment(select_items(sql, "id = ?", key).get(key), done, seen - done, left, previous)

    def answer(self, name: str, item: Item, scores: Mapping[str, Sequence[float]], better: str | None = None) -> bool:
        """Stores scores by criterion, or none for a skip, in place of the person's earlier ones.

        Another tab may not know of those. So a typed translation stays, and a skip is refused, which returns False.
        """
        with self.database.transaction(write=True) as sql:
            was_ranked, typed = _earlier(sql, name, item)
            if was_ranked and not scores:
                return False
            withdraw_answer(sql, name, item)
            rankings = [
                Ranking(item, tuple(scores.get(criterion, ())), Origin("person", name), criterion, better or typed)
                for criterion in CRITERIA[item.purpose]
            ]
            insert_rankings(sql, rankings)
            return True

    def undo(self, name: str, item: Item) -> str | None:
        """Takes the answer back, and makes the item the person's next. Returns the translation that they had typed."""
        with self.database.transaction(write=True) as sql:
            _, typed = _earlier(sql, name, item)
            withdraw_answer(sql, name, item)
            _lease(sql, name, item.id)
            return typed

    def stats(self, purpose: Purpose | None = None) -> QueueStats:
        within = "item IN (SELECT id FROM items WHERE purpose = :purpose)" if purpose else "1"
        values = {"purpose": purpose, "skipped": SKIPPED}
        with self.database.transaction() as sql:
            (items,) = sql.execute(f"SELECT count(*) FROM queue WHERE {within}", values).fetchone()
            seen, answered = sql.execute(
                "SELECT count(DISTINCT item), count(DISTINCT iif(scores = :skipped, NULL, item))"
                f" FROM {_ANSWERS} AND {within}",
                values,
            ).fetchone()
            repeated = sql.execute(f"{_TWO_ANSWERS} AND {within}", values).fetchall()
        agreements = [
            _order(one) == _order(other)
            for rankings in repeated
            for one, other in zip(*(combinations(json.loads(scores), 2) for scores in rankings), strict=True)
        ]
        return QueueStats(items, answered, len(agreements), sum(agreements), seen - answered)


def _lease(sql: sqlite3.Connection, name: str, key: str) -> None:
    sql.execute("REPLACE INTO leases VALUES (?, ?, ?)", (name, key, time.time() + _LEASE_SECONDS))


def _earlier(sql: sqlite3.Connection, name: str, item: Item) -> tuple[bool, str | None]:
    """Returns whether the person has ranked the item, and the translation that they typed."""
    count, typed = sql.execute(
        f"SELECT count(*), max(better) FROM {_ANSWERS} AND item = ? AND name = ? AND scores != ?",
        (item.id, name, SKIPPED),
    ).fetchone()
    return count > 0, typed


def _order(pair: tuple[float, float]) -> int:
    return (pair[0] > pair[1]) - (pair[0] < pair[1])
