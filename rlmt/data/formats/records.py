"""Records with named fields: JSON Lines, Parquet and Hugging Face data sets."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from rlmt.data.columns import choose_columns, describe, missing_columns, parse_label, source_only_column
from rlmt.data.corpus import BATCH_ROWS, Reading
from rlmt.data.formats import Rows
from rlmt.data.lines import read_lines
from rlmt.errors import UserError
from rlmt.languages import LanguagePair

Records = Iterable[tuple[int, dict[str, Any]]]


def read_json_lines(path: Path, languages: LanguagePair, reading: Reading) -> Rows:
    return _select(_objects(path), "JSON Lines", str(path), languages, reading)


def _objects(path: Path) -> Records:
    # Numbers keep their spelling: 1.50 is not 1.5.
    decode = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False).decode
    for line, text in enumerate(read_lines(path), 1):
        if text and not text.isspace():
            try:
                record = decode(text.lstrip("\ufeff"))
            except (ValueError, RecursionError):
                record = None
            if not isinstance(record, dict):
                raise UserError(f"{path}, line {line}: not a JSON object; write one whole {{...}} on each line")
            yield line, record


def read_parquet(path: Path, languages: LanguagePair, reading: Reading) -> Rows:
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path, pre_buffer=False) as file:
            yield from _select(_records(file.iter_batches(BATCH_ROWS)), "Parquet", str(path), languages, reading)
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise UserError(f"cannot read {path} as Parquet: {error}") from None


def read_hub(spec: str, languages: LanguagePair, reading: Reading) -> Rows:
    """`spec` is hf:NAME[:CONFIG[:SPLIT]]."""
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
    chosen: dict[tuple[str, ...], list[str]] = {}
    sources_alone: list[tuple[int, Any]] = []
    unusable = None
    for line, record in records:
        if isinstance(nested := record.get("translation"), dict):
            record = nested
        names = tuple(record)
        if (keys := chosen.get(names)) is None:
            where = f"{name}, line {line}"
            columns = choose_columns(names, languages, where) or source_only_column(names, languages) or []
            keys = chosen[names] = [names[column] for column in columns]
            if len(keys) > 1 or (keys and not reading.layout):
                reading.layout = f"{kind}: {describe(names, columns)}"
            if not keys:
                unusable = unusable or missing_columns(names, languages, where)
            reading.languages.update(key for key in names if parse_label(key, languages).language and key != "id")
        if not keys:
            reading.skip("without both languages", line)
            continue
        texts = [record[key] for key in keys]
        if not all(type(text) is str for text in texts):
            texts = _flatten(texts, f"{name}, line {line}")
        if len(keys) > 1:
            yield (line, *texts)
        else:
            sources_alone.append((line, texts[0]))
    if unusable and not any(chosen.values()):
        raise unusable
    # Among pairs, a record without its target key is untranslated. Only the end of the file tells.
    among_pairs = any(len(keys) > 1 for keys in chosen.values())
    yield from ((*row, "") if among_pairs else row for row in sources_alone)


def _flatten(values: list[Any], where: str) -> list[str | None]:
    texts = values[:1]
    for value in values[1:]:
        texts += (value or [None]) if isinstance(value, list) else [value]
    for text in texts:
        if not isinstance(text, str | None):
            raise UserError(f"{where}: {str(text)[:40]} is not text; store segments as strings")
    return texts
