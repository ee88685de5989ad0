"""Learning a score from rankings."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from rlmt.losses.ranking import sequence_scores


def ranking_loss(rewards: Tensor, scores: Tensor) -> Tensor:
    """Computes the RLHF paper's equation 2 for a ranking: the mean of -log sigmoid(better - worse) over its pairs.

    `rewards` and `scores` are [K], and higher is better in both. A tied pair states no preference, and is left out.
    """
    preferred = scores[:, None] > scores[None, :]
    losses = -logsigmoid(rewards[:, None] - rewards[None, :])
    return torch.where(preferred, losses, 0).sum() / preferred.sum().clamp(min=1)


def dpo_loss(logprobs: Tensor, reference: Tensor, lengths: Sequence[int], scores: Tensor, beta: float) -> Tensor:
    """Ranks K translations by their log-ratio to the reference model. Log-probs are [tokens], and `scores` [K]."""
    return ranking_loss(beta * sequence_scores(logprobs - reference, lengths, alpha=0), scores)


def cpo_loss(logprobs: Tensor, lengths: Sequence[int], scores: Tensor, beta: float) -> Tensor:
    """Computes DPO without a reference model, plus the cross-entropy per token of the best translations."""
    cross_entropies = -sequence_scores(logprobs, lengths, alpha=1)
    preference = ranking_loss(beta * sequence_scores(logprobs, lengths, alpha=0), scores)
    return preference + cross_entropies[scores == scores.max()].mean()
