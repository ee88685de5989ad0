"""Beam search, and diverse beam search (Vijayakumar et al. 2016), of which it is the case with one group.

Groups take turns at each step. A group ranks its continuations by log-probability, less a penalty for tokens that
earlier groups chose at this step. The penalty steers that choice only, and is not carried in the score.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from rlmt.decoding.request import Hypothesis, Request
from rlmt.decoding.strategy import Strategy, reordered
from rlmt.decoding.vocabulary import top_tokens
from rlmt.models.types import Specials

DEAD = -torch.inf
# A base LLM has hundreds of end tokens. Making room for more costs time, and saves only beams that rank below them all.
_MOST_ENDS = 8


class BeamSearch(Strategy):
    """Keeps each request's best prefixes. Its history has rows for finished hypotheses, then rows for beams."""

    def __init__(self, requests: Sequence[Request], specials: Specials, device: torch.device) -> None:
        super().__init__(requests, specials, device)
        search = self.search
        self._groups = (search.teams or search.candidates) if search.method == "diverse_beam" else 1
        self._width = search.candidates // self._groups
        # Every beam may propose each end token, and `width` others must remain to go on.
        self._proposals = self._width * (1 + min(len(specials.ends), _MOST_ENDS))
        # Earlier groups can push down at most one token per beam of theirs.
        self.shortlist = self._proposals + search.candidates - self._width + len(specials.banned)
        self.tokens, self.logprobs = self.tokens.repeat(1, 2, 1), self.logprobs.repeat(1, 2, 1)
        self.live = self.parents % self._width == 0
        self.scores = torch.zeros(self.live.shape, device=device)
        self.final_scores = torch.full_like(self.scores, DEAD)

    def prefixes(self, request: int) -> dict[int, tuple[int, ...]]:
        """Returns the tokens of each live beam, by its index."""
        beams = self.tokens[request, self.search.candidates :, : self.lengths[request]].tolist()
        return {beam: tuple(beams[beam]) for beam, live in enumerate(self.live[request].tolist()) if live}

    def advance(self, logits: Tensor, rows: Tensor) -> None:
        self.choose(*top_tokens(logits, self.shortlist, self.search.temperature), rows)

    def choose(self, top_logprobs: Tensor, top_ids: Tensor, rows: Tensor) -> None:
        """Extends the beams by a token, from each row's likeliest ones, given as [rows, shortlist]."""
        width, count = self._width, self.search.candidates
        beams, tokens, logprobs, scores = self._propose(top_logprobs, top_ids, rows)
        ending = self._is_last(tokens.flatten(1)).view_as(tokens)
        length = (self.lengths + 1)[:, None, None]
        normaliser = length.float() ** self.search.length_penalty

        # The hypotheses that end now compete with those that ended before.
        old_scores, old_lengths = self._by_group(self.final_scores), self._by_group(self.final_lengths)
        new_scores = torch.where(ending, scores / normaliser, DEAD)[..., :width]
        final_scores, kept = torch.cat([old_scores, new_scores], -1).sort(dim=-1, descending=True, stable=True)
        final_scores, kept = final_scores[..., :width], kept[..., :width]
        final_lengths = torch.cat([old_lengths, length.expand_as(old_lengths)], -1).gather(-1, kept)
        old_rows = torch.arange(count, device=rows.device).view(1, -1, width).expand_as(old_lengths)
        final_rows = torch.cat([old_rows, count + beams[..., :width]], -1).gather(-1, kept)

        going_on = ending.byte().argsort(dim=-1, stable=True)[..., :width]
        parents, scores = beams.gather(-1, going_on), torch.where(ending, DEAD, scores).gather(-1, going_on)
        # As in transformers, a group stops once its best live beam, ended now, would not make its list.
        hopeful = scores.amax(-1, keepdim=True) / normaliser > final_scores[..., -1:]

        order = torch.cat([final_rows, count + parents], 1).flatten(1)
        self.tokens.copy_(reordered(self.tokens, order))
        self.logprobs.copy_(reordered(self.logprobs, order))
        # An older hypothesis gets a token too, which lies beyond its length.
        tokens, logprobs = (
            torch.cat([each.gather(-1, kept % width), each.gather(-1, going_on)], 1).flatten(1)
            for each in (tokens, logprobs)
        )
        self._append(tokens, logprobs)
        self.newest.copy_(tokens[:, count:])
        self.parents.copy_(parents.flatten(1))
        self.scores.copy_(scores.flatten(1))
        self.live.copy_((hopeful & (scores > DEAD)).flatten(1))
        self.final_scores.copy_(final_scores.flatten(1))
        self.final_lengths.copy_((final_lengths * (final_scores > DEAD)).flatten(1))

    def _by_group(self, values: Tensor) -> Tensor:
        return values.view(len(values), self._groups, -1)

    def _propose(self, top_logprobs: Tensor, top_ids: Tensor, rows: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Returns the best continuations' beams, tokens, log-probs and scores, as [requests, groups, proposals]."""
        for token in self.specials.banned:
            top_logprobs = top_logprobs.masked_fill(top_ids == token, DEAD)
        tokens, logprobs = top_ids[rows], top_logprobs[rows]
        scores = torch.where(self.live[..., None], self.scores[..., None] + logprobs, DEAD)
        tokens, logprobs, scores = map(self._by_group, (tokens, logprobs, scores))

        ranks: list[Tensor] = []
        taken: list[Tensor] = []
        choosable = tokens.masked_fill(scores == DEAD, -1)
        for own_tokens, own_scores, choices in zip(
            *(each.unbind(1) for each in (tokens, scores, choosable)), strict=True
        ):
            if taken:
                repeats = (own_tokens[..., None] == torch.cat(taken, -1)[:, None]).sum(-1)
                own_scores = own_scores.sub(repeats, alpha=self.search.diversity)
            ranks.append(self._ranked(own_tokens, own_scores)[:, : self._proposals])
            taken.append(choices.gather(-1, ranks[-1][:, : self._width]))
        best = torch.stack(ranks, 1)
        first_beams = torch.arange(0, self.search.candidates, self._width, device=rows.device)[:, None]
        beams = first_beams + best // top_ids.shape[1]
        return beams, tokens.gather(-1, best), logprobs.gather(-1, best), scores.gather(-1, best)

    def _ranked(self, tokens: Tensor, scores: Tensor) -> Tensor:
        """Orders a group's continuations, [requests, beams x shortlist], by their claim to a place."""
        return scores.argsort(dim=-1, descending=True, stable=True)

    def _in_order(self, hypotheses: list[Hypothesis]) -> list[Hypothesis]:
        if self._groups == 1:
            return hypotheses
        return sorted(hypotheses, key=lambda each: -sum(each.logprobs) / len(each.tokens) ** self.search.length_penalty)
