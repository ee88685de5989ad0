"""Reads records with named fields from any table or JSON format that corpora come in."""

import ast
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlmt.common.errors import UserError
from rlmt.data.corpus import Reading
from rlmt.data.formats import delimited, records
from rlmt.data.formats.table import Cells, Layout, NotText, body, head_of

Fields = Iterator[tuple[str, dict[str, Any]]]
"""Each is a record's place, for messages, and its fields."""


def read_fields(path: Path, headers: Sequence[set[str]]) -> Fields:
    """Yields a file's records. A table's header is its first row that has all the names in one of `headers`."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix == ".parquet":
        return ((f"{path}, row {row}", record) for row, record in records.parquet_records(path))
    if suffix in (".xlsx", ".xlsm"):
        return _workbook(path, headers)
    # A pipe can be read only once, and so only as JSON Lines.
    start = records.first_character(path) if path.is_file() else "{"
    if suffix in (".csv", ".tsv", ".tab") or not (start in "[{" or suffix in (".json", ".jsonl", ".ndjson")):
        return _delimited(path, headers)
    return (
        (f"{path}, line {line}" + f", entry {entry}" * (start == "["), record)
        for entry, (line, record) in enumerate(records.json_records(path), 1)
    )


def _delimited(path: Path, headers: Sequence[set[str]]) -> Fields:
    rows = delimited.Splitter(path)
    for separator in delimited.SEPARATORS:
        if layout := _header(rows.head(separator), headers):
            return _records(rows(separator), layout, str(path))
    raise _no_header(path, headers)


def _workbook(path: Path, headers: Sequence[set[str]]) -> Fields:
    from rlmt.data.formats import spreadsheet

    with spreadsheet.opened(path) as sheets:
        layouts = {sheet: _header(list(head_of(spreadsheet.rows(sheet))), headers) for sheet in sheets}
        if not any(layouts.values()):
            raise _no_header(path, headers)
        for sheet, layout in layouts.items():
            if layout:
                rows = ((line, cells[: layout.width]) for line, cells in spreadsheet.rows(sheet))
                yield from _records(rows, layout, f"{path}, sheet '{sheet.title}'")


def _name(cell: str) -> str:
    """Gives `Rejected 2` as `rejected`, so that numbered columns make a list."""
    return re.sub(r"[\s-]+", "_", cell.strip().lower()).rstrip("0123456789_.")


def _header(head: Sequence[Cells], headers: Sequence[set[str]]) -> Layout | None:
    for line, cells in head:
        if any(names <= set(map(_name, cells)) for names in headers):
            return Layout(list(range(len(cells))), len(cells), "", line, cells)
    return None


def _no_header(path: Path, headers: Sequence[set[str]]) -> UserError:
    wanted = ", or ".join(" and ".join(sorted(names)) for names in headers)
    return UserError(f"{path}: no row names the columns; start the table with one that has {wanted}")


def _records(rows: Iterator[Cells], layout: Layout, name: str) -> Fields:
    """A blank cell is a missing field."""
    for line, *cells in body(rows, layout, name, Reading()):
        values = defaultdict(list)
        for key, cell in zip(map(_name, layout.header), cells, strict=True):
            if cell.strip():
                values[key].append(_value(cell))
        if values:
            yield f"{name}, line {line}", {key: each if each[1:] else each[0] for key, each in values.items()}


def _value(cell: str) -> Any:
    """Unpacks a list, which pandas writes into a cell as Python would, and other tools as JSON."""
    if isinstance(cell, NotText):
        return None
    for parse in (json.loads, ast.literal_eval) if re.match(r"""\[\s*[{"']""", cell) else ():
        with suppress(ValueError, SyntaxError, TypeError, RecursionError):
            return parse(cell)
    return cell.strip()
