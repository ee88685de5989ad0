"""Scored candidates, stored so that later epochs and resumed runs need not make them again."""

import json
import math
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from rlmt.common.files import check_format
from rlmt.common.progress import Progress
from rlmt.config.search import Search
from rlmt.training.policy_stage import PolicyStage

FORMAT = 1
# Candidates that are stored at a time. More keep the generator's batches fuller, and lose more in a crash.
_CHUNK_CANDIDATES = 2048


class Ranked(NamedTuple):
    """One source's candidates, with one entry for each in every list."""

    tokens: list[list[int]]
    texts: list[str]
    rewards: list[float]

    def distinct(self) -> "Ranked":
        places = {tuple(tokens): place for place, tokens in enumerate(self.tokens)}.values()
        return Ranked._make([column[place] for place in places] for column in self)

    def without(self, token: int | None) -> "Ranked":
        """Leaves out the candidates that have `token` or no score. At least one stays, which alone teaches nothing."""
        scored = [place for place, reward in enumerate(self.rewards) if not math.isnan(reward)]
        places = [place for place in scored if token not in self.tokens[place]] or [0]
        return Ranked._make([column[place] for place in places] for column in self)


class CandidateCache:
    """Makes the candidates of `period` steps at once, with the weights that the policy has at the first."""

    def __init__(self, stage: PolicyStage, search: Search, period: int, progress: Progress) -> None:
        self._stage, self._search, self._period, self._progress = stage, search, period, progress
        self._filled: int | None = None

    def for_step(self, step: int) -> list[Ranked]:
        """Gives the candidates of each example in the step's batch."""
        made_at = step - step % self._period
        if self._filled != made_at:
            self._fill(made_at, step)
            self._filled = made_at
        return read_candidates(self._stage.folder.candidates, made_at, self._stage.batches[step].tolist())

    def _fill(self, made_at: int, step: int) -> None:
        stage, checkpoint = self._stage, self._stage.folder.checkpoint_state() or {"step": 0}
        with _transaction(stage.folder.candidates) as sql:
            # Those since the last checkpoint stay, for a resume.
            sql.execute("DELETE FROM candidates WHERE step <= ?", [checkpoint["step"] - self._period])
            stored = {index for (index,) in sql.execute("SELECT example FROM candidates WHERE step = ?", [made_at])}
        # Two epochs' steps hold every example.
        steps = range(step, min(made_at + self._period, stage.steps, step + 2 * stage.batches.per_epoch))
        missing = sorted({int(index) for each in steps for index in stage.batches[each]} - stored)
        missing.sort(key=stage.examples.source_lengths.__getitem__)
        chunk = max(1, _CHUNK_CANDIDATES // self._search.candidates)
        for start in range(0, len(missing), chunk):
            indices, rows = missing[start : start + chunk], []
            rollout = stage.rollouts.generate(stage.examples.take(indices), self._search, made_at)
            for index, group, rewards in zip(indices, rollout.candidates, rollout.rewards, strict=True):
                ranked = Ranked([each.tokens for each in group], [each.text for each in group], rewards)
                rows.append((made_at, index, *(json.dumps(column, ensure_ascii=False) for column in ranked)))
            with _transaction(stage.folder.candidates) as sql:
                sql.executemany("INSERT INTO candidates VALUES (?, ?, ?, ?, ?)", rows)
            self._progress.update("candidates", start + len(indices), len(missing))


def read_candidates(path: Path, made_at: int, examples: Sequence[int]) -> list[Ranked]:
    """Reads the candidates that the weights of step `made_at` gave for each of the examples."""
    query = "SELECT tokens, texts, rewards FROM candidates WHERE step = ? AND example = ?"
    with _transaction(path) as sql:
        return [Ranked(*map(json.loads, sql.execute(query, [made_at, index]).fetchone())) for index in examples]


@contextmanager
def _transaction(path: Path) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(path)) as sql, sql:
        if version := sql.execute("PRAGMA user_version").fetchone()[0]:
            check_format(path, version, FORMAT)
        else:
            sql.execute(
                "CREATE TABLE IF NOT EXISTS candidates (step INTEGER, example INTEGER,"
                " tokens TEXT, texts TEXT, rewards TEXT, PRIMARY KEY (step, example))"
            )
            sql.execute(f"PRAGMA user_version = {FORMAT}")
        yield sql
