"""Saves every translation of a test set: in a workbook for people, and one to a line for sacreBLEU."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import count, zip_longest
from pathlib import Path

import openpyxl
from openpyxl.cell import WriteOnlyCell
from openpyxl.styles import Alignment
from openpyxl.utils import get_column_letter

from rlmt.common.files import atomic_file, write_text
from rlmt.data.corpus import Corpus
from rlmt.evaluation.outputs import Output

# A workbook writes what XML cannot hold as `_x0007_`, and so must also escape text that looks like that.
_NEEDS_ESCAPE = re.compile(r"[\0-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
# Two names make a file's, and file systems take 255 bytes.
_NAME_BYTES = 100
_TEXT_WIDTH, _FAULTS_WIDTH = 45, 22


def save_translations(folder: Path, tests: Mapping[str, tuple[Corpus, Mapping[str, Output]]]) -> None:
    """Writes TEST.xlsx, and TEST.NAME.txt for the sources, the references and each system."""
    for stem, (corpus, outputs) in zip(_file_names(list(tests)), tests.values(), strict=True):
        folder.mkdir(exist_ok=True)
        given: list[tuple[str, Sequence[str]]] = [("source", corpus.sources)]
        given += [("reference", texts) for texts in zip_longest(*corpus.references, fillvalue="")]
        texts = [*given, *((name, output.translations) for name, output in outputs.items())]
        for name, (_, column) in zip(_file_names([name for name, _ in texts]), texts, strict=True):
            write_text(folder / f"{stem}.{name}.txt", "".join(" ".join(text.splitlines()) + "\n" for text in column))
        columns = [(name, _TEXT_WIDTH, column) for name, column in given]
        for name, output in outputs.items():
            columns.append((name, _TEXT_WIDTH, output.translations))
            columns.append((f"faults of {name}", _FAULTS_WIDTH, [", ".join(kinds) for kinds in output.faults or ()]))
        _write_workbook(folder / f"{stem}.xlsx", corpus.lines.tolist(), columns)


def _file_names(names: Sequence[str]) -> Iterator[str]:
    """Yields a file name for each name. They differ even where the file system ignores case."""
    taken: set[str] = set()
    for name in names:
        plain = re.sub(r"[^\w.]+", "-", name.removesuffix(".txt")).encode()[-_NAME_BYTES:].decode(errors="ignore")
        choices = (f"{plain.strip('.-') or 'text'}{f'-{number}' * (number > 1)}" for number in count(1))
        chosen = next(each for each in choices if each.casefold() not in taken)
        taken.add(chosen.casefold())
        yield chosen


def _write_workbook(path: Path, lines: Sequence[int], columns: Sequence[tuple[str, int, Sequence[str]]]) -> None:
    """Writes columns of (title, width, texts). Unlike CSV, a workbook can say that `=1+1` and `1/2` are text."""
    book, wrapped = openpyxl.Workbook(write_only=True), Alignment(wrap_text=True, vertical="top")
    sheet = book.create_sheet("translations")

    def cell(value: str | int) -> WriteOnlyCell:
        is_text = isinstance(value, str)
        made = WriteOnlyCell(sheet, _NEEDS_ESCAPE.sub(_escape, str(value)) if is_text else value)
        made.data_type, made.alignment = "s" if is_text else "n", wrapped
        return made

    titles, widths, texts = zip(*columns, strict=True)
    for number, width in enumerate(widths, 2):
        sheet.column_dimensions[get_column_letter(number)].width = width
    sheet.freeze_panes, sheet.auto_filter.ref = "A2", f"A1:{get_column_letter(len(columns) + 1)}{len(lines) + 1}"
    for row in (("line", *titles), *zip_longest(lines, *texts, fillvalue="")):
        sheet.append([None if value == "" else cell(value) for value in row])
    with atomic_file(path) as partial:
        book.save(partial)


def _escape(character: re.Match[str]) -> str:
    return f"_x{ord(character[0]):04X}_"
