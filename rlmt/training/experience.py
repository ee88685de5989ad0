"""PPO's unit of work, and the advantages of its tokens."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from rlmt.config.stages import Ppo
from rlmt.losses import ppo
from rlmt.models.policy import TokenGroup


@dataclass(frozen=True)
class Experience(TokenGroup):
    """A source and its samples. Each column has an entry per sampled token."""

    reference_ids: Sequence[int]
    scores: Sequence[float]
    columns: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return super().size + len(self.reference_ids)


def column(episodes: Sequence[Experience], name: str, device: torch.device | None = None) -> Tensor:
    parts = [episode.columns[name] for episode in episodes if episode.targets]
    return torch.as_tensor(np.concatenate([np.empty(0, np.float32), *parts]), device=device)


def fill(episodes: Sequence[Experience], name: str, parts: Iterable[np.ndarray]) -> None:
    for episode, part in zip(episodes, parts, strict=True):
        episode.columns[name] = part


def estimate_advantages(episodes: Sequence[Experience], settings: Ppo, kl_weight: float) -> Tensor:
    """Adds the columns that the loss needs, and returns each sample's divergence from the reference model."""
    lengths = torch.tensor([length for episode in episodes for length in episode.lengths])
    is_token = torch.arange(int(lengths.max())) < lengths[:, None]
    known = episodes[0].columns

    def padded(name: str) -> Tensor:
        return pad_sequence(list(column(episodes, name).split(lengths.tolist())), batch_first=True)

    def keep(name: str, values: Tensor) -> None:
        fill(episodes, name, (part.numpy() for part in values.split([sum(each.lengths) for each in episodes])))

    logprobs = padded("old" if "old" in known else "rollout")
    reference = padded("reference") if "reference" in known else logprobs
    scores = torch.tensor([episode.scores for episode in episodes], dtype=torch.float32)
    # How well a source can score depends on its reference, which the value head never sees.
    centred = scores - (scores.mean(1, keepdim=True) if settings.samples > 1 else scores.mean())
    rewards = ppo.token_rewards(centred.flatten(), logprobs, reference, lengths, kl_weight)
    if settings.baseline == "critic":
        values = padded("values")
        advantages = ppo.generalised_advantages(rewards, values, settings.discount, settings.gae_lambda)
        keep("returns", (advantages + values)[is_token])
        keep("advantages", ppo.whiten(advantages[is_token]))
    else:
        advantages = ppo.group_advantages(rewards.sum(1).view_as(scores), each_alone=settings.baseline == "grpo")
        keep("advantages", advantages.flatten().repeat_interleave(lengths))
    return (logprobs - reference).sum(1)
