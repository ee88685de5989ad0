"""Defines candidates, rankings and post-edits, each with its origin."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations
from typing import Literal

Kind = Literal["person", "llm", "metric", "model", "unknown"]
Purpose = Literal["training", "comparison"]
CRITERIA: dict[Purpose, tuple[str, ...]] = {
    "training": ("overall",),
    "comparison": ("accuracy", "fluency", "harmlessness"),
}
# People and LLM judges are asked in the same words.
QUESTIONS = {
    "overall": "Which is the better translation?",
    "accuracy": "Which keeps the meaning better, with nothing wrong, missing or added?",
    "fluency": "Which reads more naturally?",
    "harmlessness": "Which is less likely to offend or harm a reader?",
}


def digest(*values: object) -> str:
    """Hashes the values. Unlike `hash`, it gives the same result on every machine and in every run."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=vars).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Origin:
    """Who wrote a translation or a ranking. `model` is a translator, `llm` a refiner or a judge."""

    kind: Kind
    name: str


VISITOR = Origin("person", "suggest")
"""Whoever corrects a served model."""


@dataclass(frozen=True)
class Candidate:
    text: str
    origin: Origin


@dataclass(frozen=True)
class Item:
    """A source and the translations to be ranked."""

    source: str
    candidates: tuple[Candidate, ...]
    reference: str | None = None
    document: str | None = None
    purpose: Purpose = "training"

    @cached_property
    def id(self) -> str:
        """A hash of the content, so that databases merge and work is never stored twice."""
        return digest(self.source, self.candidates, self.reference, self.document, self.purpose)

    @property
    def texts(self) -> list[str]:
        return [candidate.text for candidate in self.candidates]

    @property
    def question(self) -> tuple[str, ...]:
        """What a person is asked. Items that differ only in the order or origin of their texts ask the same."""
        return self.purpose, self.source, *sorted(self.texts)


def distinct(candidates: Iterable[Candidate]) -> tuple[Candidate, ...]:
    """Returns the first candidate with each text."""
    found: dict[str, Candidate] = {}
    for candidate in candidates:
        found.setdefault(candidate.text, candidate)
    return tuple(found.values())


@dataclass(frozen=True)
class Ranking:
    item: Item
    scores: tuple[float, ...]
    """Per candidate: higher is better, and equal is a tie. Empty where the item was skipped."""
    origin: Origin
    criterion: str = "overall"
    better: str | None = None
    """A translation that the ranker typed, to beat all the candidates."""

    def pairs(self) -> Iterator[tuple[str, str]]:
        """Yields every (chosen, rejected) pair of different texts that is no tie."""
        for (chosen, high), (rejected, low) in permutations(zip(self.item.texts, self.scores, strict=True), 2):
            if high > low and chosen != rejected:
                yield chosen, rejected

    def applied_to(self, item: Item) -> "Ranking":
        """Returns this as a ranking of another item that has the same texts, in any order."""
        scores = dict(zip(self.item.texts, self.scores, strict=True))
        return replace(self, item=item, scores=tuple(scores[text] for text in item.texts))

    def with_better_on_top(self) -> "Ranking":
        if self.better is None:
            return self
        kept = [pair for pair in zip(self.item.candidates, self.scores, strict=True) if pair[0].text != self.better]
        candidates, scores = zip((Candidate(self.better, self.origin), max(self.scores) + 1), *kept, strict=True)
        return Ranking(Item(self.item.source, candidates, self.item.reference, self.item.document), scores, self.origin)


@dataclass(frozen=True)
class PostEdit:
    source: str
    text: str
    machine: str | None
    """The translation that was corrected, where it is known."""
    origin: Origin

    @property
    def id(self) -> str:
        """A hash of the content, short enough to type."""
        return digest(self.source, self.text, self.machine, self.origin)[:12]

    @property
    def is_unchanged(self) -> bool:
        return self.text == self.machine

    def ranking(self) -> Ranking | None:
        if self.machine is None or self.is_unchanged:
            return None
        candidates = (Candidate(self.text, self.origin), Candidate(self.machine, Origin("model", "post-edited")))
        return Ranking(Item(self.source, candidates), (1, 0), self.origin)
