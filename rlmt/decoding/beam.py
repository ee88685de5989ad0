"""Beam search, and diverse beam search (Vijayakumar et al. 2016), of which it is the case with one group.

Groups take turns at each step. A group ranks its continuations by log-probability, less a penalty for tokens that
earlier groups chose at this step. The penalty steers that choice only, and is not carried in the score.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from rlmt.decoding.prefixes import Prefixes
from rlmt.decoding.request import Hypothesis, Request
from rlmt.decoding.vocabulary import top_tokens
from rlmt.models.tree import Indices


class BeamSearch:
    """A `Strategy` that keeps each request's best prefixes. Its beams are [requests, beam groups, width]."""

    def __init__(self, requests: Sequence[Request], prefixes: Prefixes) -> None:
        self._search = search = requests[0].search
        self._prefixes = prefixes
        self._groups = (search.teams or search.candidates) if search.method == "diverse_beam" else 1
        self._width = search.candidates // self._groups
        self._limits = np.array([request.max_tokens for request in requests])
        # Every beam may propose each end token, and `width` others must remain to go on.
        self._proposals = self._width * (1 + len(prefixes.specials.ends))
        # Earlier groups can push down at most one token per beam of theirs.
        self.shortlist = self._proposals + search.candidates - self._width + len(prefixes.specials.banned)
        shape = len(requests), self._groups, self._width
        self._rows = np.broadcast_to(np.arange(len(requests))[:, None, None], shape).copy()
        self._scores = np.full(shape, -np.inf, dtype=np.float32)
        self._scores[:, :, 0] = 0
        self._done: list[list[list[tuple[float, Hypothesis]]]] = [[[] for _ in range(self._groups)] for _ in requests]
        self._score_to_beat = np.full(shape[:2], -np.inf)

    def advance(self, logits: Tensor) -> None:
        self.choose(*(column.cpu().numpy() for column in top_tokens(logits, self.shortlist, self._search.temperature)))

    def choose(self, top_logprobs: NDArray[np.float32], top_ids: Indices) -> None:
        """Extends the prefixes by a token, from each row's likeliest ones, given as [rows, shortlist]."""
        prefixes, width = self._prefixes, self._width
        rows, tokens, logprobs, scores = self._propose(top_logprobs, top_ids)
        length = prefixes.length + 1
        normaliser = length**self._search.length_penalty
        ending = prefixes.ends(tokens) | (length >= self._limits)[:, None, None]

        for place in map(tuple, np.argwhere((ending & np.isfinite(scores))[:, :, :width])):
            hypothesis = prefixes.close(rows[place], tokens[place], logprobs[place])
            self._finish(place[0], place[1], scores[place] / normaliser, hypothesis)

        going_on = ending.argsort(-1, kind="stable")[:, :, :width]
        take = partial(np.take_along_axis, indices=going_on, axis=-1)
        self._scores = take(np.where(ending, -np.inf, scores))
        # As in transformers, a group stops once its best live beam, ended now, would not make its list.
        self._scores[self._scores.max(-1) / normaliser <= self._score_to_beat] = -np.inf
        live = np.isfinite(self._scores)
        self._rows[:] = 0
        self._rows[live] = prefixes.extend(take(rows)[live], take(tokens)[live], take(logprobs)[live])

    def results(self, request: int) -> list[Hypothesis]:
        """Returns the request's hypotheses, best first."""
        scored = [entry for group in self._done[request] for entry in group]
        return [hypothesis for _, hypothesis in sorted(scored, key=lambda entry: -entry[0])]

    def _propose(
        self, top_logprobs: NDArray[np.float32], top_ids: Indices
    ) -> tuple[Indices, Indices, NDArray[np.float32], NDArray[np.float32]]:
        """Returns the best continuations' rows, tokens, log-probs and scores, as [requests, groups, proposals]."""
        search, width = self._search, self._width
        for token in self._prefixes.specials.banned:
            top_logprobs[top_ids == token] = -np.inf
        flat = len(self._rows), self._groups, -1
        tokens, logprobs = top_ids[self._rows].reshape(flat), top_logprobs[self._rows]
        scores = (self._scores[..., None] + logprobs).reshape(flat)

        best = np.empty((*flat[:2], min(self._proposals, scores.shape[-1])), dtype=np.int64)
        taken = np.full((len(self._rows), search.candidates), -1)
        requests = np.arange(len(self._rows))[:, None]
        for group in range(self._groups):
            repeats = (tokens[:, group, :, None] == taken[:, None, : group * width]).sum(-1)
            best[:, group] = (search.diversity * repeats - scores[:, group]).argsort(kind="stable")[:, : best.shape[-1]]
            chosen = requests, group, best[:, group, :width]
            taken[:, group * width : (group + 1) * width] = np.where(np.isfinite(scores[chosen]), tokens[chosen], -1)

        return (
            np.take_along_axis(self._rows, best // top_ids.shape[1], -1),
            np.take_along_axis(tokens, best, -1),
            np.take_along_axis(logprobs.reshape(flat), best, -1),
            np.take_along_axis(scores, best, -1),
        )

    def _finish(self, request: int, group: int, score: float, hypothesis: Hypothesis) -> None:
        done = self._done[request][group]
        done.append((score, hypothesis))
        done.sort(key=lambda entry: -entry[0])
        del done[self._width :]
        if len(done) == self._width:
            self._score_to_beat[request, group] = done[-1][0]
