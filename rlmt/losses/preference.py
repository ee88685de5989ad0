"""Learning a score from rankings."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from rlmt.losses.ranking import sequence_scores


def ranking_loss(rewards: Tensor, judged: Tensor) -> Tensor:
    """The RLHF paper's equation 2 for one K-way ranking: the mean of -log sigmoid(better - worse) over its pairs.

    `rewards` and `judged` are [K], and higher is better in both. A tied pair states no preference, and is left out.
    """
    preferred = judged[:, None] > judged[None, :]
    losses = -logsigmoid(rewards[:, None] - rewards[None, :])
    return torch.where(preferred, losses, 0).sum() / preferred.sum().clamp(min=1)


def dpo_loss(logprobs: Tensor, reference: Tensor, lengths: Sequence[int], judged: Tensor, beta: float) -> Tensor:
    """A translation's reward is how much likelier the model finds it than the reference model does."""
    return ranking_loss(beta * sequence_scores(logprobs - reference, lengths, alpha=0), judged)


def cpo_loss(logprobs: Tensor, lengths: Sequence[int], judged: Tensor, beta: float) -> Tensor:
    """DPO without a reference model, plus the cross-entropy per token of the best translations."""
    cross_entropies = -sequence_scores(logprobs, lengths, alpha=1)
    preference = ranking_loss(beta * sequence_scores(logprobs, lengths, alpha=0), judged)
    return preference + cross_entropies[judged == judged.max()].mean()
