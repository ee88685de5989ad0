"""Learning a score from rankings."""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid


def ranking_loss(rewards: Tensor, judged: Tensor) -> Tensor:
    """The RLHF paper's equation 2 for one K-way ranking: the mean of -log sigmoid(better - worse) over its pairs.

    `rewards` and `judged` are [K], and higher is better in both. A tied pair states no preference, and is left out.
    """
    preferred = judged[:, None] > judged[None, :]
    losses = -logsigmoid(rewards[:, None] - rewards[None, :])
    return torch.where(preferred, losses, 0).sum() / preferred.sum().clamp(min=1)
