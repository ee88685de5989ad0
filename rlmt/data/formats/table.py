"""Finds the header and the text columns in rows of cells, wherever they came from."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from rlmt.common.errors import UserError
from rlmt.common.languages import LanguagePair
from rlmt.data.columns import (
    choose_columns,
    describe,
    languages_named,
    missing_columns,
    names_a_side,
    parse_label,
    source_only_column,
)
from rlmt.data.corpus import Reading
from rlmt.data.formats import Rows

Cells = tuple[int, list[str]]
"""A line number and its cells."""

# Looking further down finds a header under a longer title, and risks taking a pair for one.
_HEAD_ROWS = 30


class NotText(str):
    """A date, truth value, error or formatted number: what was typed cannot be told from what is stored."""


@dataclass(frozen=True)
class Layout:
    """Which columns of a table hold the source and the references, in that order."""

    columns: list[int]
    width: int
    description: str
    header_line: int = 0
    header: Sequence[str] = ()


def _filled(cells: Sequence[str]) -> list[int]:
    return [index for index, cell in enumerate(cells) if cell.strip()]


def head_of(rows: Iterator[Cells]) -> Iterator[Cells]:
    return islice((row for row in rows if _filled(row[1])), _HEAD_ROWS)


def find_header(head: Sequence[Cells], languages: LanguagePair, name: str) -> Layout | None:
    found = [
        Layout(columns, len(cells), describe(cells, columns), line, cells)
        for line, cells in head
        if (columns := choose_columns(cells, languages, f"{name}, line {line}"))
    ]

    def doubt(layout: Layout) -> int:
        # Two languages are surest. A role beside a language may be a title such as `Source, en`.
        named = [bool(parse_label(layout.header[column], languages).language) for column in layout.columns[:2]]
        return 0 if all(named) else 2 if any(named) else 1

    return min(found, key=doubt, default=None)


def infer_layout(rows: Sequence[Cells], languages: LanguagePair, name: str) -> Layout:
    """Infers the columns where no header names both sides: source-only text, or two in the order asked for."""
    if not rows:
        raise UserError(f"{name}: no {languages} pairs; it is empty")
    usual = Counter(len(_filled(cells)) for _, cells in reversed(rows)).most_common(1)[0][0]
    line, first = next((line, cells) for line, cells in rows if len(_filled(cells)) >= min(usual, 2))
    if columns := source_only_column(first, languages):
        return Layout(columns, len(first), describe(first, columns), line, first)
    if _is_header(first, languages):
        raise missing_columns(first, languages, f"{name}, line {line}")
    used = sorted({index for _, cells in rows for index in _filled(cells)})
    # Ids and scores are the only columns that can be told from text without a name.
    worded = sorted({i for _, cells in rows for i, cell in enumerate(cells) if any(map(str.isalpha, cell))})
    columns = used if len(used) == 2 and not (len(worded) == 1 and len(rows) > 2) else worded
    if len(columns) != 2:
        line = next((line for line, cells in rows if len(_filled(cells)) > 2), line)
        raise UserError(
            f"{name}, line {line}: {len(columns)} column(s) of text and no header; add a first row that names "
            f"the columns, such as '{languages.source}' and '{languages.target}'"
        )
    return Layout(columns, used[-1] + 1, f"no header, column {columns[0] + 1} -> column {columns[1] + 1}")


def _is_header(cells: Sequence[str], languages: LanguagePair) -> bool:
    names = [cell for cell in cells if cell.strip()]
    tags = {parse_label(name, languages).language for name in names}
    if len(tags) == 1 and "" not in tags and len(names) > 1:
        return False  # `English, Englisch` is a pair.
    # Most short words are some language's three-letter code.
    all_languages = all(len(tag.partition("-")[0]) == 2 for tag in tags) and len(tags) > 1
    return all_languages or any(names_a_side(name, languages) for name in names)


def select(rows: Iterator[Cells], layout: Layout, name: str, languages: LanguagePair, reading: Reading) -> Rows:
    reading.languages.update(languages_named(layout.header, languages))
    return body(rows, layout, name, reading)


def body(rows: Iterator[Cells], layout: Layout, name: str, reading: Reading) -> Rows:
    """Yields the line and the layout's cells of each row below the header."""
    columns, width, header = layout.columns, layout.width, list(layout.header)
    # Weblate's exports have a column for what PO marks with a flag.
    fuzzy = [column for column, title in enumerate(header) if title.strip().lower() == "fuzzy"]
    for line, cells in rows:
        if line <= layout.header_line:
            if line < layout.header_line and _filled(cells):
                reading.skip("above the header", line)
        elif cells == header and header:
            reading.skip("repeating the header", line)
        else:
            if len(cells) != width:
                if _filled(cells[width:]):
                    raise UserError(
                        f"{name}, line {line}: {len(cells)} cells, but the table has {width} columns; "
                        "quote or remove the separator inside the text, or name every column in the header"
                    )
                cells = cells + [""] * (width - len(cells))
            if fuzzy and cells[fuzzy[0]].strip().lower() in ("true", "1", "yes"):
                reading.skip("fuzzy", line)
            else:
                yield (line, *[cells[column] for column in columns])
