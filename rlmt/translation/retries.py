"""The other ways in which a sentence is decoded when all its candidates have a fault."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import regex

from rlmt.config.search import Search
from rlmt.text.checks import Fault
from rlmt.text.document import Sentence, is_invention
from rlmt.text.terms import Term

# A faulty sentence of this many tokens is tried again in halves. They lose context; little else mends a long one.
_SHORTEST_TO_DIVIDE = 24
# Slips in one word, which another sample may not make.
_SLIPS = {"missing_term", "placeholder", "lost_letters", "wrong_number"}
# Beams of a search for terms. More find better places for them, and take longer.
_TERM_BEAMS = 6
# Above this, padding a translation pays, as it spreads an unlikely term's cost over more tokens. Below, words get lost.
_TERM_LENGTH_PENALTY = 0.6
_LONGEST_ENDING = 3
# How much shorter than without its terms a translation may be. Stricter limits flag more, and lose fewer clauses.
_KEPT_LENGTH, _SPARE_CHARACTERS = 0.85, 10
_DASH = regex.compile(r"(?<=^(?:<[^<>]*+>)*)[-–—]\s*")


class _TermSearch(Search):
    """Equals no plain search, so that its requests are batched apart."""


@dataclass(frozen=True)
class Attempt:
    """One decoding of one sentence."""

    sentence: Sentence
    search: Search
    way: Literal["plain", "dialogue", "samples", "terms"] = "plain"
    terms: Sequence[Sequence[str]] = ()
    """The forms of each term that the translation must hold."""

    @property
    def source(self) -> str:
        """The text to decode."""
        return f"- {self.sentence.source}" if self.way == "dialogue" else self.sentence.source

    def read(self, translation: str) -> str:
        """Undoes in a translation of `source` what this attempt changed."""
        return _DASH.sub("", translation, count=1) if self.way == "dialogue" else translation


def wants_halves(attempt: Attempt, tokens: int) -> bool:
    """Says whether a faulty attempt, at a sentence of so many tokens, is best followed by one at each half."""
    is_slip = {"missing_term", "placeholder", "lost_letters"}.issuperset(attempt.sentence.faults)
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


def with_terms(attempt: Attempt, terms: Sequence[Term]) -> Attempt:
    """Gives an attempt that must have each term: as the best translation so far has it, or as the glossary does."""
    best, forms = next(iter(attempt.sentence.candidates), ""), []
    for term in terms:
        own = [form for target in term.targets for form in (target, target[0].upper() + target[1:])]
        forms.append(list(dict.fromkeys(filter(None, [term.found_in(best), *own]))))
    kept = attempt.search.model_dump(include={"max_length_ratio", "int8"})
    kept["length_penalty"] = min(attempt.search.length_penalty, _TERM_LENGTH_PENALTY)
    return Attempt(attempt.sentence, _TermSearch(candidates=_TERM_BEAMS, **kept), "terms", forms)


def worth_having(
    candidates: Iterable[tuple[str, list[Fault]]], terms: Sequence[Term], earlier: Sequence[str]
) -> list[tuple[str, list[Fault]]]:
    """Sifts what a search for terms has found. For a term's sake, a model may invent a compound or drop a clause."""

    def compounds(text: str) -> int:
        return sum(len(term.found_in(text) or "") > max(map(len, term.targets)) + _LONGEST_ENDING for term in terms)

    shortest = _KEPT_LENGTH * len(earlier[0]) - _SPARE_CHARACTERS if earlier else 0
    sound = (
        each for each in candidates if {"missing_term", "invented"}.isdisjoint(each[1]) and len(each[0]) >= shortest
    )
    return sorted(sound, key=lambda each: compounds(each[0]))


def sampling(search: Search) -> Search:
    """Gives a search that is varied enough to escape a fault, and yet likely."""
    kept = search.model_dump(include={"max_length_ratio", "int8"})
    return Search(method="sample", candidates=8, top_k=10, temperature=0.8, **kept)
