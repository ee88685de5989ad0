"""HTML and Markdown."""

import re
from itertools import accumulate
from pathlib import Path

from markdown_it import MarkdownIt

from rlmt.common.languages import LanguagePair
from rlmt.translation.files.spans import SpannedFile

_FRONT_MATTER = re.compile(r"\A(---|\+\+\+)[ \t]*\n(?:(?!\n)(?s:.*?)\n)?(?:\1|\.\.\.)[ \t]*$", re.MULTILINE)
# A task's box, or the kind of an alert.
_LEADING_MARK = re.compile(r"\[(?:[ xX]|![A-Z]+)\](?:\s+|$)")
_HARD_BREAKS = ("  ", "\\")


class Html(SpannedFile):
    def __init__(self, path: Path, languages: LanguagePair) -> None:
        super().__init__(path)
        self.add(0, len(self.text), self.text, is_html=True)


class Markdown(SpannedFile):
    """Translates what CommonMark reads as text. A paragraph's wrapped lines become one."""

    def __init__(self, path: Path, languages: LanguagePair) -> None:
        super().__init__(path)
        # markdown-it would end a line at a lone CR too.
        body = _FRONT_MATTER.sub(lambda matter: "\n" * matter[0].count("\n"), self.text).replace("\r", " ")
        starts = [0, *accumulate(len(line) + 1 for line in self.text.split("\n"))]
        position = 0
        for token in MarkdownIt().enable("table").parse(body):
            if token.map and token.type == "html_block" and token.level == 0:
                start, position = starts[token.map[0]], starts[token.map[1]] - 1
                self.add(start, position, self.text[start:position], is_html=True)
            elif token.map and token.type == "inline":
                position = self._add_lines(token.content, max(position, starts[token.map[0]]), starts[token.map[1]])

    def _add_lines(self, content: str, position: int, stop: int) -> int:
        """Finds a block's content among the marks of its containers, adds its passages, and returns where it ends."""
        lines = content[mark.end() if (mark := _LEADING_MARK.match(content)) else 0 :].split("\n")
        start = position
        wrapped: list[str] = []
        for number, line in enumerate(lines, 1):
            # A table's cells come without the backslash before a bar.
            words = re.escape(line.strip().removesuffix("\\")).replace(r"\|", r"\\?\|")
            if words and (found := re.compile(words).search(self.text, position, stop)):
                start, position = start if wrapped else found.start(), found.end()
                wrapped.append(found[0])
            if wrapped and (number == len(lines) or line.endswith(_HARD_BREAKS)):
                self.add(start, position, " ".join(wrapped))
                wrapped = []
        return position
