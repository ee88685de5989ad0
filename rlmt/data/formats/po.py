"""gettext catalogues."""

import codecs
import gettext
import re
from pathlib import Path

import polib

from rlmt.common.errors import UserError
from rlmt.common.languages import LanguagePair, closeness
from rlmt.data.columns import parse_label
from rlmt.data.corpus import Reading
from rlmt.data.formats import Rows
from rlmt.data.lines import HIDE_LINE_ENDS, MAX_LINE, SHOW_LINE_ENDS, open_bytes, read_lines, too_long

_STRING_LINE = re.compile(r'(msg\w+(?:\[\d\])?)?\s*("(?:[^"\\]++|\\[\\"ntrvbf])*+")')
_HEADER_BYTES = 1 << 16


def read(path: Path, languages: LanguagePair, reading: Reading) -> Rows:
    try:
        catalogue = polib.pofile("\n".join(_plain_lines(path, reading)), encoding="utf-8")
    except OSError as error:
        raise _invalid(path, re.findall(r"\d+", str(error))[-1]) from None
    forward = _direction(path, catalogue.metadata, languages)
    reading.languages.update(filter(None, [catalogue.metadata.get("Language")]))
    sides = ("msgid", "msgstr") if forward else ("msgstr", "msgid")
    reading.layout = f"PO: {sides[0]} as {languages.source} -> {sides[1]} as {languages.target}"
    singular, plural = _plural_forms(catalogue.metadata.get("Plural-Forms", ""))
    for entry in catalogue:
        line, forms = max(entry.linenum, 1), entry.msgstr_plural
        pairs = [(entry.msgid, forms.get(singular, entry.msgstr))]
        if entry.msgid_plural:
            pairs.append((entry.msgid_plural, forms.get(plural, "")))
        for pair in pairs:
            if entry.fuzzy or not pair[1]:
                reading.skip("fuzzy" if pair[1] else "untranslated", line)
            else:
                yield (line, *(text.translate(SHOW_LINE_ENDS) for text in (pair if forward else pair[::-1])))


def _plain_lines(path: Path, reading: Reading) -> list[str]:
    """Keeps only flags and strings. polib refuses `#note`, loses an entry to a last comment, and trusts quotes."""
    lines: list[str] = []
    flag_line, size = None, 0
    for number, raw in enumerate(read_lines(path, _charset(path)), 1):
        line = raw.strip()
        if match := _STRING_LINE.fullmatch(line):
            if (size := len(line) + (0 if match[1] else size)) > MAX_LINE:
                raise too_long(path, number)
            if flag_line is not None:
                lines[flag_line], flag_line = "#, fuzzy", None
            lines.append(f"{match[1] or ''} {match[2].translate(HIDE_LINE_ENDS)}")
            continue
        if line and not line.startswith("#"):
            raise _invalid(path, number)
        if re.match(r"#~\s*msgid\s", line):
            reading.skip("obsolete", number)
            flag_line = None
        elif line.startswith("#,") and "fuzzy" in re.split(r"[\s,]+", line):
            flag_line = len(lines)
        lines.append("")
    return lines


def _invalid(path: Path, line: int | str) -> UserError:
    return UserError(f"{path}, line {line}: not valid PO; check its keywords, quotes and backslashes")


def _charset(path: Path) -> str:
    with open_bytes(path) as stream:
        head = stream.read(_HEADER_BYTES)
    match = re.search(rb'"Content-Type:[^"]*charset= *([\w-]+)', head)
    # CHARSET is what a template says.
    if not match or match[1] == b"CHARSET":
        return "UTF-8"
    charset, line = match[1].decode(), head.count(b"\n", 0, match.start()) + 1
    try:
        b"x\n".decode(charset)
    except (LookupError, UnicodeError):
        raise UserError(f"{path}, line {line}: unknown charset {charset}; save and declare it as UTF-8") from None
    if head.startswith(codecs.BOM_UTF8) and codecs.lookup(charset).name != "utf-8":
        raise UserError(f"{path}, line {line}: declares {charset}, but is saved as UTF-8; declare charset=UTF-8")
    return charset


def _direction(path: Path, header: dict[str, str], languages: LanguagePair) -> bool:
    """Says whether msgid is the source. It is English unless the header says otherwise."""
    if not (declared := header.get("Language", "").replace("@latin", "-Latn").partition("@")[0]):
        return True
    msgstr = parse_label(declared, languages).language or declared
    # Qt writes C for English.
    msgid = re.sub(r"^C?$", "en", header.get("X-Source-Language", ""))
    for forward, (first, second) in {True: (msgid, msgstr), False: (msgstr, msgid)}.items():
        if closeness(languages.source, first) and closeness(languages.target, second):
            return forward
    raise UserError(
        f"{path}: no {languages} pairs; languages found: {msgid} (msgid), {msgstr} (msgstr). "
        "If that is wrong, set X-Source-Language and Language in its header"
    )


def _plural_forms(rule: str) -> tuple[int, int]:
    """Returns the forms for one and for several. They are not always the first two: Arabic starts with zero."""
    try:
        form = gettext.c2py(rule.partition("plural=")[2].strip("; "))
        return form(1), form(3)
    except (ValueError, ArithmeticError):
        return 0, 1
