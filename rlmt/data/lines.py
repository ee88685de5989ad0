"""Files as lines, where only LF ends a line."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from io import BufferedIOBase
from itertools import chain
from pathlib import Path
from typing import BinaryIO, cast

from rlmt.common.errors import UserError

MAX_LINE = 1 << 20
"""Bytes in a line or segment. Anything longer is a file without line ends, not a sentence."""

# The csv module and polib also end lines at these. Lone surrogates stand in, since decoded text never holds one.
_OTHER_LINE_ENDS = "\r\v\f\x1c\x1d\x1e\x85\u2028\u2029"
_STAND_INS = "".join(chr(0xD800 + number) for number in range(len(_OTHER_LINE_ENDS)))
HIDE_LINE_ENDS = str.maketrans(_OTHER_LINE_ENDS, _STAND_INS)
SHOW_LINE_ENDS = str.maketrans(_STAND_INS, _OTHER_LINE_ENDS)


def too_long(name: object, line: int) -> UserError:
    return UserError(f"{name}, line {line}: longer than {MAX_LINE >> 20} MB; put one segment on each line")


@contextmanager
def open_bytes(path: Path) -> Iterator[BinaryIO]:
    """Unpacks `.gz`, and turns a failure to open or read into the user's error."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
            yield cast(BinaryIO, stream)
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


def read_lines(file: str | Path | BinaryIO, encoding: str = "UTF-8") -> Iterator[str]:
    """Yields every line, blank ones too, without its LF or CRLF. A pipe's lines come as they arrive."""
    return chain.from_iterable(_blocks(file, encoding))


def read_text(path: Path) -> str:
    """Reads a whole UTF-8 file, whose lines may be of any length."""
    with open_bytes(path) as stream:
        return "\n".join(_decode(stream.read(), "UTF-8", str(path), 1))


def _blocks(file: str | Path | BinaryIO, encoding: str) -> Iterator[list[str]]:
    on_disk = isinstance(file, str | Path)
    name = str(file if on_disk else getattr(file, "name", "input"))
    with open_bytes(Path(file)) if isinstance(file, str | Path) else nullcontext(file) as stream:
        line, rest = 1, b""
        while chunk := cast(BufferedIOBase, stream).read1(MAX_LINE >> 3):
            if len(rest) + len(chunk.partition(b"\n")[0]) > MAX_LINE:
                raise too_long(name, line)
            whole, end, rest = (rest + chunk).rpartition(b"\n")
            if end:
                lines = _decode(whole, encoding, name, line)
                line += len(lines)
                yield lines
        if rest:
            lines = _decode(rest, encoding, name, line)
            if on_disk and line == 1 and "\r" in lines[0]:
                raise UserError(f"{name}, line 1: its only line ends are CR; save it with LF or CRLF line ends")
            yield lines


def _decode(block: bytes, encoding: str, name: str, line: int) -> list[str]:
    try:
        text = block.decode(encoding)
    except UnicodeDecodeError as error:
        line += block.count(b"\n", 0, error.start)
        raise UserError(f"{name}, line {line}: not {encoding} text; save the file as {encoding}") from None
    lines = text.split("\n")
    if line == 1:
        # UTF-16 without a byte order mark can be valid UTF-8.
        if "\0" in lines[0]:
            raise UserError(f"{name}, line 1: holds NUL bytes, so it is not {encoding} text; save it as {encoding}")
        lines[0] = lines[0].lstrip("\ufeff")
    return [each.rstrip("\r") for each in lines] if "\r" in text else lines
