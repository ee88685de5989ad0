"""gettext catalogues."""

import codecs
import gettext
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import polib

from rlmt.common.errors import UserError
from rlmt.common.languages import LanguagePair, closeness
from rlmt.data.columns import parse_label
from rlmt.data.corpus import Reading
from rlmt.data.formats import OtherLanguages, Rows
from rlmt.data.lines import MAX_LINE, open_bytes, read_lines, too_long

_STRING = r'"((?:[^"\\]++|\\(?:[\\"abfnrtv]|[0-3]?[0-7]{1,2}|x[0-9a-fA-F]{2}))*+)"'
_STATEMENT = re.compile(rf"(msgctxt|msgid_plural|msgid|msgstr(?:\[\d\])?)?\s*((?:{_STRING}\s*)*+)")
_MAY_FOLLOW = {"": "msgctxt msgid", "msgctxt": "msgid", "msgid": "msgid_plural msgstr", "msgid_plural": "msgstr[0]"}
_HEADER_BYTES = 1 << 16


@dataclass
class Message:
    """A catalogue's entry, with its place in the file. polib keeps too little of that to change a file in place."""

    texts: dict[str, str] = field(default_factory=dict)
    """By keyword, such as `msgid` or `msgstr[1]`."""
    lines: dict[str, range] = field(default_factory=dict)
    """The numbers of the lines that each keyword takes."""
    flags: dict[int, list[str]] = field(default_factory=dict)
    """Those of each `#,` comment, by its line."""

    @property
    def line(self) -> int:
        return next(iter(self.lines.values()), range(1, 2)).start

    @property
    def is_fuzzy(self) -> bool:
        return any("fuzzy" in flags for flags in self.flags.values())

    @property
    def is_header(self) -> bool:
        return not self.texts["msgid"] and "msgctxt" not in self.texts


def read(path: Path, languages: LanguagePair, reading: Reading) -> Rows:
    return _pairs(path, list(read_messages(path, reading)), languages, reading)


def read_compiled(path: Path, languages: LanguagePair, reading: Reading) -> Rows:
    with open_bytes(path) as stream:
        content = stream.read()
    try:
        catalogue = polib.mofile(content)
    except (OSError, ValueError, struct.error):
        raise UserError(f"{path}: not a valid MO file; compile it again, or give its PO file") from None
    messages = [Message({"msgid": "", "msgstr": catalogue.metadata_as_entry().msgstr})]
    for number, entry in enumerate(catalogue, 1):
        forms = {f"msgstr[{index}]": text for index, text in entry.msgstr_plural.items()}
        others = {"msgid_plural": entry.msgid_plural, **forms} if forms else {"msgstr": entry.msgstr}
        others["msgctxt"] = entry.msgctxt or ""
        messages.append(Message({"msgid": entry.msgid, **others}, {"msgid": range(number, number + 1)}))
    return _pairs(path, messages, languages, reading)


def _pairs(path: Path, messages: list[Message], languages: LanguagePair, reading: Reading) -> Rows:
    header = header_of(messages)
    forward = is_forward(path, header, languages)
    # Alone, it is what the user says it is. A folder holds the catalogues of many languages.
    if reading.file and not header.get("Language"):
        raise OtherLanguages(f"{path} names no language")
    reading.languages.update(filter(None, [header.get("Language")]))
    sides = ("msgid", "msgstr") if forward else ("msgstr", "msgid")
    reading.layout = f"PO: {sides[0]} as {languages.source} -> {sides[1]} as {languages.target}"
    singular, plural = plural_forms(header)
    for message in messages:
        texts = message.texts
        if message.is_header:
            continue
        reading.context = texts.get("msgctxt", "")
        pairs = [(texts["msgid"], texts.get("msgstr") or texts.get(f"msgstr[{singular}]", ""))]
        if "msgid_plural" in texts:
            pairs.append((texts["msgid_plural"], texts.get(f"msgstr[{plural}]", "")))
        for pair in pairs:
            if message.is_fuzzy or not pair[1]:
                reading.skip("fuzzy" if pair[1] else "untranslated", message.line)
            else:
                yield (message.line, *(pair if forward else pair[::-1]))


def header_of(messages: list[Message]) -> dict[str, str]:
    text = next((message.texts.get("msgstr", "") for message in messages if message.is_header), "")
    return {name.strip(): value.strip() for name, _, value in (line.partition(":") for line in text.split("\n"))}


def read_messages(path: Path, reading: Reading) -> Iterator[Message]:
    """Yields the entries that are not obsolete, the header too."""
    message, keyword, number = Message(), "", 0
    flags: dict[int, list[str]] = {}
    for number, line in enumerate(map(str.strip, read_lines(path, charset_of(path))), 1):
        if re.match(r"#~\s*msgid\s", line):
            reading.skip("obsolete", number)
            flags = {}
        elif line.startswith("#,"):
            flags[number] = re.findall(r"[^\s,]+", line[2:])
        if not line or line.startswith("#"):
            continue
        if not (statement := _STATEMENT.fullmatch(line)):
            raise _invalid(path, number)
        if statement[1] in ("msgctxt", "msgid") and keyword.startswith("msgstr"):
            yield _unescaped(path, message)
            message, keyword = Message(), ""
        if statement[1]:
            forms = sum(name.startswith("msgstr[") for name in message.texts)
            if statement[1] not in _MAY_FOLLOW.get(keyword, f"msgstr[{forms}]" if forms else "").split():
                raise _invalid(path, number)
            keyword, message.flags, flags = statement[1], message.flags | flags, {}
            message.texts[keyword], message.lines[keyword] = "", range(number, number)
        elif not keyword:
            raise _invalid(path, number)
        message.texts[keyword] += "".join(re.findall(_STRING, statement[2]))
        message.lines[keyword] = range(message.lines[keyword].start, number + 1)
        if len(message.texts[keyword]) > MAX_LINE:
            raise too_long(path, number)
    if keyword:
        if not keyword.startswith("msgstr"):
            raise _invalid(path, number)
        yield _unescaped(path, message)


def _unescaped(path: Path, message: Message) -> Message:
    for keyword, text in message.texts.items():
        if "\\" in text:
            try:
                # A numbered escape is a byte, and not a character.
                message.texts[keyword] = text.encode().decode("unicode_escape").encode("latin-1").decode()
            except UnicodeError:
                raise _invalid(path, message.lines[keyword].start) from None
    return message


def _invalid(path: Path, line: int) -> UserError:
    return UserError(f"{path}, line {line}: not valid PO; check its keywords, quotes and backslashes")


def charset_of(path: Path) -> str:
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


def is_forward(path: Path, header: dict[str, str], languages: LanguagePair) -> bool:
    """Says whether msgid is the source. It is English unless the header says otherwise."""
    if not (declared := header.get("Language", "").replace("@latin", "-Latn").partition("@")[0]):
        return True
    msgstr = parse_label(declared, languages).language or declared
    # Qt writes C for English.
    msgid = re.sub(r"^C?$", "en", header.get("X-Source-Language", ""))
    for forward, (first, second) in {True: (msgid, msgstr), False: (msgstr, msgid)}.items():
        if closeness(languages.source, first) and closeness(languages.target, second):
            return forward
    raise OtherLanguages(
        f"{path}: no {languages} pairs; languages found: {msgid} (msgid), {msgstr} (msgstr). "
        "If that is wrong, set X-Source-Language and Language in its header"
    )


def plural_forms(header: dict[str, str]) -> tuple[int, int]:
    """Returns the forms for one and for several. They are not always the first two: Arabic starts with zero."""
    try:
        form = gettext.c2py(header.get("Plural-Forms", "").partition("plural=")[2].strip("; "))
        return form(1), form(3)
    except (ValueError, ArithmeticError):
        return 0, 1
