"""What the decoder takes and gives."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

# Decoding runs wherever torch and transformers are, without the libraries that the settings need.
if TYPE_CHECKING:
    from rlmt.config.search import Search


@dataclass(frozen=True, eq=False)
class Request:
    """The token ids of one source, and how to search for its translations."""

    source: Sequence[int]
    search: "Search"
    max_tokens: int
    seed: tuple[int, ...] = (0,)
    """With a sample's index, this alone decides its draws, whatever else is in the batch."""
    terms: Sequence[Sequence[Sequence[int]]] = ()
    """What a translation must hold: each term's forms, as tokens. All requests of a search have some, or none."""


@dataclass(frozen=True)
class Hypothesis:
    """One decoded translation."""

    tokens: list[int]
    """The ids, without the start token, and with the end token if `finished`."""
    logprobs: list[float]
    """Each token's, after temperature and top-k. Top-p and the diversity penalty do not change them."""
    finished: bool
