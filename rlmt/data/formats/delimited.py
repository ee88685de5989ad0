"""TSV and CSV."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from rlmt.data.corpus import Reading
from rlmt.data.formats import Rows
from rlmt.data.formats.table import HEAD_ROWS, Cells, find_header, infer_layout, select
from rlmt.data.lines import HIDE_LINE_ENDS, MAX_LINE, SHOW_LINE_ENDS, read_lines
from rlmt.errors import UserError
from rlmt.languages import LanguagePair

_SEPARATORS = {",": "comma", ";": "semicolon", "\t": "tab", "|": "bar"}
_QUOTED = r'"(?:[^"]++|"")*+"'
_CELL = rf'(?:{_QUOTED}|[^"\t\n]*+)'
_QUOTED_ROW = re.compile(rf"{_CELL}(?:\t{_CELL})*+")


def read_tsv(path: Path, languages: LanguagePair, reading: Reading) -> Rows:
    return _read(path, "\t,;|", languages, reading)


def read_csv(path: Path, languages: LanguagePair, reading: Reading) -> Rows:
    return _read(path, ",;\t|", languages, reading)


def _read(path: Path, separators: str, languages: LanguagePair, reading: Reading) -> Rows:
    name = str(path)
    quoted_tabs = _quotes_like_a_spreadsheet(path)

    def rows(separator: str) -> Iterator[Cells]:
        if separator == "\t" and not quoted_tabs:
            return enumerate((line.split("\t") for line in read_lines(path)), 1)
        return _quoted_rows(path, separator)

    heads: dict[str, list[Cells]] = {}
    for separator in separators:
        head = heads[separator] = []
        # A wrong separator trips over quotes. The right one's error comes again when the rows are read.
        with suppress(_BrokenQuotes):
            head.extend(islice((row for row in rows(separator) if "".join(row[1]).strip()), HEAD_ROWS))
        if layout := find_header(head, languages, name):
            break
    else:
        separator = _even_separator(heads, name)
        head = list(islice((row for row in rows(separator) if "".join(row[1]).strip()), HEAD_ROWS))
        layout = infer_layout(head, languages, name)
    quoting = ", quoted" if separator == "\t" and quoted_tabs else ""
    reading.layout = f"{_SEPARATORS[separator]}-separated{quoting}: {layout.description}"
    return select(rows(separator), layout, name, reading)


def _even_separator(heads: dict[str, list[Cells]], name: str) -> str:
    """Without a header: the separator that splits most rows. Text holds commas, but hardly ever tabs."""
    usual = next(iter(heads))
    splits = {separator: sum(len(cells) > 1 for _, cells in head) for separator, head in heads.items()}
    if usual == "\t" or splits["\t"] > len(heads["\t"]) / 2:
        return "\t"
    best = [separator for separator, rows in splits.items() if rows == max(splits.values())]
    even = [separator for separator in best if len({len(cells) for _, cells in heads[separator]}) == 1] or best
    if len(even) > 1 and splits[even[0]]:
        choices = " or ".join(repr(separator) for separator in even)
        raise UserError(f"{name}, line 1: the separator could be {choices}; add a first row that names the columns")
    return even[0] if splits[even[0]] else usual


class _BrokenQuotes(UserError):
    pass


def _quoted_rows(path: Path, separator: str) -> Iterator[Cells]:
    hidden = False

    def lines() -> Iterator[str]:
        nonlocal hidden
        for line in read_lines(path):
            if "\r" in line:
                line, hidden = line.translate(HIDE_LINE_ENDS), True
            yield line + "\n"

    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    reader = csv.reader(lines(), delimiter=separator, strict=True, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            yield line, [cell.translate(SHOW_LINE_ENDS) for cell in cells] if hidden else cells
            line, hidden = reader.line_num + 1, False
    except csv.Error as error:
        raise _BrokenQuotes(
            f"{path}, line {line}: broken quoting ({error}); put the cell in quotes and double the quotes inside it"
        ) from None


def _quotes_like_a_spreadsheet(path: Path) -> bool:
    """Whether quotes in tab-separated text are syntax: all of them must fit that, and some must fit nothing else."""
    widths: Counter[int] = Counter()
    widths_with_breaks = set()
    proven, all_quoted = False, True
    lines = read_lines(path)
    for row in lines:
        if '"' not in row:
            if row.strip():
                widths[row.count("\t") + 1] += 1
                all_quoted = False
            continue
        parts, size, is_open = [row], len(row), row.count('"') % 2
        while is_open and size < MAX_LINE and (more := next(lines, None)) is not None:
            parts.append(more)
            size, is_open = size + len(more) + 1, is_open ^ more.count('"') % 2
        row = "\n".join(parts)
        if not _QUOTED_ROW.fullmatch(row):
            return False
        insides = [cell[1:-1] for cell in re.findall(_QUOTED, row)]
        # Such a cell is what a swallowed row looks like.
        if any("\n" in inside and "\t" in inside for inside in insides):
            return False
        width = re.sub(_QUOTED, "", row).count("\t") + 1
        widths[width] += 1
        if any("\n" in inside or "\t" in inside for inside in insides):
            widths_with_breaks.add(width)
        is_first = widths.total() == 1
        all_quoted &= len(insides) == width
        is_header = is_first and len(insides) == width > 1 and all(re.fullmatch(r"[\w-]+", text) for text in insides)
        proven |= is_header or any('""' in inside for inside in insides)
    if widths_with_breaks:
        return widths_with_breaks == {max(widths)} and max(widths) > 1
    return proven or (all_quoted and widths.total() > 2)
