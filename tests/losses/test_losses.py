"""Each expected value is worked out by hand."""

from math import log

import pytest
import torch

from rlmt.common.hardware import default_device
from rlmt.losses import ppo
from rlmt.losses.cross_entropy import smoothed_cross_entropy
from rlmt.losses.preference import cpo_loss, dpo_loss
from rlmt.losses.ranking import ranking_loss, risk_loss, sequence_scores


def tensor(values):
    return torch.tensor(values, device=default_device())


def equals(actual, expected):
    torch.testing.assert_close(actual, tensor(expected))


def test_smoothing_goes_to_the_other_tokens_only():
    logprobs = tensor([0.5, 0.25, 0.125, 0.125]).log()
    # 0.7 x 1 bit for the reference token, and 0.1 x (2 + 3 + 3) bits for the others.
    equals(smoothed_cross_entropy(logprobs[0], logprobs.mean(), 0.3, 4), 1.5 * log(2))


def test_sequence_scores_are_normalised_by_length():
    logprobs = tensor([-1.0, -2.0, -3.0, -2.0, -5.0])
    equals(sequence_scores(logprobs, [4, 1], 1.5), [-8 / 8, -5.0])
    equals(sequence_scores(logprobs, [4, 1], 0), [-8.0, -5.0])


def test_ranking_loss_sums_misordered_pairs_and_skips_ties():
    scores, rewards = tensor([-1.0, -3.0, -2.0, -0.5]), tensor([0.1, 0.9, 0.5, 0.5])
    # Worse yet scored higher: 0 over 1 by 2, 0 over 2 by 1, 2 over 1 by 1, 3 over 1 by 2.5.
    equals(ranking_loss(scores, rewards), 6.5)


def test_the_score_lands_on_the_last_token():
    logprobs, reference = tensor([[-1.0, -2.0, -1.0], [-3.0, 0, 0]]), tensor([[-2.0, -1.0, -1.0], [-5.0, 0, 0]])
    rewards = ppo.token_rewards(tensor([1.0, 0.5]), logprobs - reference, tensor([3, 1]), 0.1)
    equals(rewards, [[-0.1, 0.1, 1.0], [0.3, 0, 0]])


def test_generalised_advantages():
    rewards, values = tensor([[0.0, 1.0, 2.0], [3.0, 0, 0]]), tensor([[1.0, 2.0, 1.0], [1.0, 0, 0]])
    # Errors: 0 + 0.9 x 2 - 1 = 0.8, 1 + 0.9 x 1 - 2 = -0.1, 2 - 1 = 1. Each adds 0.45 of the advantage after it.
    equals(ppo.generalised_advantages(rewards, values, 0.9, 0.5), [[0.9575, 0.35, 1.0], [2.0, 0, 0]])


def test_whitening():
    equals(ppo.whiten(tensor([1.0, 5.0])), [-1.0, 1.0])
    equals(ppo.whiten(tensor([2.0, 2.0])), [0.0, 0.0])


def test_policy_loss_is_clipped_only_where_that_is_worse():
    ratios, advantages = tensor([1.5, 1.5, 0.5, 0.5, 1.1]), tensor([2.0, -2.0, 2.0, -2.0, 1.0])
    equals(ppo.clipped_policy_loss(ratios.log() - 3, tensor(-3.0), advantages, 0.2), [-2.4, 3.0, -1.0, 1.6, -1.1])


def test_value_loss_takes_the_larger_error():
    # Clipped to 0.2, the first misses its return by 0.8; unclipped, the second misses by 2.
    equals(ppo.clipped_value_loss(tensor([1.0, 1.0]), tensor([0.0, 0.0]), tensor([1.0, -1.0]), 0.2), [0.32, 2.0])


def test_importance_weights_are_truncated_from_above():
    equals(ppo.importance_weights(tensor([0.3, 0.1, 0.9]).log(), tensor([0.2, 0.4, 0.1]).log(), 2), [1.5, 0.25, 2.0])


@pytest.mark.parametrize(("kl", "expected"), [(6.6, 0.202), (60, 0.204), (0, 0.196)])
def test_kl_weight_moves_towards_the_target(kl, expected):
    assert ppo.adapted_kl_weight(0.2, kl, 6) == pytest.approx(expected)


def test_the_margin_grows_with_the_places_between():
    scores, rewards = tensor([-1.0, -1.05, -1.5]), tensor([0.9, 0.5, 0.1])
    # The first leads the second by 0.05 of 0.3, and the third by 0.5 of 0.6. The second leads the third by enough.
    equals(ranking_loss(scores, rewards, margin=0.3), 0.25 + 0.1)


def test_risk_is_the_expected_shortfall():
    # Among themselves the candidates have 1/2, 1/4 and 1/4, and fall short of the best by 0.4, 0 and 0.8.
    equals(risk_loss(tensor([0.2, 0.1, 0.1]).log(), tensor([0.5, 0.9, 0.1])), 0.4)


def test_group_advantages():
    returns = tensor([[3.0, 1.0], [0.0, 14.0]])
    # Against the other sample: 2, -2, -14 and 14, whose root mean square is 10.
    equals(ppo.group_advantages(returns, each_alone=False), [[0.2, -0.2], [-1.4, 1.4]])
    equals(ppo.group_advantages(returns, each_alone=True), [[1.0, -1.0], [-1.0, 1.0]])
    equals(ppo.group_advantages(tensor([[2.0, 2.0]]), each_alone=True), [[0.0, 0.0]])


def test_dpo():
    logprobs, reference = tensor([0.6, 0.5, 0.1]).log(), tensor([0.2, 0.5, 0.3]).log()
    # The chosen one is 3 times as likely as it was, and the rejected one a third: odds of 9 ** 0.5 to 1.
    equals(dpo_loss(logprobs, reference, [2, 1], tensor([1.0, 0.0]), beta=0.5), -log(3 / 4))


def test_cpo():
    # The chosen one has 0.16 and the rejected one 0.01: odds of 16 ** 0.5 to 1. The chosen tokens have 0.4 on average.
    equals(cpo_loss(tensor([0.01, 0.8, 0.2]).log(), [1, 2], tensor([0.0, 1.0]), beta=0.5), -log(4 / 5) - log(0.4))
