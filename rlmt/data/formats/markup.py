"""What TMX and XLIFF share: streaming XML safely, and the text of a segment with inline tags."""

import re
import sys
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from lxml import etree

from rlmt.common.errors import UserError
from rlmt.data.lines import open_bytes
from rlmt.text.patterns import PROTECTED

Element = Any

XML = "{http://www.w3.org/XML/1998/namespace}"
# Trados embeds source documents of up to 20 MB, in base64, ahead of the first unit.
_MAX_GAP = 32 << 20
_CHUNK = 1 << 16
_CODES = {"bpt", "ept", "it", "ph", "ut", "x", "bx", "ex", "sc", "ec"}
_GAP_CODE = re.compile(r"\s*(\\[nrt]|\\(par|line|tab)\b|</?(w:)?(br|tab|p|li)\b[^>]*>|&nbsp;|\s)\s*", re.IGNORECASE)
_GAP_TYPES = {"lb", "pb", "x-tab", "xlf:lb", "xlf:pb"}
# XML cannot hold NUL, so it marks where a code was.
_SEAM = re.compile(r"[ \0]{2,}")
_WRAP = re.compile(r"[ \t\n]+")


def name_of(element: Element) -> str:
    return str(element.tag).rpartition("}")[2]


def inherited(element: Element, attribute: str) -> str:
    while element is not None:
        if (value := element.get(attribute)) is not None:
            return str(value)
        element = element.getparent()
    return ""


def units(path: Path, *names: str) -> Iterator[Element]:
    """Yields each element of these names, complete and under its ancestors, and frees it afterwards."""
    for element in _parsed(path, names, remove_comments=True, remove_pis=True):
        yield element
        _free_before(element)


def whole_units(path: Path, *names: str) -> list[Element]:
    """Returns each element of these names, in a document that has lost nothing and can be written back."""
    return list(_parsed(path, names, strip_cdata=False))


def _parsed(path: Path, names: Sequence[str], **options: bool) -> Iterator[Element]:
    tags = [f"{{*}}{name}" for name in names]
    safely: dict[str, Any] = {"resolve_entities": "internal", "load_dtd": False, "no_network": True}
    parser = etree.XMLPullParser(tag=tags, huge_tree=True, **safely, **options)
    gap, line = 0, 1
    try:
        with open_bytes(path) as stream:
            while chunk := stream.read(_CHUNK):
                if (gap := gap + len(chunk)) > _MAX_GAP:
                    raise UserError(
                        f"{path}, after line {line}: {_MAX_GAP >> 20} MB without a complete <{names[0]}>; "
                        "export it again with one segment per unit and no embedded files"
                    )
                parser.feed(chunk)
                for _, element in parser.read_events():
                    gap, line = 0, element.sourceline
                    yield element
        parser.close()
        # Beside a DOCTYPE, libxml2 takes an unknown entity for a warning, and leaves its text out.
        for entry in parser.feed_error_log.filter_types([etree.ErrorTypes.WAR_UNDECLARED_ENTITY]):
            raise _invalid(path, entry.line, entry.message)
    except etree.XMLSyntaxError as error:
        first = next(iter(parser.feed_error_log.filter_from_errors()), None)
        raise _invalid(path, first.line if first else error.lineno, first.message if first else error.msg) from None


def _free_before(element: Element) -> None:
    while (parent := element.getparent()) is not None:
        while (previous := element.getprevious()) is not None and name_of(previous) != "header":
            parent.remove(previous)
        element = parent


def _invalid(path: Path, line: int, message: str) -> UserError:
    if "entity" in message.lower() and "name" not in message:
        remedy = "write the characters themselves; outside entities are never loaded"
    elif "encoding" in message.lower():
        remedy = "save it in the encoding that its first line declares, or else as UTF-8"
    else:
        remedy = "repair it there, or export it again"
        # A file in another encoding than it declares fails within the declaration.
        remedy += ", in the encoding that it declares" * (line <= 1)
    # libxml2 adds advice to programmers after a comma.
    problem = re.split(r", (see|use|try) ", message.strip())[0]
    return UserError(f"{path}, line {max(line, 1)}: not valid XML ({problem}); {remedy}")


def text_of(element: Element | None) -> str:
    """Returns a segment's text, with the words in and after inline tags, and without native formatting codes."""
    if element is None:
        return ""
    text = element.text or ""
    if len(element):
        text = _SEAM.sub(lambda run: " " if len(set(run[0])) == 2 else run[0], _inline(element)).replace("\0", "")
    if "\n" in text and inherited(element, f"{XML}space") != "preserve":
        text = _WRAP.sub(lambda space: " " if "\n" in space[0] else space[0], text)
    return text


def _inline(element: Element) -> str:
    parts = [element.text or ""]
    for child in element:
        name = name_of(child)
        if name in _CODES:
            # A <sub> is text within a code, such as a picture's caption or a footnote.
            captions = "".join(f" {_inline(sub)} " for sub in child)
            parts.append(f"\0{captions or ' ' * _separates_words(child) or variable_of(child)}\0")
        elif name == "cp":
            parts.append(_code_point(child.get("hex", "")))
        elif child.get("mtype") != "x-sdl-deleted":
            parts.append(_inline(child))
        parts.append(child.tail or "")
    return "".join(parts)


def _separates_words(code: Element) -> bool:
    kinds = {code.get("ctype"), code.get("type"), code.get("subType")}
    return bool(kinds & _GAP_TYPES or _GAP_CODE.fullmatch(_native(code)))


def variable_of(code: Element) -> str:
    """Returns the variable that a code stands for, such as `%d`, and nothing for formatting."""
    native = _native(code).strip()
    # RTF's codes and entities look like variables.
    return native if native[:1] not in "<&" and "\\" not in native and PROTECTED.fullmatch(native) else ""


def _native(code: Element) -> str:
    """Returns the start of the text that a code stands for in the original document."""
    native = code.text or code.get("equiv-text") or code.get("equiv") or code.get("disp")
    if not native and (key := code.get("dataRef")):
        stored = (data for unit in code.iterancestors("{*}unit") for data in unit.iterfind("{*}originalData/{*}data"))
        native = next((data.text for data in stored if data.get("id") == key), "")
    elif not native and (file := next(code.iterancestors("{*}file"), None)) is not None:
        native = _trados_codes(file).get(code.get("id"))
    return (native or "")[:200]


@lru_cache(maxsize=1)
def _trados_codes(file: Element) -> dict[str, str]:
    """Returns the codes that Trados defines in a file's header, by their ids."""
    return {tag.get("id"): tag.findtext("{*}ph", "") for tag in file.iterfind("{*}header/{*}tag-defs/{*}tag")}


def _code_point(digits: str) -> str:
    valid = re.fullmatch(r"[0-9a-fA-F]{1,6}", digits) and int(digits, 16) <= sys.maxunicode
    return chr(int(digits, 16)) if valid else "\ufffd"
