"""Arrow batches on disk, mapped into memory, so that a corpus costs page cache and not heap."""

import mmap
import weakref
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

_mappings: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()


def write_batches(path: Path, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    with pa.OSFile(str(path), "wb") as file, pa.ipc.new_file(file, schema) as writer:
        for batch in batches:
            writer.write_batch(batch)


def map_batches(path: Path) -> list[pa.RecordBatch]:
    with path.open("rb") as file:
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    _mappings.add(mapping)
    return pa.ipc.open_file(pa.py_buffer(mapping)).read_all().to_batches()


def release_pages() -> None:
    """Ends this process's claim on what it has scanned. A page that is needed again comes back from its file."""
    for mapping in _mappings:
        mapping.madvise(mmap.MADV_DONTNEED)
    pa.default_memory_pool().release_unused()


class Batches:
    """Random access to rows. Arrow's own `take` first joins all batches, which copies the whole."""

    def __init__(self, batches: Sequence[pa.RecordBatch]) -> None:
        self.batches = list(batches)
        self._starts = np.cumsum([0, *map(len, batches)])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def take(self, rows: np.ndarray) -> pa.RecordBatch:
        """Returns these rows, in this order. There must be at least one."""
        order = np.argsort(rows, kind="stable")
        ascending = rows[order]
        owners = np.searchsorted(self._starts, ascending, side="right") - 1
        numbers, firsts = np.unique(owners, return_index=True)
        parts = [
            self.batches[number].take(wanted - self._starts[number])
            for number, wanted in zip(numbers, np.split(ascending, firsts[1:]), strict=True)
        ]
        joined = parts[0] if len(parts) == 1 else pa.concat_batches(parts)
        return joined if np.array_equal(rows, ascending) else joined.take(np.argsort(order))

    def column(self, name: str) -> np.ndarray:
        return np.concatenate([batch[name].to_numpy() for batch in self.batches])
