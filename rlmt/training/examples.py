"""A corpus tokenized once, into files that every rank maps and none copies."""

import hashlib
import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from rlmt.common.errors import UserError
from rlmt.common.files import atomic_file
from rlmt.common.progress import Progress
from rlmt.data.corpus import Corpus
from rlmt.data.storage import Batches, map_batches, release_pages, write_batches
from rlmt.models.codec import Codec

FORMAT = 2
"""Part of the folder's name, so another version's cache is never read."""
SHARD_ROWS = 32_768
_ENCODE_ROWS = 1024
# Each worker imports the tokenizer's libraries, which takes seconds and hundreds of MB.
_SHARDS_PER_WORKER = 2
_MAX_WORKERS = 4
_SCHEMA = pa.schema(
    {
        "source": pa.large_string(),
        "references": pa.list_(pa.large_string()),
        "source_ids": pa.list_(pa.int32()),
        "target_ids": pa.list_(pa.int32()),
        "has_unknown": pa.int8(),
    }
)


@dataclass(frozen=True)
class Example:
    index: int
    """Its place in `Examples`, which leaves out overlong pairs."""
    source: str
    references: list[str]
    source_ids: list[int]
    target_ids: list[int]
    """The first reference's, and empty if there is none."""


class Examples:
    """The pairs that fit `max_tokens`."""

    def __init__(self, folder: Path, max_tokens: int, *added: Path) -> None:
        """The pairs in the folders `added` follow those in `folder`."""
        self.folder, self.max_tokens, self._added = folder, max_tokens, added

    def __reduce__(self) -> tuple[Any, ...]:
        return Examples, (self.folder, self.max_tokens, *self._added)

    def __add__(self, other: "Examples") -> "Examples":
        return Examples(self.folder, self.max_tokens, *self._added, other.folder, *other._added)

    @cached_property
    def _store(self) -> Batches:
        if not (shards := [file for each in (self.folder, *self._added) for file in sorted(each.glob("*.arrow"))]):
            raise UserError(f"{self.folder} is missing here; on a cluster, put the output folder on shared storage")
        return Batches([batch for shard in shards for batch in map_batches(shard)])

    def _lengths(self, column: str) -> np.ndarray:
        return np.concatenate([np.diff(batch[column].offsets.to_numpy()) for batch in self._store.batches])

    @cached_property
    def _rows(self) -> np.ndarray:
        return np.flatnonzero(np.maximum(self._lengths("source_ids"), self._lengths("target_ids")) <= self.max_tokens)

    @cached_property
    def source_lengths(self) -> np.ndarray:
        return self._lengths("source_ids")[self._rows]

    @cached_property
    def target_lengths(self) -> np.ndarray:
        """0 where a source has no reference."""
        return self._lengths("target_ids")[self._rows]

    @cached_property
    def has_unknown(self) -> np.ndarray:
        """Whether each pair has the unknown token. It keeps its index, which stored candidates go by, and is unused."""
        return self._store.column("has_unknown")[self._rows].astype(bool)

    def sources(self) -> Iterator[str]:
        for start in range(0, len(self), SHARD_ROWS):
            yield from self._store.take(self._rows[start : start + SHARD_ROWS])["source"].to_pylist()

    @property
    def overlong(self) -> int:
        return len(self._store) - len(self)

    def __len__(self) -> int:
        return len(self._rows)

    def take(self, indices: Sequence[int] | np.ndarray) -> list[Example]:
        wanted = np.asarray(indices, dtype=np.int64)
        records = self._store.take(self._rows[wanted]).drop_columns("has_unknown").to_pylist() if len(wanted) else []
        return [Example(int(index), **record) for index, record in zip(wanted, records, strict=True)]


def tokenize(
    corpus: Corpus, codec: Codec, cache_folder: Path, max_tokens: int, progress: Progress | None = None
) -> Examples:
    """Reuses the shards that an earlier call finished, even an interrupted one."""
    key = hashlib.sha256(f"{corpus.fingerprint} {codec.fingerprint} {SHARD_ROWS}".encode()).hexdigest()[:16]
    folder = cache_folder.resolve() / f"tokens-v{FORMAT}-{key}"
    folder.mkdir(parents=True, exist_ok=True)
    shards = {
        folder / f"{start:012}.arrow": corpus.take(np.arange(start, min(start + SHARD_ROWS, len(corpus))))
        for start in range(0, len(corpus), SHARD_ROWS)
    }
    missing = {path: part for path, part in shards.items() if not path.exists()}
    done = len(corpus) - sum(map(len, missing.values()))
    for rows in _write_shards(missing, codec):
        release_pages()
        done += rows
        if progress:
            progress.update("tokenize", done, len(corpus))
    examples = Examples(folder, max_tokens)
    if not len(examples):
        raise UserError(f"everything in {corpus.name} is longer than {max_tokens} tokens; raise data.max_tokens")
    release_pages()
    return examples


def _workers(shards: int) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _MAX_WORKERS, shards // _SHARDS_PER_WORKER)


def _write_shards(shards: dict[Path, Corpus], codec: Codec) -> Iterator[int]:
    if (workers := _workers(len(shards))) < 2:
        yield from (_write_shard(path, part, codec) for path, part in shards.items())
        return
    # Processes, because masking and some tokenizers are Python code. A fork would inherit held locks.
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_worker, (codec,))
    try:
        yield from pool.map(_write_shard_in_worker, shards, shards.values())
    finally:
        pool.shutdown(cancel_futures=True)


_worker_codec: Codec


def _start_worker(codec: Codec) -> None:
    global _worker_codec
    _worker_codec = codec
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()


def _write_shard_in_worker(path: Path, part: Corpus) -> int:
    return _write_shard(path, part, _worker_codec)


def _write_shard(path: Path, part: Corpus, codec: Codec) -> int:
    pieces = [
        _encode(batch.slice(start, _ENCODE_ROWS), codec)
        for batch in part.batches()
        for start in range(0, len(batch), _ENCODE_ROWS)
    ]
    with atomic_file(path) as partial:
        write_batches(partial, _SCHEMA, [pa.concat_batches(pieces)])
    return len(part)


def _encode(batch: pa.RecordBatch, codec: Codec) -> pa.RecordBatch:
    sources, references = batch["source"].to_pylist(), batch["references"].to_pylist()
    paired = [index for index, texts in enumerate(references) if texts]
    alone = [index for index, texts in enumerate(references) if not texts]
    source_ids, target_ids = codec.encode_pairs([sources[i] for i in paired], [references[i][0] for i in paired])
    source_ids += codec.encode_sources([sources[index] for index in alone])
    target_ids += [[]] * len(alone)
    order = np.argsort(paired + alone)
    ids = [pa.array(side, pa.list_(pa.int32())).take(order) for side in (source_ids, target_ids)]
    has_unknown = np.fromiter(map(codec.has_unknown, source_ids, target_ids), np.int8)[order]
    return pa.record_batch([batch["source"], batch["references"], *ids, has_unknown], schema=_SCHEMA)
