import copy
import math
from collections import Counter

import pytest
import torch
from transformers import TopKLogitsWarper, TopPLogitsWarper

from rlmt.common.hardware import default_device, has_int8
from rlmt.decoding.decoder import Decoder
from rlmt.decoding.dense import DenseCache
from rlmt.decoding.dual import DualDecoder
from rlmt.decoding.request import Request
from rlmt.decoding.sparse import SparseCache
from rlmt.decoding.vocabulary import top_tokens
from rlmt.models.families import family_of
from rlmt.models.frozen import FrozenModel
from tests import oracles, tiny
from tests.decoding.search import Search
from tests.tiny import END

# Both layouts run on a CPU, so that the one for GPUs is tested everywhere.
CACHES = [DenseCache] if torch.cuda.is_available() else [SparseCache, DenseCache]


@pytest.fixture
def decoder(family):
    # So few rows that the batch is refilled while requests are under way.
    return Decoder(FrozenModel(family, torch.float32), max_rows=16)


@pytest.fixture
def decoders(decoder):
    return [Decoder(decoder.model, decoder.max_rows, cache) for cache in CACHES]


def decode(decoder, sources, max_tokens, **search):
    requests = [Request(source, Search(**search), max_tokens, (7, *source)) for source in sources]
    return decoder.generate(requests)


def tokens_of(results):
    return [[hypothesis.tokens for hypothesis in hypotheses] for hypotheses in results]


def test_greedy_equals_transformers(decoders, oracle, sources):
    expected = [oracles.generate(oracle, source, 40) for source in sources]
    for decoder in decoders:
        assert tokens_of(decode(decoder, sources, 40, candidates=1)) == expected


@pytest.mark.parametrize(("beams", "length_penalty"), [(4, 1.0), (2, 0.7), (5, 0.0)])
def test_beams_equal_transformers(decoders, oracle, sources, beams, length_penalty):
    settings = {"num_beams": beams, "num_return_sequences": beams, "length_penalty": length_penalty}
    expected = [oracles.generate(oracle, source, 24, **settings) for source in sources]
    for decoder in decoders:
        results = decode(decoder, sources, 24, candidates=beams, length_penalty=length_penalty)
        assert tokens_of(results) == expected
    assert all(beam.finished == (beam.tokens[-1] == END) for beams in results for beam in beams)
    if length_penalty < 1:
        assert len({len(beam.tokens) for beams in results for beam in beams}) > 2, "beams should end at many lengths"


@pytest.mark.parametrize(("groups", "width"), [(6, 1), (3, 2)])
def test_diverse_beams_equal_brute_force(decoders, oracle, sources, groups, width):
    expected = [oracles.diverse_beams(oracle, source, groups, width, 1.5, 0.8, 10) for source in sources[:3]]
    search = {"candidates": 6, "teams": groups, "diversity": 1.5, "length_penalty": 0.8}
    for decoder in decoders:
        assert tokens_of(decode(decoder, sources[:3], 10, method="diverse_beam", **search)) == expected


@pytest.mark.parametrize(
    "search",
    [
        {"method": "beam"},
        {"method": "diverse_beam"},
        {"method": "sample", "temperature": 0.7},
        {"method": "sample", "top_k": 3, "temperature": 1.3},
    ],
    ids=str,
)
def test_logprobs_are_the_models(decoder, oracle, sources, search):
    for source, hypotheses in zip(sources[:4], decode(decoder, sources[:4], 40, candidates=10, **search), strict=True):
        for hypothesis in hypotheses:
            logits = oracles.logits_along(oracle, source, hypothesis.tokens)[:-1] / search.get("temperature", 1.0)
            logits = TopKLogitsWarper(search.get("top_k", 1000))(None, logits)
            expected = logits.log_softmax(-1)[range(len(logits)), hypothesis.tokens]
            assert hypothesis.logprobs == pytest.approx(expected.tolist(), abs=2e-4)


@pytest.mark.parametrize(
    "search",
    [{}, {"temperature": 1.6}, {"top_k": 4}, {"top_p": 0.7}, {"top_p": 0.999}, {"top_k": 6, "top_p": 0.8}],
    ids=str,
)
@torch.no_grad()
def test_sampled_frequencies_match_the_distribution(decoder, oracle, sources, search):
    def distribution(prefix):
        logits = oracles.logits_along(oracle, sources[0], prefix)[-1:] / search.get("temperature", 1.0)
        logits = TopKLogitsWarper(search.get("top_k", 1000))(None, logits)
        return TopPLogitsWarper(search.get("top_p", 1.0))(None, logits).softmax(-1)[0].tolist()

    draws = 3000
    [samples] = decode(decoder, sources[:1], 2, method="sample", candidates=draws, **search)
    firsts = Counter(sample.tokens[0] for sample in samples)
    commonest = max(firsts.keys() - {END}, key=firsts.get)
    seconds = Counter(sample.tokens[1] for sample in samples if sample.tokens[0] == commonest)
    for counts, prefix in ((firsts, []), (seconds, [commonest])):
        for token, probability in enumerate(distribution(prefix)):
            mean = counts.total() * probability
            allowed = 4.5 * math.sqrt(mean * (1 - probability) + 1e-3) + 2 if probability else 0
            assert abs(counts[token] - mean) <= allowed


def test_samples_depend_on_their_seed_alone(decoders, sources):
    alone = [tokens_of(decode(decoders[0], [source], 30, method="sample", candidates=3))[0] for source in sources]
    for decoder in decoders:
        together = tokens_of(decode(decoder, sources, 30, method="sample", candidates=6))
        assert [samples[:3] for samples in together] == alone
    assert len({tuple(sample) for sample in together[0]}) > 1


def test_different_searches_share_a_queue(decoders, sources):
    searches = [Search(candidates=1), Search(candidates=3), Search(method="sample", candidates=2)]
    requests = [Request(source, searches[index % 3], 5 + 3 * index) for index, source in enumerate(sources)]
    alone = [tokens_of(decoders[0].generate([each]))[0] for each in requests]
    for decoder in decoders:
        assert tokens_of(decoder.generate(requests)) == alone


def test_loaded_weights_replace_every_parameter(decoder, oracle, sources):
    # On a GPU this captures a graph, which must then read the new weights.
    decode(decoder, sources[1:2], 12, candidates=1)
    with torch.no_grad():
        for parameter in oracle.parameters():
            parameter.add_(torch.randn_like(parameter) * 0.05)
    decoder.load({name: parameter.detach().cpu() for name, parameter in oracle.named_parameters()})
    [[greedy]] = decode(decoder, sources[1:2], 12, candidates=1)
    assert greedy.logprobs == pytest.approx(oracles.logprobs_of(oracle, sources[1], greedy.tokens).tolist(), abs=2e-4)


@pytest.mark.parametrize(("vocabulary", "count"), [(1000, 1), (4096, 10), (5003, 90), (20, 64)])
def test_top_tokens_equal_a_full_sort(vocabulary, count):
    logits = torch.randn(37, vocabulary, generator=torch.Generator().manual_seed(0)) * 3
    expected = (logits / 0.8).log_softmax(-1).topk(min(count, vocabulary))
    logprobs, tokens = top_tokens(logits, count, 0.8)
    assert torch.equal(tokens, expected.indices)
    torch.testing.assert_close(logprobs, expected.values)


def test_a_vocabulary_of_an_odd_size_gives_the_same_beams(sources):
    oracle = tiny.build("marian", vocabulary=101).to(default_device())
    decoder = Decoder(FrozenModel(family_of(copy.deepcopy(oracle), oracles.specials(oracle)), torch.float32))
    decoder.load(dict(oracle.named_parameters()))
    expected = [oracles.generate(oracle, source, 12, num_beams=3, num_return_sequences=3) for source in sources[:3]]
    assert tokens_of(decode(decoder, sources[:3], 12, candidates=3)) == expected


def test_int8_is_close_and_depends_on_no_other_row(decoder, oracle, sources):
    if not has_int8(oracle.device):
        pytest.skip("this device does not multiply in 8 bits")
    together = decode(decoder, sources, 12, candidates=1, int8=True)
    errors = [
        (torch.tensor(greedy.logprobs) - oracles.logprobs_of(oracle, source, greedy.tokens)).abs()
        for source, [greedy] in zip(sources, together, strict=True)
    ]
    assert 1e-4 < torch.cat(errors).mean() < 0.15
    [[alone]] = decode(decoder, sources[1:2], 12, candidates=1, int8=True)
    assert alone.logprobs == pytest.approx(together[1][0].logprobs, abs=0.02)


def test_an_int8_request_does_not_round_its_neighbours(decoder, oracle, sources):
    requests = [Request(source, Search(candidates=1, int8=place != 1), 12) for place, source in enumerate(sources[:3])]
    [exact] = decoder.generate(requests)[1]
    assert exact.logprobs == pytest.approx(oracles.logprobs_of(oracle, sources[1], exact.tokens).tolist(), abs=2e-4)


@pytest.mark.skipif(torch.cuda.is_available(), reason="only a CPU runs two decoders")
def test_two_decoders_give_what_one_decoder_gives(family, sources):
    whole = Decoder(FrozenModel(family, torch.float32))
    dual, search = DualDecoder(whole.sibling()), {"method": "sample", "candidates": 40}
    expected = tokens_of(decode(whole, sources, 8, **search))
    dual.add([Request(source, Search(**search), 30) for source in sources])
    dual.step()
    assert all(worker.cost for worker in dual._workers)
    dual.clear()
    assert tokens_of(decode(dual, sources, 8, **search)) == expected
    assert not dual.busy and dual.free_rows == 2 * whole.max_rows
