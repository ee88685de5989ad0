"""Excel workbooks."""

import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.utils.escape import unescape

from rlmt.common.errors import UserError
from rlmt.common.languages import LanguagePair
from rlmt.data.corpus import Reading
from rlmt.data.formats import Rows
from rlmt.data.formats.table import Cells, Layout, NotText, find_header, head_of, infer_layout, select
from rlmt.data.lines import open_bytes

# Text and its markup pack to about a tenth. Far more is one huge cell, which openpyxl would load whole.
_MAX_PACKING = 100
_SMALL = 16 << 20


def read(path: Path, languages: LanguagePair, reading: Reading) -> Rows:
    with opened(path) as sheets:
        yield from _read_sheets(sheets, str(path), languages, reading)


@contextmanager
def opened(path: Path) -> Iterator[list[Any]]:
    """Yields a workbook's sheets."""
    with open_bytes(path) as stream, warnings.catch_warnings():
        # They are about styles and extensions.
        warnings.filterwarnings("ignore", module="openpyxl")
        try:
            for part in zipfile.ZipFile(stream).infolist():
                if part.file_size > max(_SMALL, _MAX_PACKING * part.compress_size):
                    raise UserError(f"{path}: unpacks to {part.file_size >> 20} MB; put one segment in each cell")
            with closing(openpyxl.load_workbook(stream, read_only=True, data_only=True)) as book:
                yield book.worksheets
        # openpyxl passes on whatever zipfile, the XML parser or its own validation raise.
        except (zipfile.BadZipFile, KeyError, IndexError, SyntaxError, TypeError, ValueError) as error:
            raise UserError(f"cannot read {path} as a workbook ({error}); save it again as xlsx") from None


def _read_sheets(sheets: list[Any], path: str, languages: LanguagePair, reading: Reading) -> Rows:
    heads = {sheet: head for sheet in sheets if (head := list(head_of(rows(sheet))))}
    names = {sheet: f"{path}, sheet '{sheet.title}'" for sheet in heads}
    layouts: dict[Any, Layout] = {
        sheet: layout for sheet, head in heads.items() if (layout := find_header(head, languages, names[sheet]))
    }
    if not layouts:
        layouts = {sheet: infer_layout(head, languages, names[sheet]) for sheet, head in heads.items()}
        if len(layouts) > 1:
            raise UserError(
                f"{path}: several sheets and no header; start each sheet of pairs with a row that names the columns, "
                f"such as '{languages.source}' and '{languages.target}'"
            )
    reading.layout = "; ".join(f"sheet '{sheet.title}': {layout.description}" for sheet, layout in layouts.items())
    for sheet in heads:
        if sheet not in layouts:
            filled = sum(any(cells) for _, cells in rows(sheet))
            reading.skip(f"in sheet '{sheet.title}', which has no such header", heads[sheet][0][0], filled)
            continue
        # A remark beside the table shifts nothing, as a stray separator in a text file does.
        layout = layouts[sheet]
        cut = ((line, cells[: layout.width]) for line, cells in rows(sheet))
        for row in select(cut, layout, names[sheet], languages, reading):
            if any(isinstance(text, NotText) for text in row):
                reading.skip("with a date, error or formatted number in place of text", row[0])
            else:
                yield row


def rows(sheet: Any) -> Iterator[Cells]:
    # Some programs write a wrong size, and openpyxl would stop there.
    sheet.reset_dimensions()
    return enumerate(([_text(cell) for cell in row] for row in sheet.iter_rows()), 1)


def _text(cell: Any) -> str:
    if cell.value is None:
        return ""
    if cell.data_type == "s":
        return str(unescape(cell.value))
    if cell.data_type == "n" and cell.number_format in ("General", "@"):
        return f"{cell.value:.15g}"
    return NotText("0")
