"""What PPO knows about a source's samples."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from rlmt.models.policy import TokenGroup


@dataclass(frozen=True)
class Experience(TokenGroup):
    """A source, with its samples as the targets."""

    reference_ids: Sequence[int]
    """The reference translation, or nothing if it is not trained on."""
    columns: dict[str, np.ndarray] = field(default_factory=dict)
    """By name, such as "advantages": one value per sampled token, [tokens]."""
    reference_scale: float = 1
    """The update's sampled tokens over its reference tokens, so that each loss is a mean over its own."""
    is_replayed: bool = False
    """Whether the reference is the base model's own translation."""

    @property
    def size(self) -> int:
        return super().size + len(self.reference_ids)


def column(experiences: Sequence[Experience], name: str, device: torch.device | None = None) -> Tensor:
    """Joins a column of all the experiences: [tokens]."""
    return torch.as_tensor(np.concatenate([each.columns[name] for each in experiences]), device=device)


def padded_column(experiences: Sequence[Experience], name: str) -> Tensor:
    """Gives a column with a row for each sample, and zeros after its end: [samples, longest]."""
    lengths = [length for each in experiences for length in each.lengths]
    return pad_sequence(list(column(experiences, name).split(lengths)), batch_first=True)


def set_column(experiences: Sequence[Experience], name: str, parts: Iterable[np.ndarray]) -> None:
    for experience, part in zip(experiences, parts, strict=True):
        experience.columns[name] = part
