"""The one way in for every corpus."""

import glob
import os
import pkgutil
import re
import tempfile
from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlmt.common.errors import UserError
from rlmt.common.languages import LanguagePair
from rlmt.common.remote import fetch_corpus, is_remote
from rlmt.data.columns import side
from rlmt.data.corpus import BATCH_ROWS, SCHEMA, Corpus, Reading
from rlmt.data.formats import OtherLanguages, Rows, aligned, delimited, named, records
from rlmt.data.lines import MAX_LINE, read_lines, too_long
from rlmt.data.storage import Batches, map_batches, write_batches

__all__ = ["read_corpus", "read_lines"]

# Named, so that each format's library is imported only for its own files.
_READERS = {
    suffix: f"rlmt.data.formats.{reader}"
    for reader, suffixes in {
        "delimited:read_tsv": ".tsv .tab",
        "delimited:read_csv": ".csv",
        "records:read_json": ".jsonl .ndjson .json",
        "records:read_parquet": ".parquet",
        "spreadsheet:read": ".xlsx .xlsm",
        "tbx:read": ".tbx",
        "tmx:read": ".tmx",
        "xliff:read": ".xlf .xliff .sdlxliff .mqxliff .mxliff",
        "po:read": ".po .pot",
        "po:read_compiled": ".mo",
    }.items()
    for suffix in suffixes.split()
}
# Only these say which languages they hold, and are never something else, as a project's package.json is.
_IN_FOLDERS = {suffix for suffix, name in _READERS.items() if re.search(r"\.(po|xliff|tmx):", name)}
_NOT_TEXT = {".xls", ".ods", ".doc", ".docx", ".pdf", ".zip", ".tar", ".tgz", ".xml", ".sgm", ".html"}
_MAX_REFERENCES = 1000
_PADDING = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\ufeff"


def read_corpus(spec: str, languages: LanguagePair) -> Corpus:
    """Reads a file, a folder, a glob, the stem of aligned files, a sacreBLEU test set or hf:NAME[:CONFIG[:SPLIT]]."""
    reading = Reading()
    try:
        rows = read_rows(spec, languages, reading)
        # The file has no name and ends with its mapping, so even a killed process leaves nothing behind.
        with tempfile.TemporaryFile() as file:
            path = Path(f"/dev/fd/{file.fileno()}")
            write_batches(path, SCHEMA, _batches(rows, spec, reading))
            store = Batches(map_batches(path))
    except OSError as error:
        raise UserError(f"cannot read {spec} into {tempfile.gettempdir()}: {error}") from None
    except RecursionError:
        raise UserError(f"{spec}: tags are nested hundreds deep; export it again without formatting") from None
    if not len(store):
        found = ", ".join(sorted(reading.languages)) or "none named"
        skipped = "".join(f"; skipped {skip}" for skip in reading.skips())
        raise UserError(f"{spec}: no {languages} pairs; languages found: {found}{skipped or '; it holds no entries'}")
    return Corpus(spec, store, np.arange(len(store)), reading)


def read_rows(spec: str, languages: LanguagePair, reading: Reading) -> Rows:
    """Yields a corpus's rows as they are read, blank ones too."""
    if spec.startswith("hf:"):
        return records.read_hub(spec, languages, reading)
    local = fetch_corpus(spec) if is_remote(spec) else spec
    path = Path(os.path.expanduser(local))  # noqa: PTH111 (Path's own raises on ~$book.xlsx)
    if path.is_file():
        return _file_rows(path, languages, reading)
    if paths := aligned.files_of(path, languages) or named.files_of(spec, languages):
        return aligned.read(paths, reading)
    if paths := _files_in(path):
        return _rows_of_files(paths, languages, reading)
    raise named.not_found(spec, path, languages)


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _files_in(path: Path) -> list[Path]:
    """Returns a folder's localisation files, or all that a glob matches. A compiled catalogue yields to its source."""
    pattern = f"{glob.escape(str(path))}/**" if path.is_dir() else str(path)
    found = {Path(name) for name in glob.glob(pattern, recursive=True)}  # noqa: PTH207 (it leaves hidden files out)
    wanted = (each for each in found if each.is_file() and (_suffix(each) in _IN_FOLDERS or not path.is_dir()))
    return sorted(each for each in wanted if each.suffix != ".mo" or each.with_suffix(".po") not in found)


def _rows_of_files(paths: Sequence[Path], languages: LanguagePair, reading: Reading) -> Rows:
    layout, count = "", 0
    for path in paths:
        reading.file, reading.layout, reading.context, reading.date = str(path), "", "", ""
        try:
            yield from _file_rows(path, languages, reading)
            layout, count = layout or reading.layout, count + 1
        except OtherLanguages:
            reading.skip("catalogues that name other languages, or none", 1)
    reading.file, reading.layout = "", f"{count:,} files, the first as {layout}"


def _file_rows(path: Path, languages: LanguagePair, reading: Reading) -> Rows:
    suffix = _suffix(path)
    if suffix in _READERS:
        return pkgutil.resolve_name(_READERS[suffix])(path, languages, reading)
    if suffix in _NOT_TEXT:
        raise UserError(f"{path}: {suffix} files are not read; unpack it, or save it as xlsx, CSV, TMX or XLIFF (.xlf)")
    if delimited.is_table(aligned.first_lines(path), languages, str(path)) and not aligned.has_ids(path):
        return delimited.read_tsv(path, languages, reading)
    language = aligned.language_in_name(path)
    if language and side(language, languages) <= 0:
        raise UserError(
            f"{path}: by its name this is {language} text, not {languages.source}; "
            "for line-aligned files, give their name without the language"
        )
    return aligned.read([path], reading)


def _batches(rows: Rows, name: str, reading: Reading) -> Iterator[pa.RecordBatch]:
    """Packs rows into Arrow batches, without the pairs that have a blank side."""
    while block := list(islice(rows, BATCH_ROWS)):
        if len(widest := max(block, key=len)) > _MAX_REFERENCES + 2:
            raise UserError(f"{name}, line {widest[0]}: over {_MAX_REFERENCES:,} references; give each source a line")
        numbers, *columns = zip_longest(*block)
        lines = np.array(numbers)
        texts = [_texts(column, lines, name) for column in columns]
        filled = np.stack([pc.binary_length(column).to_numpy() > 0 for column in texts], axis=1)
        has_source, has_reference = filled[:, 0], filled[:, 1:].any(axis=1)
        keep = has_source & has_reference if len(texts) > 1 else has_source
        for reason, dropped in {
            "empty": ~has_source & ~has_reference,
            "with a blank source": ~has_source & has_reference,
            "with a blank target": has_source & ~keep,
        }.items():
            if dropped.any():
                reading.skip(reason, int(lines[dropped][0]), int(dropped.sum()))
        entries = np.arange(len(block)) + reading.entries
        reading.entries += len(block)
        batch = pa.record_batch([texts[0], _lists(texts[1:], filled[:, 1:]), lines, entries], schema=SCHEMA)
        yield batch if keep.all() else batch.filter(keep)


def _texts(column: tuple[str | None, ...], lines: np.ndarray, name: str) -> pa.Array:
    try:
        texts = pa.array(column, pa.large_string()).fill_null("")
    except UnicodeEncodeError as error:
        line = lines[column.index(error.object)]
        raise UserError(f"{name}, line {line}: half of a surrogate pair is not text; remove or complete it") from None
    if (overlong := pc.binary_length(texts).to_numpy() > MAX_LINE).any():
        raise too_long(name, lines[overlong][0])
    return pc.utf8_trim(texts, _PADDING)


def _lists(columns: list[pa.Array], filled: np.ndarray) -> pa.Array:
    """Returns each row's filled cells, as a list."""
    rows, which = np.nonzero(filled)
    values = pa.concat_arrays(columns or [pa.array([], pa.large_string())]).take(which * len(filled) + rows)
    return pa.ListArray.from_arrays(np.append(0, filled.sum(axis=1).cumsum()).astype(np.int32), values)
