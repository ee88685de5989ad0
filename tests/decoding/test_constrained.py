"""The search for translations that hold given terms, against brute force and transformers' probabilities."""

from itertools import product

import pytest
import torch

from rlmt.common.hardware import default_device
from rlmt.decoding.constrained import ConstrainedBeamSearch
from rlmt.decoding.decoder import Decoder
from rlmt.decoding.dense import DenseCache
from rlmt.decoding.request import Request
from rlmt.decoding.sparse import SparseCache
from rlmt.models.families import family_of
from rlmt.models.frozen import FrozenModel
from rlmt.models.types import Specials
from tests import oracles, tiny
from tests.decoding.search import Search


def holds(tokens, terms):
    return all(any(tokens[at : at + len(form)] == form for form in term for at in range(len(tokens))) for term in terms)


@pytest.mark.parametrize("seed", range(5))
def test_a_wide_search_finds_the_likeliest_translation_with_the_terms(seed):
    """The model has four words and an end, and looks at the position and the last token."""
    table = torch.randn(6, 5, 5, generator=torch.Generator().manual_seed(seed)).mul(2).log_softmax(-1)
    table[-1] = torch.tensor([0, -50, -50, -50, -50.0])
    terms, beams = [[[1, 2]], [[3], [4, 4]]], 64
    request = Request([1], Search(candidates=beams, length_penalty=0), 8, terms=terms)
    search = ConstrainedBeamSearch([request], Specials(prefix=(0,), ends=(0,)), torch.device("cpu"))
    while not (ended := search.collect()):
        search.advance(table[min(5, int(search.lengths))][search.newest[0]], torch.arange(beams)[None])

    def logprob(tokens):
        return sum(
            table[at, before, token] for at, (before, token) in enumerate(zip([0, *tokens], tokens, strict=False))
        )

    every = [[*words, 0] for length in range(6) for words in product(range(1, 5), repeat=length)]
    assert ended[0][1][0].tokens == max((each for each in every if holds(each, terms)), key=logprob)


@pytest.mark.parametrize("cache", [DenseCache] if torch.cuda.is_available() else [SparseCache, DenseCache])
@pytest.mark.parametrize("kind", ["t5", "llama"])
def test_each_request_of_a_batch_gets_its_own_terms_and_true_probabilities(kind, cache, sources):
    model, oracle = (tiny.build(kind).to(default_device()) for _ in range(2))
    decoder = Decoder(FrozenModel(family_of(model, oracles.specials(model)), torch.float32), 16, cache)
    terms = [[[[10 + n, 30, 31 + n][: 1 + n % 3]], [[60 + n], [80, 81]]][: 1 + n % 2] for n in range(len(sources))]
    requests = [Request(source, Search(), 20 + n, terms=terms[n]) for n, source in enumerate(sources)]
    for request, hypotheses in zip(requests, decoder.generate(requests), strict=True):
        assert any(holds(each.tokens, request.terms) for each in hypotheses)
        for each in hypotheses:
            assert not each.finished or holds(each.tokens, request.terms)
            expected = oracles.logprobs_of(oracle, request.source, each.tokens).tolist()
            assert each.logprobs == pytest.approx(expected, abs=2e-3)
