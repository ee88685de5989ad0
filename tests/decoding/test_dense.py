"""What lets a GPU run ahead of the host. All of it shows on a CPU too."""

import copy

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from rlmt.common.hardware import default_device
from rlmt.decoding import dense
from rlmt.decoding.decoder import Decoder
from rlmt.decoding.request import Request
from rlmt.models.families import family_of
from rlmt.models.frozen import FrozenModel
from tests import oracles, tiny
from tests.decoding.search import Search

SEARCHES = [
    Search(),
    Search(method="diverse_beam", teams=2),
    Search(method="sample"),
    Search(method="sample", top_k=5, top_p=0.9),
]


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.seen.add(operator)
        return operator(*args, **kwargs or {})

    def host_reads(self):
        """The operators whose result or shape the host must wait for, or that send it data."""
        names = {operator.overloadpacket.__name__ for operator in self.seen}
        return names & {"item", "_local_scalar_dense", "is_nonzero", "nonzero", "masked_select", "lift_fresh", "equal"}


def under_way(family, sources, search):
    """A dense cache after its first look, with the arguments of its next step."""
    decoder = Decoder(FrozenModel(family, torch.float32), cache=dense.DenseCache)
    decoder.add([Request(source, search, 12) for source in sources])
    decoder.step()
    return decoder, (decoder.model, decoder._cache._state, decoder._cache._strategy)


@pytest.mark.parametrize("search", SEARCHES, ids=lambda search: search.method)
@torch.inference_mode()
def test_a_step_reads_nothing_on_the_host(family, sources, search):
    decoder, arguments = under_way(family, sources, search)
    with Operators() as operators:
        dense.step(*arguments)
    assert not operators.host_reads()
    if torch.cuda.is_available():
        assert all(decoder._cache._graphs._graphs.values())


@torch.inference_mode()
def test_a_nucleus_alone_is_the_exception(family, sources):
    _, arguments = under_way(family, sources, Search(method="sample", top_p=0.9))
    with Operators() as operators:
        dense.step(*arguments)
    assert operators.host_reads()


@pytest.mark.parametrize(("kind", "search"), [*zip(["t5", "marian", "llama", "mt5"], SEARCHES, strict=True)])
@torch.inference_mode()
def test_a_step_compiles_to_one_graph(kind, search, sources):
    model = tiny.build(kind).to(default_device())
    graphs, strategies = [], []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    for step in (dense.step, torch.compile(dense.step, backend=backend, fullgraph=True)):
        _, arguments = under_way(family_of(copy.deepcopy(model), oracles.specials(model)), sources, search)
        for _ in range(3):
            step(*arguments)
        strategies.append(arguments[2])
    assert len(graphs) == 1
    assert torch.equal(strategies[0].tokens, strategies[1].tokens)
    assert strategies[1].lengths.max() == dense.STEPS_PER_LOOK + 3


def test_a_prompt_of_one_token_needs_no_prefill(family, oracle):
    decoder = Decoder(FrozenModel(family, torch.float32), cache=dense.DenseCache)
    [[greedy]] = decoder.generate([Request([7], Search(candidates=1), 9)])
    assert [greedy.tokens] == oracles.generate(oracle, [7], 9)
