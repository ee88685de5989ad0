"""Pure, top-k and top-p sampling."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rlmt.decoding.request import Request
from rlmt.decoding.strategy import Strategy
from rlmt.decoding.vocabulary import draw_index, draw_tokens, top_tokens
from rlmt.models.types import Specials


class Sampling(Strategy):
    """Draws each candidate from random numbers of its own, which are the same on every device."""

    def __init__(self, requests: Sequence[Request], specials: Specials, device: torch.device) -> None:
        super().__init__(requests, specials, device)
        uniforms = np.empty((*self.tokens.shape, 2))
        for request, own in zip(requests, uniforms, strict=True):
            for index, numbers in enumerate(own):
                np.random.default_rng([*request.seed, index]).random(out=numbers)
        self.uniforms = torch.as_tensor(uniforms, device=device)

    def advance(self, logits: Tensor, rows: Tensor) -> None:
        uniforms = self.uniforms.gather(2, self.lengths.view(-1, 1, 1, 1).expand(*rows.shape, 1, 2))
        logprobs, tokens = (each.view_as(rows) for each in self._draw(logits, rows.flatten(), uniforms.view(-1, 2)))
        ending = self._is_last(tokens)
        self._append(tokens, logprobs)
        self.newest.copy_(tokens)
        self.final_lengths.add_(self.live)
        self.live.logical_and_(~ending)

    def _draw(self, logits: Tensor, rows: Tensor, uniforms: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the log-probability and id of one token for each of `rows`, from [samples, 2] uniforms."""
        search = self.search
        if search.top_k is None and search.top_p in (None, 1):
            return draw_tokens(logits, rows, uniforms, search.temperature)
        logprobs, tokens = self._shortlist(logits)
        weights = logprobs.exp()
        if search.top_p is not None:
            weights = weights * (weights.cumsum(-1) - weights < search.top_p)
        places = draw_index(weights[rows], uniforms[:, 0])[:, 0]
        return logprobs[rows, places], tokens[rows, places]

    def _shortlist(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Returns [rows, k] log-probabilities and ids: the top k, or enough to hold every row's nucleus.

        A nucleus without top-k has no fixed size, so that search alone waits for the device at each step.
        """
        count, nucleus = self.search.top_k or 64, self.search.top_p or 1
        while True:
            logprobs, tokens = top_tokens(logits, count, self.search.temperature, among_all=not self.search.top_k)
            if self.search.top_k or count >= logits.shape[1] or logprobs.exp().sum(-1).min() >= nucleus:
                return logprobs, tokens
            count *= 16
