"""Scores groups of translations as trees: the one module that the trainer wraps."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from rlmt.models.family import Family
from rlmt.models.head import OutputHead
from rlmt.models.packed import TILE, PackedForest, PackedSources
from rlmt.models.tree import build_forest


@dataclass(frozen=True)
class TokenGroup:
    """One source and translations of it, each with its end token if it has one."""

    source: Sequence[int]
    targets: Sequence[Sequence[int]]

    @property
    def lengths(self) -> list[int]:
        return [len(target) for target in self.targets]

    @property
    def target_tokens(self) -> int:
        return sum(self.lengths)

    @property
    def size(self) -> int:
        return len(self.source) + self.target_tokens


def by_group(column: Tensor, groups: Sequence[TokenGroup]) -> list[np.ndarray]:
    """Splits one value per target token, [tokens], into an array for each group."""
    return [part.numpy() for part in column.cpu().split([group.target_tokens for group in groups])]


class Scores(NamedTuple):
    """The policy's output. Each tensor is [tokens] in fp32: group after group, target after target."""

    logprobs: Tensor
    mean_logprobs: Tensor
    """The mean over the vocabulary, for label smoothing."""
    values: Tensor
    """The value of the state in which the token was chosen; zero without a value head."""


class Policy(nn.Module):
    """A translator as it is trained: it scores given translations, and can have a value head."""

    def __init__(self, family: Family, dtype: torch.dtype, with_value: bool = False, dropout: float = 0) -> None:
        super().__init__()
        self.family, self.compute_dtype = family, dtype
        self.model, self._dropout = family.model, dropout
        self.rate_factors: dict[str, float] = {}
        weight = self.model.get_output_embeddings().weight
        self.vocabulary = len(weight)
        self.head = OutputHead(weight, family.logit_cap)
        self.value = nn.Linear(weight.shape[1], 1, device=weight.device) if with_value else None
        if self.value is not None:
            nn.init.zeros_(self.value.weight)
            nn.init.zeros_(self.value.bias)

    def train(self, mode: bool = True) -> Self:
        """transformers' own dropout and layer drop stay off: the family applies what the stage asks for."""
        super().train(mode)
        self.model.eval()
        return self

    def forward(self, groups: Sequence[TokenGroup], temperature: float | Sequence[float] = 1.0) -> Scores:
        """Scores every target token. `temperature` is one for all targets, or one for each."""
        family, dtype, device = self.family, self.compute_dtype, self.model.device
        family.dropout = self._dropout if self.training else 0
        prefixes = [family.prefix(group.source) for group in groups]
        forest = build_forest(
            [
                [[*prefix, *target[:-1]] for target in group.targets]
                for prefix, group in zip(prefixes, groups, strict=True)
            ]
        )
        # The cache would keep a rounded copy of every trained matrix, and each is used once.
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32, cache_enabled=False):
            sources = PackedSources(family, [group.source for group in groups], dtype) if family.has_encoder else None
            hidden = family.decode(PackedForest(family, forest, sources, dtype))
        targets = [target for group in groups for target in group.targets]
        choosing = [node for path, target in zip(forest.paths, targets, strict=True) for node in path[-len(target) :]]
        levels, level = np.unique(np.broadcast_to(temperature, len(targets)), return_inverse=True)
        # The head takes a state for each node and temperature. A prompt's nodes choose no token, and so skip it.
        keys = np.array(choosing) * len(levels) + level.repeat([len(target) for target in targets])
        states, rows = torch.as_tensor(keys, device=device).unique(return_inverse=True)
        states = nn.functional.pad(states, (0, -len(states) % TILE))
        hidden = hidden.index_select(0, states // len(levels))
        temperatures = torch.tensor(levels, dtype=torch.float32, device=device)[states % len(levels)]
        tokens = torch.tensor(list(chain.from_iterable(targets)), device=device)
        logprobs, mean_logprobs = self.head(hidden.to(dtype), family.output_bias, rows, tokens, temperatures)
        if self.value is None:
            return Scores(logprobs, mean_logprobs, torch.zeros_like(logprobs))
        # Families differ a hundredfold in the scale of their states; one learning rate has to suit them all.
        values = self.value(nn.functional.normalize(hidden.float(), dim=-1))
        return Scores(logprobs, mean_logprobs, values[:, 0].index_select(0, rows))
