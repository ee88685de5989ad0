"""Files as lines, where only LF ends a line, or CR in a file that has no LF."""

import codecs
import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from io import BufferedIOBase
from itertools import chain
from pathlib import Path
from typing import BinaryIO, cast

import webencodings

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
    """Yields every line, blank ones too, without its end. A pipe's lines come as they arrive.

    A byte order mark overrules `encoding`.
    """
    return chain.from_iterable(_blocks(file, encoding))


def read_text(path: Path) -> tuple[str, str]:
    """Reads a whole file as it is, whose lines may be of any length. Returns its text and the name of its codec."""
    with open_bytes(path) as stream:
        content = stream.read()
    try:
        text, encoding = webencodings.decode(content, webencodings.UTF8, "strict")
    except UnicodeDecodeError as error:
        raise _not_text(path, 1, "UTF-8", error) from None
    if "\0" in text:
        raise _has_nul(path, text.count("\n", 0, text.index("\0")) + 1, "UTF-8")
    return text, encoding.codec_info.name


def _not_text(name: object, line: int, encoding: str, error: UnicodeDecodeError) -> UserError:
    line += error.object.count(b"\n", 0, error.start)
    return UserError(f"{name}, line {line}: not {encoding} text; save the file as {encoding}")


def _has_nul(name: object, line: int, encoding: str) -> UserError:
    """UTF-16 without a byte order mark can be valid UTF-8, and shows only by these."""
    return UserError(f"{name}, line {line}: holds NUL bytes, so it is not {encoding} text; save it as {encoding}")


def _blocks(file: str | Path | BinaryIO, encoding: str) -> Iterator[list[str]]:
    on_disk = isinstance(file, str | Path)
    name = str(file if on_disk else getattr(file, "name", "input"))
    line, rest, end = 1, "", ""
    with open_bytes(Path(file)) if isinstance(file, str | Path) else nullcontext(file) as stream:
        chunks = iter(partial(cast(BufferedIOBase, stream).read1, MAX_LINE >> 3), b"")
        try:
            texts, _ = webencodings.iter_decode(chunks, webencodings.Encoding("", codecs.lookup(encoding)), "strict")
            for text in texts:
                if not end and "\0" in text.partition("\n")[0]:
                    raise _has_nul(name, 1, encoding)
                end = end or ("\r" if on_disk and "\n" not in text and "\r" in text[:-1] else "\n")
                if len(rest) + len(text.partition(end)[0]) > MAX_LINE:
                    raise too_long(name, line)
                *lines, rest = (rest + text).split(end)
                line += len(lines)
                yield [each.rstrip("\r") for each in lines]
        except UnicodeDecodeError as error:
            raise _not_text(name, line, encoding, error) from None
    if rest:
        yield [rest.rstrip("\r")]
