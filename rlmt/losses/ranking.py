"""Equations 4 and 5 of the SimCLNMT paper."""

from collections.abc import Sequence

import torch
from torch import Tensor


def sequence_scores(logprobs: Tensor, lengths: Sequence[int], alpha: float) -> Tensor:
    """Each candidate's log-probability over its length to the power alpha. `logprobs` holds them end to end."""
    counts = torch.tensor(lengths, device=logprobs.device)
    totals = logprobs.new_zeros(len(counts)).index_add(0, torch.repeat_interleave(counts), logprobs)
    return totals / counts**alpha


def ranking_loss(scores: Tensor, rewards: Tensor) -> Tensor:
    """Summed over the pairs in which the candidate with the lower reward has the higher score."""
    is_worse = rewards[:, None] < rewards[None, :]
    return ((scores[:, None] - scores[None, :]).relu() * is_worse).sum()
