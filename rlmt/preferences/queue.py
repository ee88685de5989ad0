"""Shares out the items that people are asked to rank."""

import json
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

from rlmt.preferences.database import SKIPPED, PreferenceDatabase, insert_items, insert_rankings, select_items
from rlmt.preferences.records import CRITERIA, Item, Origin, Purpose, Ranking

EVERYONE = 1_000_000
_LEASE_SECONDS = 600  # Longer avoids more double work, and keeps an abandoned item from others for longer.
# A skip does not count: the item goes on to the next person.
_OPEN_TO_ONE = """
    SELECT queue.item, wanted, priority,
        (SELECT count(DISTINCT name) FROM rankings WHERE item = queue.item AND kind = 'person' AND scores != :skipped)
        AS ranked
    FROM queue
    WHERE ranked < wanted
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
    left: int
    previous: str | None
    """The id of the item that this person answered last."""


@dataclass(frozen=True)
class QueueStats:
    items: int
    answered: int
    """Items that someone has ranked or skipped."""
    compared: int
    """Pairs of translations that two people have both put in order."""
    agreed: int

    def __str__(self) -> str:
        agreement = self.compared and f", and agree on {self.agreed / self.compared:.0%} of {self.compared:,} pairs"
        return f"people have answered {self.answered:,} of {self.items:,} items{agreement or ''}"


class Queue:
    def __init__(self, database: PreferenceDatabase) -> None:
        self.database = database

    def ask_for(self, purpose: Purpose, requests: Iterable[Request]) -> None:
        """Replaces what was asked for this purpose before. Answers are kept."""
        requests = list(requests)
        with self.database.transaction(write=True) as sql:
            insert_items(sql, [request.item for request in requests])
            sql.execute("DELETE FROM queue WHERE item IN (SELECT id FROM items WHERE purpose = ?)", (purpose,))
            rows = [(request.item.id, request.wanted, request.priority) for request in requests]
            sql.executemany("INSERT OR REPLACE INTO queue VALUES (?, ?, ?)", rows)

    def item(self, key: str) -> Item | None:
        with self.database.transaction() as sql:
            return select_items(sql, "id = ? AND id IN (SELECT item FROM queue)", key).get(key)

    def assign(self, name: str) -> Assignment:
        """Leases the person's next item to them, so that others get it last for a while."""
        with self.database.transaction(write=True) as sql:
            key, left = sql.execute(_NEXT, {"name": name, "skipped": SKIPPED, "now": time.time()}).fetchone() or ("", 0)
            sql.execute("REPLACE INTO leases VALUES (?, ?, ?)", (name, key, time.time() + _LEASE_SECONDS))
            done, previous, _ = sql.execute(
                f"SELECT count(DISTINCT item), item, max(rankings.rowid) FROM {_ANSWERS} AND name = ?", (name,)
            ).fetchone()
            return Assignment(select_items(sql, "id = ?", key).get(key), done, left, previous)

    def answer(self, name: str, item: Item, scores: Mapping[str, Sequence[float]], better: str | None = None) -> None:
        """Stores scores by criterion, or none for a skip. Sent twice, as after a lost reply, an answer counts once."""
        rankings = [
            Ranking(item, tuple(scores.get(criterion, ())), Origin("person", name), criterion, better)
            for criterion in CRITERIA[item.purpose]
        ]
        self._replace(name, item, rankings)

    def undo(self, name: str, item: Item) -> None:
        """Takes the answer back, and makes the item the person's next."""
        self._replace(name, item, [])

    def _replace(self, name: str, item: Item, rankings: list[Ranking]) -> None:
        with self.database.transaction(write=True) as sql:
            sql.execute("DELETE FROM rankings WHERE item = ? AND kind = 'person' AND name = ?", (item.id, name))
            if not insert_rankings(sql, rankings):
                sql.execute("REPLACE INTO leases VALUES (?, ?, ?)", (name, item.id, time.time() + _LEASE_SECONDS))

    def stats(self, purpose: Purpose | None = None) -> QueueStats:
        within = "item IN (SELECT id FROM items WHERE purpose = :purpose)" if purpose else "1"
        values = {"purpose": purpose, "skipped": SKIPPED}
        with self.database.transaction() as sql:
            (items,) = sql.execute(f"SELECT count(*) FROM queue WHERE {within}", values).fetchone()
            (answered,) = sql.execute(f"SELECT count(DISTINCT item) FROM {_ANSWERS} AND {within}", values).fetchone()
            repeated = sql.execute(
                f"SELECT group_concat(scores) FROM {_ANSWERS} AND {within} AND scores != :skipped"
                " GROUP BY item, criterion HAVING count(*) > 1",
                values,
            ).fetchall()
        agreements = [
            _order(one) == _order(other)
            for (scores,) in repeated
            for rankings in combinations(json.loads(f"[{scores}]"), 2)
            for one, other in zip(*(combinations(ranking, 2) for ranking in rankings), strict=True)
        ]
        return QueueStats(items, answered, len(agreements), sum(agreements))


def _order(pair: tuple[float, float]) -> int:
    return (pair[0] > pair[1]) - (pair[0] < pair[1])
