"""What the decode loop needs of a key-value cache, whose layout is all that differs between a CPU and a GPU."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rlmt.decoding.request import Request
from rlmt.decoding.strategy import Ended, Strategy
from rlmt.models.family import KeysAndValues
from rlmt.models.frozen import FrozenModel
from rlmt.models.packed import PackedForest, PackedSources
from rlmt.models.tree import Indices, build_forest

# A cache plans for this many tokens in each row. Longer sources get fewer rows, which bounds its memory.
TOKENS_PER_ROW = 64


@dataclass(frozen=True)
class Sequences:
    """The keys and values of sequences that lie end to end, perhaps with spare tokens after the last."""

    states: KeysAndValues
    lengths: Indices

    def present(self) -> np.ndarray:
        """Says which places of [sequences, longest] hold a token."""
        return np.arange(self.lengths.max()) < self.lengths[:, None]


@dataclass(frozen=True)
class Prefill:
    """What the model has computed of some requests before their first step."""

    sources: Sequences
    prompts: Sequences
    """All that the decoder reads before the translation, but the last token."""
    tokens: Indices
    """That last token, which is the first step's input."""

    @classmethod
    def of(cls, model: FrozenModel, requests: Sequence[Request]) -> "Prefill":
        """Runs one packed pass over the sources, and one over the prompts."""
        family, sources = model.family, [request.source for request in requests]
        prompts = [family.prefix(source) for source in sources]
        lengths = np.array([len(prompt) - 1 for prompt in prompts])
        packed = PackedSources(family, sources, model.dtype) if family.has_encoder else None
        encoded = Sequences(packed.memory, packed.lengths) if packed else Sequences([], np.zeros_like(lengths))
        # Where there is nothing to store, the states only tell a cache how many layers it needs, and how wide.
        states = encoded.states
        if lengths.any() or not states:
            forest = build_forest([[prompt[:-1] if lengths.any() else prompt] for prompt in prompts])
            layout = PackedForest(family, forest, packed, model.dtype)
            layout.recorded = states = []
            family.decode(layout)
        return cls(encoded, Sequences(states, lengths), np.array([prompt[-1] for prompt in prompts]))


class Cache(ABC):
    """The requests that are being decoded, with their keys and values."""

    max_searches: int
    """How many different searches can be under way at once."""

    def __init__(self, model: FrozenModel) -> None:
        self.model = model

    @property
    @abstractmethod
    def strategies(self) -> list[Strategy]:
        """One for each search that is under way."""

    @property
    @abstractmethod
    def rows(self) -> int:
        """How many rows its requests take."""

    @abstractmethod
    def tokens_with(self, rows: int, longest: int) -> int:
        """Counts the tokens to plan for, if it took `rows` more, with sources of up to `longest` tokens."""

    @abstractmethod
    def admit(self, strategy: Strategy, prefill: Prefill) -> None:
        """Adds the requests of a new strategy."""

    @abstractmethod
    def decode(self) -> Ended:
        """Takes a step, or a few, and returns the requests that ended."""

    @abstractmethod
    def clear(self) -> None:
        """Drops every request."""
