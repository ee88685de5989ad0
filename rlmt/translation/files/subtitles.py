"""SubRip and WebVTT."""

import re
import textwrap
from pathlib import Path

from rlmt.common.errors import UserError
from rlmt.common.languages import LanguagePair
from rlmt.translation.files.spans import SpannedFile

_CUE = re.compile(r"^[ \t]*\d[\d:.,]++ *-->.*\n((?:.*\S.*(?:\n|\Z))++)", re.MULTILINE)
# Each speaker's turn starts a line, with a dash or a voice tag.
_TURN = re.compile(r"\S(?:[^\n]|\n(?!(?:<[^<>]*>)*[-–—]|<v[ .]))*")


class Subtitles(SpannedFile):
    """Translates each turn of each cue as one text, and wraps it to as many lines as it had."""

    def __init__(self, path: Path, languages: LanguagePair) -> None:
        super().__init__(path)
        for cue in _CUE.finditer(self.text):
            for turn in _TURN.finditer(self.text, cue.start(1), cue.start(1) + len(cue[1].rstrip())):
                self.add(*turn.span(), " ".join(turn[0].split()))
        if not self.passages:
            raise UserError(f"{path}: no cues; each needs a line such as '00:00:01,000 --> 00:00:02,000', then text")

    def laid_out(self, translation: str, original: str) -> str:
        count = original.count("\n") + 1
        widths = range(max(1, len(translation) // count), len(translation) + 2)
        wrapped = (textwrap.wrap(translation, each, break_long_words=False, break_on_hyphens=False) for each in widths)
        return "\n".join(next(lines for lines in wrapped if len(lines) <= count))
