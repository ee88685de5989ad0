"""Fills the empty messages of a gettext catalogue. All other lines stay as they are, byte for byte."""

import re
from pathlib import Path

import polib

from rlmt.common.errors import UserError
from rlmt.common.languages import LanguagePair
from rlmt.data.corpus import Reading
from rlmt.data.formats.po import Message, charset_of, header_of, is_forward, plural_forms, read_messages
from rlmt.translation.files.base import Passage, SourceFile, Translations, notes


class Catalogue(SourceFile):
    def __init__(self, path: Path, languages: LanguagePair) -> None:
        messages = list(read_messages(path, Reading()))
        header = header_of(messages)
        if not is_forward(path, header, languages):
            raise UserError(f"{path} is to be translated into {header['Language']}, not {languages.target}")
        self._path, self._charset, self._lines = path, charset_of(path), path.read_bytes().split(b"\n")
        if len(self._lines) == 1 or b"\0" in self._lines[0]:
            raise UserError(f"{path}: gettext reads neither UTF-16 nor CR line ends; save it as UTF-8, with LF")
        declared = re.search(r"nplurals\s*=\s*([1-9])", header.get("Plural-Forms", ""))
        self._forms, self._plural_forms = int(declared[1]) if declared else 2, plural_forms(header)
        self._gaps = [(each, gaps) for each in messages if each.texts["msgid"] and (gaps := self._gaps_in(each))]
        self.passages = list(dict.fromkeys(passage for _, gaps in self._gaps for passage in gaps.values()))

    def _gaps_in(self, message: Message) -> dict[str, Passage]:
        """Returns what to translate for each empty keyword. A model knows of one and of several, and no other forms."""
        texts, context = message.texts, message.texts.get("msgctxt", "")
        one = Passage(texts["msgid"], message.lines["msgid"].start, context=context)
        sources = {"msgstr": one}
        if "msgid_plural" in texts:
            several = Passage(texts["msgid_plural"], message.lines["msgid_plural"].start, context=context)
            singular, plural = self._plural_forms
            sources = {f"msgstr[{form}]": one if form == singular != plural else several for form in range(self._forms)}
        return {keyword: passage for keyword, passage in sources.items() if not texts.get(keyword)}

    def write(self, translations: Translations) -> bytes:
        replaced: dict[int, list[str]] = {}
        after: dict[int, list[str]] = {}
        for message, gaps in self._gaps:
            for keyword, passage in gaps.items():
                statement = f'{keyword} "{polib.escape(translations[passage].text)}"'
                if lines := message.lines.get(keyword):
                    replaced |= {line: [] for line in lines} | {lines[0]: [statement]}
                else:
                    after.setdefault(max(each[-1] for each in message.lines.values()), []).append(statement)
            # Translators' comments come first in an entry, and flags before the `#|` lines of an earlier source.
            comments = [f"# rlmt: {note}" for note in notes([translations[passage] for passage in gaps.values()])]
            after.setdefault(self._line_before(message.line, b"#", b"#~"), []).extend(comments)
            if not message.flags:
                after.setdefault(self._line_before(message.line, b"#|"), []).append("#, fuzzy")
            elif not message.is_fuzzy:
                line = max(message.flags)
                replaced[line] = [f"#, {', '.join(['fuzzy', *message.flags[line]])}"]
        return self._edited(replaced, after)

    def _line_before(self, line: int, start: bytes, other: bytes = b"\n") -> int:
        """Returns the number of the last line before `line` and the comments with that `start` above it."""
        while line > 1 and (above := self._lines[line - 2].lstrip()).startswith(start) and not above.startswith(other):
            line -= 1
        return line - 1

    def _edited(self, replaced: dict[int, list[str]], after: dict[int, list[str]]) -> bytes:
        end = b"\r" * self._lines[0].endswith(b"\r")
        lines = []
        for number in range(len(self._lines) + 1):
            if number and number not in replaced:
                lines.append(self._lines[number - 1])
            for text in [*replaced.get(number, []), *after.get(number, [])]:
                try:
                    lines.append(text.encode(self._charset) + end)
                except UnicodeEncodeError as error:
                    raise UserError(
                        f"{self._path}, line {number}: its charset, {self._charset}, has no '{text[error.start]}'; "
                        "convert it with `msgconv --to-code=UTF-8`"
                    ) from None
        return b"\n".join(lines)
