"""Pure, top-k and top-p sampling."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rlmt.decoding.prefixes import Prefixes
from rlmt.decoding.request import Hypothesis, Request
from rlmt.decoding.vocabulary import draw_index, draw_tokens, top_tokens


class Sampling:
    """A `Strategy` that draws each candidate from random numbers of its own. Equal prefixes share a row."""

    def __init__(self, requests: Sequence[Request], prefixes: Prefixes) -> None:
        self._search, self._prefixes = requests[0].search, prefixes
        count = self._search.candidates
        self._limits = np.repeat([request.max_tokens for request in requests], count)
        self._uniforms = np.stack(
            [
                np.random.default_rng([*request.seed, index]).random((self._limits.max(), 2))
                for request in requests
                for index in range(count)
            ]
        )
        self._live = np.arange(len(requests) * count)
        self._rows = self._live // count
        self._done: dict[int, Hypothesis] = {}

    def advance(self, logits: Tensor) -> None:
        prefixes = self._prefixes
        uniforms = torch.as_tensor(self._uniforms[self._live, prefixes.length], device=logits.device)
        drawn = self._draw(logits, torch.as_tensor(self._rows, device=logits.device), uniforms)
        logprobs, tokens = (column.cpu().numpy() for column in drawn)
        ending = prefixes.ends(tokens) | (prefixes.length + 1 >= self._limits[self._live])
        for index in np.flatnonzero(ending):
            self._done[self._live[index]] = prefixes.close(self._rows[index], tokens[index], logprobs[index])
        self._live = self._live[~ending]
        self._rows = prefixes.extend(self._rows[~ending], tokens[~ending], logprobs[~ending])

    def results(self, request: int) -> list[Hypothesis]:
        count = self._search.candidates
        return [self._done[request * count + index] for index in range(count)]

    def _draw(self, logits: Tensor, rows: Tensor, uniforms: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the log-probability and id of one token for each of `rows`, from [samples, 2] uniforms."""
        search = self._search
        if search.top_k is None and search.top_p in (None, 1):
            return draw_tokens(logits, rows, uniforms, search.temperature)
        logprobs, tokens = self._shortlist(logits)
        weights = logprobs.exp()
        if search.top_p is not None:
            weights = weights * (weights.cumsum(-1) - weights < search.top_p)
        places = draw_index(weights[rows], uniforms[:, 0])[:, 0]
        return logprobs[rows, places], tokens[rows, places]

    def _shortlist(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Returns [rows, k] log-probabilities and ids: the top k, or enough to hold every row's nucleus."""
        count, nucleus = self._search.top_k or 64, self._search.top_p or 1
        while True:
            logprobs, tokens = top_tokens(logits, count, self._search.temperature, among_all=not self._search.top_k)
            if self._search.top_k or count >= logits.shape[1] or logprobs.exp().sum(-1).min() >= nucleus:
                return logprobs, tokens
            count *= 16
