"""What every file format gives to a translator, and takes back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from rlmt.text.document import Translation
from rlmt.translation.job import Job


@dataclass(frozen=True, eq=False)
class Passage:
    """A part of a file that is translated as one text."""

    text: str
    line: int
    """Where it starts in the file."""
    is_html: bool = False
    context: str = ""


Translations = Mapping[Passage, Translation]


class SourceFile(ABC):
    """A file that has been read and checked. Its constructor takes its path and the languages."""

    passages: Sequence[Passage]
    keeps_source = True
    """Whether the translated file still holds the source text, and so may replace this one."""

    @abstractmethod
    def write(self, translations: Translations) -> bytes:
        """Returns the translated file."""

    def translate(self, run: Callable[[Job], list[Translation]]) -> Translations:
        translations: dict[Passage, Translation] = {}
        for is_html in (False, True):
            if alike := [passage for passage in self.passages if passage.is_html == is_html]:
                job = Job([each.text for each in alike], is_html, contexts=[each.context for each in alike])
                translations.update(zip(alike, run(job), strict=True))
        return {passage: translations[passage] for passage in self.passages}


def notes(translations: Sequence[Translation]) -> list[str]:
    """Returns what a reviewer should know of these translations."""
    flags = (f"{flag.fault}: {flag.message}" for each in translations for flag in each.flags)
    origins = (f"approved in {part.origin}" for each in translations for part in each.approved)
    return list(dict.fromkeys([*flags, *origins]))
