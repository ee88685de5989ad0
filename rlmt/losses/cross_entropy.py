"""Equations 2 and 3 of the SimCLNMT paper."""

from torch import Tensor


def smoothed_cross_entropy(logprobs: Tensor, mean_logprobs: Tensor, smoothing: float, vocabulary: int) -> Tensor:
    """Gives each token's loss: all are [tokens]. Unlike PyTorch's, `smoothing` goes to the other tokens only."""
    mean_of_others = (mean_logprobs * vocabulary - logprobs) / (vocabulary - 1)
    return -(1 - smoothing) * logprobs - smoothing * mean_of_others
