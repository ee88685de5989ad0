"""Losses over a source's scored candidates. The first two are equations 4 and 5 of the SimCLNMT paper."""

from collections.abc import Sequence

import torch
from torch import Tensor


def sequence_scores(logprobs: Tensor, lengths: Sequence[int], alpha: float) -> Tensor:
    """Divides each candidate's log-probability by its length to the power alpha: [tokens] to [candidates]."""
    counts = torch.tensor(lengths, device=logprobs.device)
    totals = logprobs.new_zeros(len(counts)).index_add(0, torch.repeat_interleave(counts), logprobs)
    return totals / counts**alpha


def ranking_loss(scores: Tensor, rewards: Tensor, margin: float = 0) -> Tensor:
    """Sums, over pairs of [candidates], how far the one with the higher reward falls short of leading.

    As in BRIO (Liu et al. 2022), it must lead by `margin` for each place between them.
    """
    is_worse = rewards[:, None] < rewards[None, :]
    places = is_worse.sum(1)
    return ((scores[:, None] - scores[None, :] + margin * (places[:, None] - places[None, :])).relu() * is_worse).sum()


def risk_loss(scores: Tensor, rewards: Tensor) -> Tensor:
    """Computes the expected shortfall from the best reward among these [candidates] alone (Shen et al. 2016)."""
    return (scores.softmax(0) * (rewards.max() - rewards)).sum()
