import random

import pytest
import torch

from rlmt.common.hardware import default_device
from rlmt.models import head
from rlmt.models.dropout import dropout
from rlmt.models.policy import Policy, TokenGroup
from rlmt.models.tree import build_forest
from tests import oracles
from tests.tiny import END


@pytest.fixture
def groups(sources):
    """Shared prefixes, duplicates, a target that is a prefix of another, and trees that span several tiles."""
    rng = random.Random(1)
    groups = []
    for source, count in zip(sources, (1, 12, 3, 1, 20, 2, 1, 5), strict=True):
        targets = [[rng.randrange(4, 96) for _ in range(rng.randrange(1, 80))] + [END]]
        for _ in range(count - 1):
            stem = rng.choice(targets)[:-1]
            targets.append(
                stem[: rng.randrange(len(stem) + 1)] + rng.choices(range(4, 96), k=rng.randrange(12)) + [END]
            )
        groups.append(TokenGroup(source, targets))
    return [*groups, TokenGroup(sources[0], [[5, 6, END], [5, 6, END], [5, 6], [END]])]


def padded_scores(model, groups, temperature):
    rows = [
        (oracles.logits_along(model, group.source, target)[:-1] / temperature).log_softmax(-1)
        for group in groups
        for target in group.targets
    ]
    logprobs, tokens = torch.cat(rows), [token for group in groups for target in group.targets for token in target]
    return logprobs[range(len(tokens)), tokens], logprobs.mean(-1)


@pytest.mark.parametrize(("temperature", "recompute"), [(1.0, False), (0.7, True)])
def test_logprobs_and_gradients_equal_transformers(family, oracle, groups, temperature, recompute):
    family.recompute_layers = recompute
    assert_scores_equal_transformers(family, oracle, groups, temperature)


def assert_scores_equal_transformers(family, oracle, groups, temperature):
    ours = Policy(family, torch.float32)(groups, temperature)[:2]
    theirs = padded_scores(oracle, groups, temperature)
    torch.testing.assert_close(ours, theirs, atol=2e-4, rtol=1e-5)

    weights = torch.randn(2, len(ours[0]), device=oracle.device)
    for scores in (ours, theirs):
        (torch.stack(scores) * weights).mean().backward()
    for (name, expected), actual in zip(oracle.named_parameters(), family.model.parameters(), strict=True):
        if expected.grad is not None:
            assert (actual.grad - expected.grad).abs().max() <= 2e-4 * expected.grad.abs().max() + 1e-6, name


def test_bf16_stays_close_to_fp32(family, groups):
    exact, rounded = (Policy(family, dtype)(groups).logprobs for dtype in (torch.float32, torch.bfloat16))
    assert rounded.dtype == torch.float32
    assert 0 < (exact - rounded).abs().mean() < 0.15


@pytest.mark.parametrize("kept_bytes", [0, 20_000, 1 << 28])
def test_sliced_head_equals_the_whole_softmax(monkeypatch, kept_bytes):
    monkeypatch.setattr(head, "_SLICE_LOGITS", {"cpu": 1})
    monkeypatch.setattr(head, "_KEPT_BYTES", kept_bytes)
    torch.manual_seed(0)
    hidden, weight = torch.randn(9, 16, requires_grad=True), torch.nn.Parameter(torch.randn(1100, 16))
    bias, rows, tokens, weights = (
        torch.randn(1100),
        torch.randint(9, (40,)),
        torch.randint(1100, (40,)),
        torch.randn(2, 40),
    )
    temperatures = torch.rand(9) + 0.7
    whole = ((hidden @ weight.T + bias) / temperatures[:, None]).log_softmax(-1)
    ours, theirs = (
        head.OutputHead(weight)(hidden, bias, rows, tokens, temperatures),
        (whole[rows, tokens], whole.mean(-1)[rows]),
    )
    torch.testing.assert_close(ours, theirs)
    gradients = [torch.autograd.grad((torch.stack(each) * weights).sum(), (hidden, weight)) for each in (ours, theirs)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_the_forest_has_one_node_per_distinct_prefix(groups):
    forest = build_forest([group.targets for group in groups])
    prefixes = {
        (owner, *target[: depth + 1])
        for owner, group in enumerate(groups)
        for target in group.targets
        for depth in range(len(target))
    }
    assert len(forest.tokens) == len(prefixes)
    assert [forest.tokens[path].tolist() for path in forest.paths] == [t for group in groups for t in group.targets]


@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
def test_dropout_drops_its_share_and_keeps_the_mean(share):
    torch.manual_seed(0)
    dropped = dropout(torch.ones(301, 1001, device=default_device()), share)
    assert dropped.unique().tolist() == pytest.approx([0, 1 / (1 - share)])
    assert (dropped == 0).float().mean().item() == pytest.approx(share, abs=0.003)
