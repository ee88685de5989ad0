"""The cache for a GPU, which never waits for the host: shapes are static, and dead rows are masked.

Each request has a row of places. Its prompt comes first, and each step adds a place for every candidate. Nothing is
reordered when beams fork: a mask marks each candidate's ancestors, and attention is one dense product.
"""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from rlmt.decoding.buffers import StaticBuffers
from rlmt.decoding.cache import Cache, Prefill, Sequences
from rlmt.decoding.graphs import Graphs
from rlmt.decoding.strategy import Ended, Strategy, reordered
from rlmt.models.attention import HIDDEN, attend
from rlmt.models.frozen import FrozenModel

# More steps between the host's looks leave the device idle less often, and compute ended requests for longer.
STEPS_PER_LOOK = 4
# A batch starts with places for this many steps. More make it grow less often, and its first steps slower.
_FIRST_STEPS = 16

State = dict[str, Tensor]
"""A batch's tensors by name, each with a row for every request:

inputs                          [requests, candidates], the next step's input
position, filled                [requests], that input's position, and its first place
seen                            [requests, candidates, places], whether a place holds an ancestor
key_positions                   [requests, places]
keys0, values0, ...             [requests, places, heads x head size], for each layer
source_seen                     [requests, 1, source places]
source_keys0, source_values0    [requests, source places, heads x head size], for each layer
"""


def _in_rows(sequences: Sequences, prefix: str, model: FrozenModel) -> State:
    """Gives each sequence a row of its own."""
    present = sequences.present()
    places = torch.as_tensor(np.where(present, present.cumsum().reshape(present.shape) - 1, 0), device=model.device)
    state = {f"{prefix}seen": torch.as_tensor(present, device=model.device)[:, None]}
    for layer, (key, value) in enumerate(sequences.states):
        state[f"{prefix}keys{layer}"] = key[places].to(model.dtype)
        state[f"{prefix}values{layer}"] = value[places].to(model.dtype)
    return state


def _first_state(prefill: Prefill, candidates: int, model: FrozenModel) -> State:
    state = _in_rows(prefill.sources, "source_", model) | _in_rows(prefill.prompts, "", model)
    requests, _, places = state["seen"].shape
    state["seen"] = state["seen"].expand(-1, candidates, -1)
    state["key_positions"] = torch.arange(places, device=model.device).expand(requests, -1)
    state["position"] = state["filled"] = torch.as_tensor(prefill.prompts.lengths, device=model.device)
    state["inputs"] = torch.as_tensor(prefill.tokens, device=model.device)[:, None].expand(-1, candidates)
    return state


class _Step:
    """One forward pass's input: every candidate of every request, alive or not."""

    def __init__(self, model: FrozenModel, state: State) -> None:
        self._family, self._state, self.dtype = model.family, state, model.dtype
        seen, position = state["seen"], state["position"][:, None]
        requests, candidates, places = seen.shape
        self.tokens, self.positions = state["inputs"].flatten(), position.expand(-1, candidates).flatten()
        new = state["filled"][:, None] + torch.arange(candidates, device=seen.device)
        self._new = (new + places * torch.arange(requests, device=seen.device)[:, None]).flatten()
        seen.scatter_(2, new[..., None], True)
        offsets = state["key_positions"].scatter_(1, new, position.expand_as(new)) - position

        zero = torch.zeros((), dtype=self.dtype, device=seen.device)
        bias = self._family.position_bias(offsets.flatten(), decoder=True)
        bias = zero if bias is None else bias.to(self.dtype).view(requests, 1, places, -1).movedim(3, 1).contiguous()
        self._biases: dict[int | None, Tensor] = {None: torch.where(seen[:, None], bias, HIDDEN).contiguous()}
        for window in set(self._family.windows.values()):
            self._biases[window] = self._biases[None].masked_fill((offsets <= -window)[:, None, None], HIDDEN)
        self._source_bias = torch.where(state["source_seen"][:, None], zero, HIDDEN)

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        keys, values = self._state[f"keys{layer}"], self._state[f"values{layer}"]
        keys.flatten(0, 1).index_copy_(0, self._new, key.to(self.dtype))
        values.flatten(0, 1).index_copy_(0, self._new, value.to(self.dtype))
        return self._attend(query, keys, values, self._biases[self._family.windows.get(layer)])

    def attend_source(self, layer: int, query: Tensor) -> Tensor:
        keys, values = self._state[f"source_keys{layer}"], self._state[f"source_values{layer}"]
        return self._attend(query, keys, values, self._source_bias)

    def _attend(self, query: Tensor, keys: Tensor, values: Tensor, bias: Tensor) -> Tensor:
        parts = query.to(self.dtype).unflatten(0, (len(keys), -1)), keys, values
        queries, keys, values = (part.unflatten(2, (self._family.heads, -1)).transpose(1, 2) for part in parts)
        return attend(queries, keys, values, bias, 0, self._family.attention_cap).transpose(1, 2).reshape(query.shape)


def step(model: FrozenModel, state: State, strategy: Strategy) -> None:
    """Decodes one token of every candidate. It only changes tensors in place, so it can run as one graph."""
    logits = model.logits(model.family.decode(_Step(model, state)))
    strategy.advance(logits, torch.arange(len(logits), device=logits.device).view_as(strategy.live))
    state["inputs"].copy_(strategy.newest)
    state["seen"].copy_(reordered(state["seen"], strategy.parents))
    # A request that has ended writes to its last places again, so it needs no more room.
    going = strategy.live.any(-1)
    state["position"].add_(going)
    state["filled"].add_(going, alpha=strategy.search.candidates)


class DenseCache(Cache):
    """Holds one batch. Between looks the host may regroup it: to admit requests, to add places, or to shrink it."""

    max_searches = 1

    def __init__(self, model: FrozenModel) -> None:
        super().__init__(model)
        self._buffers, self._graphs = StaticBuffers(model.device), Graphs(model.device)
        self.clear()

    @property
    def strategies(self) -> list[Strategy]:
        return [self._strategy] if self._strategy else []

    @property
    def rows(self) -> int:
        return sum(len(each.requests) * each.search.candidates for each in self.strategies)

    def tokens_with(self, rows: int, longest: int) -> int:
        # All rows are as long as the longest.
        return (self.rows + rows) * max(longest, self._longest)

    def admit(self, strategy: Strategy, prefill: Prefill) -> None:
        self._regroup((strategy, _first_state(prefill, strategy.search.candidates, self.model)))

    def decode(self) -> Ended:
        [strategy] = self.strategies
        requests, _, places = self._state["seen"].shape
        if self._buffers.padded_count(len(strategy.requests)) < requests or self._places > places:
            self._regroup()
        state = self._state
        kind = strategy.search, state["seen"].shape, state["source_seen"].shape, strategy.tokens.shape
        self._graphs.run(partial(step, self.model, state, strategy), STEPS_PER_LOOK, kind, self._buffers.moves)
        ended = strategy.collect()
        self._measure(strategy) if strategy.requests else self.clear()
        return ended

    def clear(self) -> None:
        self._strategy: Strategy | None = None
        self._state: State = {}
        self._places = self._source_places = self._longest = 0

    def _measure(self, strategy: Strategy) -> None:
        """Works out the room that the uncollected requests need until the next look."""
        family, lengths, requests = self.model.family, strategy.lengths.tolist(), strategy.requests
        self._source_places = max(len(request.source) for request in requests.values())
        self._longest = max(self._source_places, *(lengths[index] for index in requests))
        self._places = max(
            len(family.prefix(request.source))
            - 1
            + strategy.search.candidates * min(request.max_tokens, max(lengths[index] + STEPS_PER_LOOK, _FIRST_STEPS))
            for index, request in requests.items()
        )

    def _regroup(self, *added: tuple[Strategy, State]) -> None:
        """Makes a batch of the uncollected requests and those `added`, in the least shape that holds them."""
        buffers, batches = self._buffers, [*((each, self._state) for each in self.strategies), *added]
        parts = [(state, buffers.indices(strategy.requests)) for strategy, state in batches]
        self._strategy = strategy = batches[0][0]
        strategy.regroup([other for other, _ in batches[1:]], buffers)
        self._measure(strategy)
        self._state = {}
        for name, tensor in parts[0][0].items():
            shape = [len(strategy.live), *tensor.shape[1:]]
            if name not in ("inputs", "position", "filled"):
                places = self._source_places if name.startswith("source_") else self._places
                shape[2 if name.endswith("seen") else 1] = buffers.padded(places)
            self._state[name] = buffers.join(name, [state[name][kept] for state, kept in parts], shape)
