"""Beam search for translations that hold given terms, by dynamic beam allocation (Post and Vilar 2018).

Beams compete only with those that have come as far with the terms. So a beam can wait for the place where a term fits,
and is not pushed out by one that has put it in early, nor the other way round.
"""

from collections.abc import Sequence
from itertools import islice

import torch
from torch import Tensor

from rlmt.decoding.beam import DEAD, BeamSearch
from rlmt.decoding.request import Request
from rlmt.decoding.strategy import reordered
from rlmt.decoding.vocabulary import top_tokens
from rlmt.models.types import Specials

# A request has room for this many forms of terms. More would serve denser sentences, and slow every step.
_FORMS = 16
# The progress of a term that is there: more than any count of its tokens.
_THERE = 1 << 10


class ConstrainedBeamSearch(BeamSearch):
    """Lets a hypothesis end only once it holds one form of each of its request's `terms`."""

    def __init__(self, requests: Sequence[Request], specials: Specials, device: torch.device) -> None:
        super().__init__(requests, specials, device)
        forms = torch.zeros(len(requests), _FORMS, self.positions, dtype=torch.int64)
        sizes, owners = torch.zeros(2, len(requests), _FORMS, dtype=torch.int64)
        for row, request in enumerate(requests):
            # Each term's first form comes before any second one.
            ranked = sorted((rank, term, ids) for term, own in enumerate(request.terms) for rank, ids in enumerate(own))
            fitting = (each for each in ranked if len(each[2]) < request.max_tokens)
            for place, (_, term, ids) in enumerate(islice(fitting, _FORMS)):
                forms[row, place, : len(ids)], sizes[row, place], owners[row, place] = torch.tensor(ids), len(ids), term
        self.forms, self.sizes, self.owners = forms.to(device), sizes.to(device), owners.to(device)
        """Each form's tokens, their number, and its term. A spare form has none."""
        self.matched = torch.zeros_like(self.sizes).repeat(1, self.search.candidates)
        """How many of each form's tokens each beam ends with, or all once it has had the form."""

    def advance(self, logits: Tensor, rows: Tensor) -> None:
        logprobs, ids = (each[rows] for each in top_tokens(logits, self.shortlist, self.search.temperature))
        matched = self.matched.view(*rows.shape, _FORMS)
        wanted = self.forms.gather(2, matched.mT).mT
        own = logits[rows[..., None], torch.cat([ids[..., :1], wanted], -1)].float() / self.search.temperature
        forced = logprobs[..., :1] + own[..., 1:] - own[..., :1]
        ids, logprobs = torch.cat([ids, wanted], -1), torch.cat([logprobs, forced], -1)

        is_open = self._progress(matched) < _THERE
        is_offered = torch.cat([torch.ones_like(ids[..., :-_FORMS], dtype=torch.bool), is_open], -1)
        is_repeat = ((ids[..., None] == ids[..., None, :]) & is_offered[..., None, :]).tril(-1).any(-1)
        is_early_end = (ids[..., None] == self.ends[:, None, None]).any(-1) & is_open.any(-1, keepdim=True)
        logprobs = logprobs.masked_fill(~is_offered | is_repeat | is_early_end, DEAD)
        own_rows = torch.arange(rows.numel(), device=rows.device).view_as(rows)
        self.choose(logprobs.flatten(0, 1), ids.flatten(0, 1), own_rows)
        matched.copy_(self._extended(reordered(matched, self.parents), self.newest))
        # Beams that lack a term cannot end, and would keep the search going until it has a full list of others.
        best = self.scores.amax(-1, keepdim=True) / self.lengths[:, None].float() ** self.search.length_penalty
        self.live.logical_and_(best > self.final_scores[:, :1])

    def _ranked(self, tokens: Tensor, scores: Tensor) -> Tensor:
        """Puts the best of each bank first, the furthest bank ahead, then the second best of each, and so on."""
        requests, beams = self.live.shape
        matched = self.matched.view(requests, beams, 1, _FORMS).expand(-1, -1, tokens.shape[1] // beams, -1)
        progress = self._progress(self._extended(matched.flatten(1, 2), tokens))
        is_first = ~(self.owners[..., None] == self.owners[:, None]).tril(-1).any(-1)
        order = scores.argsort(dim=-1, descending=True, stable=True)
        banks = (progress * is_first[:, None]).sum(-1).gather(1, order)
        places = (banks[..., None] == banks[:, None]).tril(-1).sum(-1)
        turns = (places * (_THERE * _FORMS + 1) - banks).masked_fill(scores.gather(1, order) == DEAD, 1 << 40)
        # With more banks than beams, the likeliest beam of all would lose its place.
        turns[:, 0] = -_THERE * _FORMS
        return order.gather(1, turns.argsort(dim=-1, stable=True))

    def _extended(self, matched: Tensor, tokens: Tensor) -> Tensor:
        """Gives `matched`, [requests, any, forms], after one more token each."""
        goes_on = self.forms.gather(2, matched.mT).mT == tokens[..., None]
        starts = self.forms[:, None, :, 0] == tokens[..., None]
        return torch.where(matched == self.sizes[:, None], matched, torch.where(goes_on, matched + 1, starts.long()))

    def _progress(self, matched: Tensor) -> Tensor:
        """Gives for each form how many tokens of its term are matched, or `_THERE`. A spare form is there."""
        is_used = self.sizes[:, None] > 0
        own = torch.where(matched == self.sizes[:, None], _THERE, matched) * is_used
        is_same_term = (self.owners[..., None] == self.owners[:, None])[:, None]
        return torch.where(is_used, (own[..., None, :] * is_same_term).amax(-1), _THERE)
