"""The other ways in which a sentence is decoded when all its candidates have a fault."""

from dataclasses import dataclass
from typing import Literal

import regex

from rlmt.config.search import Search
from rlmt.text.document import Sentence, is_invention

# A faulty sentence of this many tokens is tried again in halves. They lose context; little else mends a long one.
_SHORTEST_TO_DIVIDE = 24
# Slips in one word, which another sample may not make.
_SLIPS = {"placeholder", "lost_letters", "wrong_number"}
_DASH = regex.compile(r"(?<=^(?:<[^<>]*+>)*)[-–—]\s*")


@dataclass(frozen=True)
class Attempt:
    """One decoding of one sentence."""

    sentence: Sentence
    search: Search
    way: Literal["plain", "dialogue", "samples"] = "plain"

    @property
    def source(self) -> str:
        """The text to decode."""
        return f"- {self.sentence.source}" if self.way == "dialogue" else self.sentence.source

    def read(self, translation: str) -> str:
        """Undoes in a translation of `source` what this attempt changed."""
        return _DASH.sub("", translation, count=1) if self.way == "dialogue" else translation


def wants_halves(attempt: Attempt, tokens: int) -> bool:
    """Says whether a faulty attempt, at a sentence of so many tokens, is best followed by one at each half."""
    is_slip = {"placeholder", "lost_letters"}.issuperset(attempt.sentence.faults)
    return attempt.way == "plain" and tokens >= _SHORTEST_TO_DIVIDE and not is_slip


def next_attempt(attempt: Attempt) -> Attempt | None:
    """Gives the attempt that follows a faulty one at the whole sentence, if any is left."""
    sentence, faults = attempt.sentence, set(attempt.sentence.faults)
    if attempt.way == "plain" and not faults <= _SLIPS:
        # Models hold to their source best in subtitles, whose lines begin with a dash.
        return Attempt(sentence, attempt.search, "dialogue")
    if attempt.way == "samples" or "copied" in faults or is_invention(faults):
        return None
    return Attempt(sentence, sampling(attempt.search), "samples")


def sampling(search: Search) -> Search:
    """Gives a search that is varied enough to escape a fault, and yet likely."""
    kept = search.model_dump(include={"max_length_ratio", "int8"})
    return Search(method="sample", candidates=8, top_k=10, temperature=0.8, **kept)
