"""TSV and CSV."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from rlmt.common.errors import UserError
from rlmt.common.languages import LanguagePair
from rlmt.data.columns import choose_columns
from rlmt.data.corpus import Reading
from rlmt.data.formats import Rows
from rlmt.data.formats.table import Cells, find_header, head_of, infer_layout, select
from rlmt.data.lines import HIDE_LINE_ENDS, MAX_LINE, SHOW_LINE_ENDS, read_lines

SEPARATORS = {",": "comma", ";": "semicolon", "\t": "tab", "|": "bar"}
_QUOTED = r'"(?:[^"]++|"")*+"'
_CELL = rf'(?:{_QUOTED}|[^"\t\n]*+)'
_QUOTED_ROW = re.compile(rf"{_CELL}(?:\t{_CELL})*+")


def read_tsv(path: Path, languages: LanguagePair, reading: Reading) -> Rows:
    return _read(path, "\t,;|", languages, reading)


def read_csv(path: Path, languages: LanguagePair, reading: Reading) -> Rows:
    return _read(path, ",;\t|", languages, reading)


def is_table(lines: list[str], languages: LanguagePair, name: str) -> bool:
    """Says whether a file's first lines are a table, since spreadsheets also save those as .txt."""
    tabbed = sum("\t" in line for line in lines) > len(lines) / 2
    names = re.split("[,;|]", "".join(lines[:1]).replace('"', ""))
    # A sentence may well list English, German and more.
    return tabbed or (len(names) == 2 and bool(choose_columns(names, languages, name)))


class Splitter:
    """Splits a file's rows at any separator."""

    def __init__(self, path: Path) -> None:
        self._path = path

    @cached_property
    def quotes_tabs(self) -> bool:
        return _quotes_like_a_spreadsheet(self._path)

    def __call__(self, separator: str) -> Iterator[Cells]:
        if separator == "\t" and not self.quotes_tabs:
            return enumerate((line.split("\t") for line in read_lines(self._path)), 1)
        return _quoted_rows(self._path, separator)

    def head(self, separator: str) -> list[Cells]:
        head: list[Cells] = []
        # A wrong separator trips over quotes. The right one's error comes again when the rows are read.
        with suppress(_BrokenQuotes):
            head.extend(head_of(self(separator)))
        return head


def _read(path: Path, separators: str, languages: LanguagePair, reading: Reading) -> Rows:
    name = str(path)
    rows, heads = Splitter(path), {}
    for separator in separators:
        heads[separator] = rows.head(separator)
        if layout := find_header(heads[separator], languages, name):
            break
    else:
        separator = _even_separator(heads, name)
        layout = infer_layout(list(head_of(rows(separator))), languages, name)
    quoting = ", quoted" if separator == "\t" and rows.quotes_tabs else ""
    reading.layout = f"{SEPARATORS[separator]}-separated{quoting}: {layout.description}"
    return select(rows(separator), layout, name, languages, reading)


def _even_separator(heads: dict[str, list[Cells]], name: str) -> str:
    """Returns the separator that splits most rows of a table with no header. Text holds commas, but hardly tabs."""
    usual = next(iter(heads))
    widths = {separator: [len(cells) for _, cells in head] for separator, head in heads.items()}
    splits = {separator: sum(width > 1 for width in row_widths) for separator, row_widths in widths.items()}
    most = max(map(len, widths.values())) / 2
    if usual == "\t" or splits["\t"] > most:
        return "\t"
    best = [separator for separator, rows in splits.items() if rows == max(splits.values()) > most]
    even = [separator for separator in best if len(set(widths[separator])) == 1] or best or [usual]
    if len(even) > 1:
        choices = " or ".join(map(repr, even))
        raise UserError(f"{name}, line 1: the separator could be {choices}; add a first row that names the columns")
    return even[0]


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
    """Says whether quotes in tab-separated text are syntax: all must fit that, and some must fit nothing else."""
    widest, widths_with_breaks = 2, set()
    rows = quoted = quoted_for_commas = 0
    has_doubled = has_bare_words = has_bare_comma = False
    for row in _balanced(read_lines(path)):
        bare, insides = row, []
        if '"' in row:
            if not _QUOTED_ROW.fullmatch(row):
                return False
            bare, insides = re.sub(_QUOTED, "", row), [cell[1:-1] for cell in re.findall(_QUOTED, row)]
        width = bare.count("\t") + 1
        if broken := [inside for inside in insides if "\n" in inside or "\t" in inside]:
            # A cell with both is what a swallowed row looks like.
            if any("\n" in inside and "\t" in inside for inside in broken):
                return False
            widths_with_breaks.add(width)
        else:
            widest = max(widest, width)
        if insides:
            has_doubled |= any('""' in inside for inside in insides)
            rows, quoted = rows + 1, quoted + len(insides)
            quoted_for_commas += sum("," in inside for inside in insides)
        has_bare_words = has_bare_words or any(map(str.isalpha, bare))
        has_bare_comma |= "," in bare
    if widths_with_breaks:
        return widths_with_breaks == {widest}
    # Some programs quote all text. Excel quotes exactly the cells with a comma.
    return has_doubled or (rows > 1 and not has_bare_words) or (quoted == quoted_for_commas > 2 and not has_bare_comma)


def _balanced(lines: Iterator[str]) -> Iterator[str]:
    """Joins a line that leaves a quote open with those that follow."""
    for line in lines:
        parts, size, is_open = [line], len(line), line.count('"') % 2
        while is_open and size < MAX_LINE and (more := next(lines, None)) is not None:
            parts.append(more)
            size, is_open = size + len(more) + 1, is_open ^ more.count('"') % 2
        yield "\n".join(parts)
