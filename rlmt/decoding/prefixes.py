"""The prefixes that a search is extending, and what a search must do with them."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from rlmt.decoding.request import Hypothesis
from rlmt.models.tree import Indices
from rlmt.models.types import Specials


class Prefixes:
    """A sub-batch's distinct live prefixes, ordered by request. `tokens` and `logprobs` are [rows, length]."""

    def __init__(self, requests: int, specials: Specials) -> None:
        self.specials = specials
        self.owners = np.arange(requests)
        self.parents = np.arange(requests)
        """Each row's row at the step before."""
        self.tokens = np.empty((requests, 0), dtype=np.int64)
        self.logprobs = np.empty((requests, 0), dtype=np.float32)

    def __len__(self) -> int:
        return len(self.owners)

    @property
    def length(self) -> int:
        return self.tokens.shape[1]

    def ends(self, tokens: Indices) -> NDArray[np.bool_]:
        return (tokens[..., None] == self.specials.ends).any(-1)

    def close(self, row: int, token: int, logprob: float) -> Hypothesis:
        """Returns the hypothesis that ends this row with `token`."""
        tokens, logprobs = [*self.tokens[row].tolist(), int(token)], [*self.logprobs[row].tolist(), float(logprob)]
        return Hypothesis(tokens, logprobs, finished=tokens[-1] in self.specials.ends)

    def extend(self, rows: Indices, tokens: Indices, logprobs: NDArray[np.float32]) -> Indices:
        """Replaces the rows by these continuations, equal ones merged. Returns the new row of each."""
        _, first, new_rows = np.unique(rows << 32 | tokens, return_index=True, return_inverse=True)
        self.parents = rows[first]
        self.owners = self.owners[self.parents]
        self.tokens = np.column_stack([self.tokens[self.parents], tokens[first]])
        self.logprobs = np.column_stack([self.logprobs[self.parents], logprobs[first]])
        return new_rows


class Strategy(Protocol):
    """A search, which decides how prefixes go on and when they end."""

    def advance(self, logits: Tensor) -> None:
        """Extends the prefixes by a token, from their [rows, vocabulary] logits. A request without rows is done."""

    def results(self, request: int) -> list[Hypothesis]: ...
