"""Sources and their references."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlmt.common.errors import UserError
from rlmt.data.storage import Batches

SCHEMA = pa.schema(
    {
        "source": pa.large_string(),
        "references": pa.list_(pa.large_string()),
        "line": pa.int64(),
        "entry": pa.int64(),
    }
)
# Larger batches take fewer calls into Arrow, and more memory.
BATCH_ROWS = 8192


@dataclass
class Reading:
    """How a corpus was understood, and what was left out of it."""

    layout: str = ""
    entries: int = 0
    """The pairs, and those dropped for a blank side: the lines that a file of translations may have."""
    skipped: dict[str, tuple[int, int]] = field(default_factory=dict)
    """Per reason: how many, and the line of the first."""
    languages: set[str] = field(default_factory=set)
    file: str = ""
    """Of several, the one that is being read."""
    context: str = ""
    date: str = ""
    """The `msgctxt` of the row that was read last, and when it was changed, where its format tells."""
    _first_files: dict[str, str] = field(default_factory=dict)

    def skip(self, reason: str, line: int, count: int = 1) -> None:
        before, first = self.skipped.get(reason, (0, line))
        self.skipped[reason] = (before + count, first)
        self._first_files.setdefault(reason, self.file and f" of {self.file}")

    def skips(self) -> list[str]:
        return [
            f"{count:,} {reason} (first at line {line:,}{self._first_files.get(reason, '')})"
            for reason, (count, line) in self.skipped.items()
        ]


@dataclass(frozen=True, eq=False)
class Corpus:
    """A selection of stored rows. Selecting and joining copy no text."""

    name: str
    store: Batches
    rows: np.ndarray
    reading: Reading = field(default_factory=Reading)

    @classmethod
    def from_texts(cls, name: str, sources: Sequence[str], references: Sequence[Sequence[str]]) -> "Corpus":
        rows = np.arange(len(sources))
        batch = pa.record_batch([sources, references, rows + 1, rows], schema=SCHEMA)
        return cls(name, Batches([batch]), rows, Reading(entries=len(rows)))

    @classmethod
    def join(cls, corpora: Sequence["Corpus"]) -> "Corpus":
        starts = np.cumsum([0, *(len(corpus.store) for corpus in corpora[:-1])])
        return cls(
            " + ".join(corpus.name for corpus in corpora),
            Batches([batch for corpus in corpora for batch in corpus.store.batches]),
            np.concatenate([corpus.rows + start for corpus, start in zip(corpora, starts, strict=True)]),
        )

    def __len__(self) -> int:
        return len(self.rows)

    def __reduce__(self) -> tuple[Any, ...]:
        own = self.detach(self.name)
        return Corpus, (own.name, own.store, own.rows, own.reading)

    def detach(self, name: str) -> "Corpus":
        """Copies just these rows, so that a small part does not keep a large corpus alive."""
        batches = list(self.batches()) or [pa.RecordBatch.from_pylist([], SCHEMA)]
        return Corpus(name, Batches(batches), np.arange(len(self)), self.reading)

    def take(self, indices: Sequence[int] | np.ndarray) -> "Corpus":
        return replace(self, rows=self.rows[np.asarray(indices, dtype=np.int64)])

    def batches(self) -> Iterator[pa.RecordBatch]:
        for start in range(0, len(self), BATCH_ROWS):
            yield self.store.take(self.rows[start : start + BATCH_ROWS])

    def measure(self, function: Callable[[pa.RecordBatch], Any]) -> np.ndarray:
        """Returns one value per pair, computed a batch at a time."""
        return np.concatenate([np.asarray(function(batch)) for batch in self.batches()] or [np.empty(0, np.int64)])

    def _values(self, column: str) -> list[Any]:
        return [value for batch in self.batches() for value in batch[column].to_pylist()]

    @cached_property
    def sources(self) -> list[str]:
        return self._values("source")

    @cached_property
    def references(self) -> list[list[str]]:
        """Each source's references. Source-only text has empty lists."""
        return self._values("references")

    @cached_property
    def lines(self) -> np.ndarray:
        """Each pair's line or row in its file, from 1."""
        return self.store.column("line")[self.rows]

    @cached_property
    def reference_counts(self) -> np.ndarray:
        counts = [pc.list_value_length(batch["references"]).to_numpy() for batch in self.store.batches]
        return np.concatenate(counts)[self.rows]

    @property
    def has_references(self) -> bool:
        """Whether every source has a reference."""
        return bool(self.reference_counts.all())

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the texts and their order, which ignores the format that they came in."""
        digest = hashlib.sha256(self.reference_counts.tobytes())
        for batch in self.batches():
            for texts in (batch["source"], batch["references"].flatten()):
                if len(texts):
                    offsets = np.frombuffer(texts.buffers()[1], np.int64, len(texts) + 1, 8 * texts.offset)
                    digest.update(np.diff(offsets).tobytes())
                    digest.update(texts.buffers()[2][offsets[0] : offsets[-1]])
        return digest.hexdigest()[:16]

    def align(self, translations: Sequence[str], name: str) -> list[str]:
        """Returns one translation per pair, from a line per pair, with or without lines for the blank pairs."""
        if len(translations) == len(self):
            return list(translations)
        # Blank lines at the end shift nothing.
        if len(translations) >= self.reading.entries and not "".join(translations[self.reading.entries :]).strip():
            return [translations[entry] for entry in self.store.column("entry")[self.rows]]
        blank = f" ({self.reading.entries:,} with the blank ones)" if self.reading.entries != len(self) else ""
        raise UserError(f"{name} has {len(translations):,} lines, but {self.name} has {len(self):,} sources{blank}")
