"""Losses over a source's scored candidates. The first two are equations 4 and 5 of the SimCLNMT paper."""

from collections.abc import Sequence

import torch
from torch import Tensor


def sequence_scores(logprobs: Tensor, lengths: Sequence[int], alpha: float) -> Tensor:
    """Each candidate's log-probability over its length to the power alpha. `logprobs` holds them end to end."""
    counts = torch.tensor(lengths, device=logprobs.device)
    totals = logprobs.new_zeros(len(counts)).index_add(0, torch.repeat_interleave(counts), logprobs)
    return totals / counts**alpha


def ranking_loss(scores: Tensor, rewards: Tensor, margin: float = 0) -> Tensor:
    """Summed over the pairs in which the candidate with the higher reward does not lead by enough.

    As in BRIO (Liu et al. 2022), it must lead by `margin` for each place between them.
    """
    is_worse = rewards[:, None] < rewards[None, :]
    places = is_worse.sum(1)
    return ((scores[:, None] - scores[None, :] + margin * (places[:, None] - places[None, :])).relu() * is_worse).sum()


def risk_loss(scores: Tensor, rewards: Tensor) -> Tensor:
    """Minimum risk training (Shen et al. 2016): the expected shortfall from the best, among these candidates alone."""
    return (scores.softmax(0) * (rewards.max() - rewards)).sum()
