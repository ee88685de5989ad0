"""Records with named fields: JSON, JSON Lines, Parquet and Hugging Face data sets."""

import json
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from rlmt.common.errors import UserError
from rlmt.common.languages import LanguagePair
from rlmt.data.columns import choose_columns, describe, languages_named, missing_columns, source_only_column
from rlmt.data.corpus import BATCH_ROWS, Reading
from rlmt.data.formats import Rows
from rlmt.data.lines import open_bytes, read_lines, read_text

Records = Iterable[tuple[int, dict[str, Any]]]

# Looking further ahead finds pairs behind more untranslated records, and holds them all in memory.
_HEAD_RECORDS = 1000
# Numbers keep their spelling: 1.50 is not 1.5.
_JSON = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False)
_BETWEEN_ENTRIES, _ARRAY_END = re.compile(r"\s*,?\s*"), re.compile(r"\s*,?\s*]\s*\Z")


def read_json(path: Path, languages: LanguagePair, reading: Reading) -> Rows:
    kind = "JSON" if first_character(path) == "[" else "JSON Lines"
    return _select(json_records(path), kind, str(path), languages, reading)


def first_character(path: Path) -> str:
    with open_bytes(path) as stream:
        return stream.read(1024).decode("utf-8-sig", "ignore").lstrip()[:1]


def json_records(path: Path) -> Records:
    """Yields the objects of JSON Lines, or of one JSON array, each with its line."""
    return _array(path) if path.is_file() and first_character(path) == "[" else _objects(path)


def _objects(path: Path) -> Records:
    for line, text in enumerate(read_lines(path), 1):
        if text and not text.isspace():
            try:
                record = _JSON.decode(text.lstrip("\ufeff"))
            except (ValueError, RecursionError):
                record = None
            if not isinstance(record, dict):
                raise UserError(f"{path}, line {line}: not a JSON object; write one whole {{...}} on each line")
            yield line, record


def _array(path: Path) -> Records:
    text, _ = read_text(path)
    at, line, counted = text.index("[") + 1, 1, 0
    while not _ARRAY_END.match(text, at):
        gap = _BETWEEN_ENTRIES.match(text, at)
        at = gap.end() if gap else at
        line, counted = line + text.count("\n", counted, at), at
        try:
            record, at = _JSON.raw_decode(text, at)
        except json.JSONDecodeError as error:
            raise UserError(f"{path}, line {error.lineno}, column {error.colno}: not JSON: {error.msg}") from None
        except RecursionError:
            record = None
        if not isinstance(record, dict):
            raise UserError(f"{path}, line {line}: not a JSON object; the array must hold only {{...}}")
        yield line, record


def read_parquet(path: Path, languages: LanguagePair, reading: Reading) -> Rows:
    return _select(parquet_records(path), "Parquet", str(path), languages, reading)


def parquet_records(path: Path) -> Records:
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path, pre_buffer=False) as file:
            yield from _records(file.iter_batches(BATCH_ROWS))
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise UserError(f"cannot read {path} as Parquet: {error}") from None


def read_hub(spec: str, languages: LanguagePair, reading: Reading) -> Rows:
    """Reads the Hugging Face data set hf:NAME[:CONFIG[:SPLIT]]."""
    name, config, split = [*spec.split(":", 3)[1:], "", ""][:3]
    try:
        import datasets
    except ImportError:
        raise UserError(f"{spec}: Hugging Face data sets need `pip install 'rlmt[datasets]'`") from None
    try:
        dataset = datasets.load_dataset(name, config or None, split=split or "train")
    except Exception as error:  # The hub client, the builders and Arrow share no base class.
        raise UserError(f"cannot load {spec} (written hf:NAME:CONFIG:SPLIT): {error}") from None
    batches = dataset.with_format("arrow").iter(BATCH_ROWS)
    return _select(_records(batches), "Hugging Face data set", spec, languages, reading)


def _records(batches: Iterator[Any]) -> Records:
    return enumerate((record for batch in batches for record in batch.to_pylist()), 1)


def _select(records: Records, kind: str, name: str, languages: LanguagePair, reading: Reading) -> Rows:
    @lru_cache
    def keys_of(names: tuple[str, ...]) -> list[str]:
        reading.languages.update(languages_named(names, languages))
        columns = choose_columns(names, languages, name) or source_only_column(names, languages) or []
        return [names[column] for column in columns]

    flat = (
        (line, nested if isinstance(nested := record.get("translation"), dict) else record) for line, record in records
    )
    # Among pairs, a record without a target is untranslated. Otherwise this is source-only text.
    head = list(islice(flat, _HEAD_RECORDS))
    usual = max((keys_of(tuple(record)) for _, record in head), key=len, default=[])
    if usual:
        reading.layout = f"{kind}: {describe(usual, range(len(usual)))}"
    for line, record in chain(head, flat):
        if not (keys := keys_of(tuple(record))):
            reading.skip("without both languages", line)
            continue
        if not usual:
            usual, reading.layout = keys, f"{kind}: {describe(keys, range(len(keys)))}"
        if len(keys) > 1 == len(usual):
            raise UserError(f"{name}, line {line}: a pair after source-only text; keep them in separate files")
        texts = [record[key] for key in keys]
        if set(map(type, texts)) != {str}:
            texts = _flatten(texts, f"{name}, line {line}")
        yield (line, *texts, "") if len(keys) == 1 < len(usual) else (line, *texts)
    if head and not usual:
        raise missing_columns(sorted({*head[0][1], *reading.languages}), languages, f"{name}, line {head[0][0]}")


def _flatten(values: list[Any], where: str) -> list[str | None]:
    texts = values[:1]
    for value in values[1:]:
        texts += (value or [None]) if isinstance(value, list) else [value]
    for text in texts:
        if not isinstance(text, str | None):
            raise UserError(f"{where}: {str(text)[:40]} is not text; store segments as strings")
    return texts
