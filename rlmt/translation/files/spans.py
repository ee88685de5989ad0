"""A UTF-8 file whose passages are replaced by their translations."""

from pathlib import Path

from rlmt.data.lines import open_bytes, read_text
from rlmt.translation.files.base import Passage, SourceFile, Translations


class SpannedFile(SourceFile):
    """Holds a `text` with LF line ends. The output gets the file's own line ends and byte order mark again."""

    keeps_source = False

    def __init__(self, path: Path) -> None:
        self.text = read_text(path)
        with open_bytes(path) as stream:
            first = stream.readline().decode()
        self._mark, self._end = "\ufeff" * first.startswith("\ufeff"), "\r\n" if first.endswith("\r\n") else "\n"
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
        return "".join([*pieces, self.text[position:]]).replace("\n", self._end).encode()
