"""One file per language, matched line by line or, as in the ALT corpus, by the id that starts each line."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, count, islice, repeat
from pathlib import Path

import langcodes

from rlmt.common.errors import UserError
from rlmt.common.languages import LanguagePair
from rlmt.data.columns import choose_columns, describe
from rlmt.data.corpus import Reading
from rlmt.data.formats import Rows
from rlmt.data.lines import read_lines

_ID = re.compile(r"([\w.:-]*\d[\w.:-]*) *(?:\t|$)", re.ASCII)
_ENDING = re.compile(r"(\.txt)?(\.gz)?$", re.IGNORECASE)


def neighbours(stem: Path) -> dict[Path, str]:
    """Maps the files of a stem, such as train.en or data_en.txt, to the rest of their names."""
    named = re.compile(re.escape(stem.name) + r"[._-].")
    paths = {path.name: path for path in sorted(stem.parent.glob("*")) if named.match(path.name) and path.is_file()}
    return {
        path: _ENDING.sub("", name[len(stem.name) + 1 :])
        for name, path in paths.items()
        # `gunzip --keep` leaves both.
        if not (name.endswith(".gz") and name[:-3] in paths)
    }


def files_of(stem: Path, languages: LanguagePair) -> list[Path]:
    """Returns the stem's source file and reference files, if it has both."""
    found = neighbours(stem)
    return [list(found)[index] for index in choose_columns(list(found.values()), languages, f"{stem}.*") or []]


def language_in_name(path: Path) -> str:
    """Returns `de` for news.de and data_de.txt. Three letters are too often a word, as in new.txt or news.raw."""
    match = re.search(r"[._]([a-z]{2}([_-]([A-Z]{2}|[A-Z][a-z]{3}))?)$", _ENDING.sub("", path.name))
    return match[1] if match and langcodes.tag_is_valid(match[1]) else ""


def first_lines(path: Path) -> list[str]:
    return list(islice(filter(str.strip, read_lines(path)), 50))


def has_ids(path: Path) -> bool:
    lines = first_lines(path)
    with_id = [line for line in lines if _ID.match(line) and line.count("\t") == 1]
    return len(with_id) > len(lines) / 2


def read(paths: Sequence[Path], reading: Reading) -> Rows:
    with_ids = [path for path in paths if has_ids(path)]
    by_id = bool(with_ids)
    if by_id and (without := [path for path in paths if path not in with_ids]):
        raise UserError(
            f"{with_ids[0]} starts its lines with an id and a tab, and {without[0]} does not; make them alike"
        )
    files = describe([path.name for path in paths], range(len(paths)))
    reading.layout = f"{'lines with ids' if by_id else 'lines'}: {files}"
    return _by_id(paths, reading) if by_id else _by_line(paths)


def _by_line(paths: Sequence[Path]) -> Rows:
    ended = [chain(read_lines(path), repeat(None)) for path in paths]
    for row in zip(count(1), *ended):
        if None not in row:
            yield row
        elif row.count(None) == len(paths):
            return
        # Blank lines at the end of one file shift nothing.
        elif any(text and text.strip() for text in row[1:]):
            counts = ", ".join(f"{path} has {sum(1 for _ in read_lines(path)):,} lines" for path in paths)
            raise UserError(f"unequal line counts: {counts}; each line must be the translation of the same line")


def _identified(path: Path) -> Iterator[tuple[str, tuple[int, str]]]:
    seen: dict[str, int] = {}
    for line, text in enumerate(read_lines(path), 1):
        if text.strip():
            if not (match := _ID.match(text)):
                raise UserError(f"{path}, line {line}: no id and tab, as the other lines have; add them")
            if (first := seen.setdefault(match[1], line)) != line:
                raise UserError(f"{path}, line {line}: the id {match[1]} is also on line {first}; remove one")
            yield match[1], (line, text[match.end() :])


def _by_id(paths: Sequence[Path], reading: Reading) -> Rows:
    references = [dict(_identified(path)) for path in paths[1:]]
    for key, (line, source) in _identified(paths[0]):
        yield (line, source, *(texts.pop(key, (0, ""))[1] for texts in references))
    for path, texts in zip(paths[1:], references, strict=True):
        for line, _ in texts.values():
            reading.skip(f"with an id only in {path.name}", line)
