"""What sampling and beam search share: the candidates of a batch of requests, as tensors on the model's device."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from rlmt.decoding.buffers import Buffers
from rlmt.decoding.request import Hypothesis, Request
from rlmt.models.types import Specials

Ended = list[tuple[Request, list[Hypothesis]]]


class Strategy(ABC):
    """A search for requests that share its settings. Each request has its own length, so they can join at any step.

    `advance` changes the tensors in place and never reads them, so a GPU can run ahead of the host. In every tensor
    the first dimension is the request, and a third is the output position. A request of all zeros is a dead one.
    """

    def __init__(self, requests: Sequence[Request], specials: Specials, device: torch.device) -> None:
        self.search, self.specials = requests[0].search, specials
        self.requests: dict[int, Request] = dict(enumerate(requests))
        """Those that have yet to be collected, by their index in the tensors."""
        shape = len(requests), self.search.candidates
        self.limits = torch.tensor([request.max_tokens for request in requests], device=device)
        self.ends = torch.tensor(specials.ends, device=device).repeat(len(requests), 1)
        self.lengths = torch.zeros_like(self.limits)
        self.live = torch.ones(shape, dtype=torch.bool, device=device)
        self.parents = torch.arange(shape[1], device=device).repeat(shape[0], 1)
        """The candidate that each one extended at the last step."""
        self.newest = torch.zeros_like(self.parents)
        """The token that it was extended by."""
        self.final_lengths = torch.zeros_like(self.parents)
        self.tokens = torch.zeros(*shape, self.positions, dtype=torch.int32, device=device)
        self.logprobs = torch.zeros(*shape, self.positions, device=device)

    @property
    def positions(self) -> int:
        """The output positions to keep. A request that has ended goes on writing to a spare last one."""
        return 1 + max(request.max_tokens for request in self.requests.values())

    @abstractmethod
    def advance(self, logits: Tensor, rows: Tensor) -> None:
        """Extends the candidates by a token. `rows` are their rows of the logits, as [requests, candidates]."""

    def collect(self) -> Ended:
        """Returns the requests that have ended since the last call. It waits for the device."""
        going = self.live.any(-1).tolist()
        ended = [index for index in self.requests if not going[index]]
        if not ended:
            return []
        chosen = torch.tensor(ended, device=self.live.device)
        lengths = self.final_lengths[chosen].cpu().numpy()
        # A search may keep its live prefixes after its finished ones.
        part = chosen, slice(self.search.candidates), slice(lengths.max())
        tokens, logprobs = self.tokens[part].cpu().numpy(), self.logprobs[part].cpu().numpy()
        results, ends = [], self.specials.ends
        for place, index in enumerate(ended):
            rows = zip(tokens[place].tolist(), logprobs[place].tolist(), lengths[place].tolist(), strict=True)
            found = [Hypothesis(ids[:stop], own[:stop], ids[stop - 1] in ends) for ids, own, stop in rows if stop]
            results.append((self.requests.pop(index), self._in_order(found)))
        return results

    def regroup(self, added: Sequence["Strategy"], buffers: Buffers) -> None:
        """Moves the uncollected requests to the front, followed by those of `added`."""
        parts = [(each, buffers.indices(each.requests)) for each in (self, *added)]
        self.requests = dict(enumerate(request for each, _ in parts for request in each.requests.values()))
        count, positions = buffers.padded_count(len(self.requests)), buffers.padded(self.positions)
        for name, tensor in list(vars(self).items()):
            if isinstance(tensor, Tensor):
                shape = [count, *tensor.shape[1:]]
                shape[2:3] = [positions] * (tensor.ndim > 2)
                setattr(self, name, buffers.join(name, [getattr(each, name)[kept] for each, kept in parts], shape))

    def _in_order(self, hypotheses: list[Hypothesis]) -> list[Hypothesis]:
        return hypotheses

    def _is_last(self, tokens: Tensor) -> Tensor:
        """Says which of [requests, any] tokens would end their candidates."""
        return (tokens[..., None] == self.ends[:, None]).any(-1) | (self.lengths + 1 >= self.limits)[:, None]

    def _append(self, tokens: Tensor, logprobs: Tensor) -> None:
        """Writes a token to each row of the history. Call it before `live` changes."""
        position = self.lengths[:, None, None].expand(*tokens.shape, 1)
        self.tokens.scatter_(2, position, tokens[..., None].int())
        self.logprobs.scatter_(2, position, logprobs[..., None])
        self.lengths.add_(self.live.any(-1))


def reordered(values: Tensor, order: Tensor) -> Tensor:
    """Returns the rows of [requests, rows, width] that `order`, [requests, any], names for each request."""
    starts = torch.arange(0, len(values) * values.shape[1], values.shape[1], device=values.device)
    return values.flatten(0, 1).index_select(0, (order + starts[:, None]).flatten()).unflatten(0, order.shape)
