"""The equations of PPO. Losses are per token; sequences are [translations, tokens], zero after their ends."""

import torch
from torch import Tensor

ROUNDING = 1e-4
"""A spread of rewards below this is rounding noise, which normalising must not magnify."""


def token_rewards(scores: Tensor, log_ratios: Tensor, lengths: Tensor, kl_weight: float) -> Tensor:
    """Puts the KL penalty on every token, and each translation's score, [translations], on its last."""
    rewards = -kl_weight * log_ratios
    rewards[torch.arange(len(lengths)), lengths - 1] += scores
    return rewards


def generalised_advantages(rewards: Tensor, values: Tensor, discount: float, gae_lambda: float) -> Tensor:
    """Estimates each token's advantage by GAE (Schulman et al. 2016)."""
    advantages = rewards - values
    advantages[:, :-1] += discount * values[:, 1:]
    for position in reversed(range(rewards.shape[1] - 1)):
        advantages[:, position] += discount * gae_lambda * advantages[:, position + 1]
    return advantages


def whiten(values: Tensor, least_spread: float = ROUNDING) -> Tensor:
    """Standardises `values`. Those that are NaN take no part, and stay so."""
    centred = values - values.nanmean()
    return centred / centred.square().nanmean().sqrt().clamp(min=least_spread)


def group_advantages(returns: Tensor, each_alone: bool, least_spread: float = ROUNDING) -> Tensor:
    """Centres [sources, samples] returns by source, and divides by the step's spread (RLOO) or the source's (GRPO).

    Leaving a sample out of its own baseline only scales all advantages alike, and the division undoes that.
    A return that is NaN takes no part, and stays so.
    """
    centred = returns - returns.nanmean(1, keepdim=True)
    spread = centred.square().nanmean(1 if each_alone else (0, 1), keepdim=True).sqrt()
    return centred / spread.clamp(min=least_spread)


def importance_weights(logprobs: Tensor, rollout_logprobs: Tensor, cap: float) -> Tensor:
    """Corrects for the tokens having been drawn by a slightly different policy."""
    return (logprobs - rollout_logprobs).exp().clamp(max=cap)


def clipped_policy_loss(logprobs: Tensor, old_logprobs: Tensor, advantages: Tensor, clip: float) -> Tensor:
    ratios = (logprobs - old_logprobs).exp()
    return -torch.minimum(ratios * advantages, ratios.clamp(1 - clip, 1 + clip) * advantages)


def clipped_value_loss(values: Tensor, old_values: Tensor, returns: Tensor, clip: float) -> Tensor:
    clipped = old_values + (values - old_values).clamp(-clip, clip)
    return torch.maximum((values - returns) ** 2, (clipped - returns) ** 2) / 2


def adapted_kl_weight(weight: float, kl: float, target: float) -> float:
    """Moves the weight by up to 2% a step, with the controller of Ziegler et al. (2019)."""
    return weight * (1 + 0.1 * max(-0.2, min(0.2, kl / target - 1)))
