"""A text file whose passages are replaced by their translations."""

import re
from pathlib import Path

from rlmt.data.lines import read_text
from rlmt.translation.files.base import Passage, SourceFile, Translations


class SpannedFile(SourceFile):
    """Holds a `text` with LF line ends. The output gets the file's own line ends, encoding and byte order mark."""

    keeps_source = False

    def __init__(self, path: Path) -> None:
        text, self._encoding = read_text(path)
        self._mark = "\ufeff" * path.read_bytes().startswith("\ufeff".encode(self._encoding))
        self._end = first[0] if (first := re.search(r"\r?\n", text) or re.search(r"\r", text)) else "\n"
        self.text = text.replace("\r\n", "\n").replace(self._end, "\n")
        self._spans: dict[Passage, tuple[int, int]] = {}
        self._position, self._line = 0, 1

    def add(self, start: int, end: int, text: str, is_html: bool = False) -> None:
        """Has the translation of `text` replace that span. Spans must be added in order."""
        self._position, self._line = start, self._line + self.text.count("\n", self._position, start)
        self._spans[Passage(text, self._line, is_html)] = start, end

    @property
    def passages(self) -> list[Passage]:  # type: ignore[override]
        return list(self._spans)

    def laid_out(self, translation: str, original: str) -> str:
        """Returns what replaces the `original` span."""
        return translation

    def write(self, translations: Translations) -> bytes:
        pieces, position = [self._mark], 0
        for passage, (start, end) in self._spans.items():
            text, original = translations[passage].text, self.text[start:end]
            pieces += [self.text[position:start], original if text == passage.text else self.laid_out(text, original)]
            position = end
        return "".join([*pieces, self.text[position:]]).replace("\n", self._end).encode(self._encoding)
