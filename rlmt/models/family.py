"""Defines what scoring and decoding need of an architecture."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from rlmt.models.dropout import dropout
from rlmt.models.types import Specials

KeysAndValues = list[tuple[Tensor, Tensor]]


class Layout(Protocol):
    """Says which of a flat list of tokens see which, in a packed pass or in one step of decoding.

    `tokens` and `positions` are [tokens]. Queries, keys, values and results are [tokens, heads x head size].
    """

    tokens: Tensor
    positions: Tensor

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor: ...


class DecoderLayout(Layout, Protocol):
    dtype: torch.dtype

    def attend_source(self, layer: int, query: Tensor) -> Tensor: ...


def rounded_once(hidden: Tensor) -> Tensor:
    """Casts to autocast's type. Autocast would do so for each matrix, and keep every copy for the backward pass."""
    device = hidden.device.type
    return hidden.to(torch.get_autocast_dtype(device)) if torch.is_autocast_enabled(device) else hidden


class Family(ABC):
    """Runs a forward pass over transformers' own modules, so that checkpoints, adapters and ZeRO hooks keep working."""

    heads: int
    encoder_heads: int
    has_encoder = True
    attention_cap: float | None = None
    """The `soft_cap` of every attention score, before any mask or bias."""
    logit_cap: float | None = None
    """The `soft_cap` of the output head's logits, before any temperature."""
    unused: Sequence[str] = ()
    """The names of modules that translating never runs, such as a vision tower. They are saved as they came."""

    def __init__(self, model: Any, specials: Specials) -> None:
        self.model, self.specials = model, specials
        self.windows: Mapping[int, int] = {}
        """By decoder layer, how many of the newest tokens a query sees, itself included. Other layers see all."""
        self.dropout = 0.0
        self.recompute_layers = False

    @property
    def output_bias(self) -> Tensor | None:
        """A bias that is added to the logits and not trained, [vocabulary]."""
        return None

    def prefix(self, source: Sequence[int]) -> Sequence[int]:
        """Returns the tokens that the decoder reads before the translation."""
        return self.specials.prefix

    @abstractmethod
    def encode(self, layout: Layout) -> KeysAndValues:
        """Returns each decoder layer's cross-attention keys and values, [source tokens, heads x head size]."""

    @abstractmethod
    def decode(self, layout: DecoderLayout) -> Tensor:
        """Returns the states that the output head reads, [tokens, width]."""

    @abstractmethod
    def layers(self) -> Sequence[Sequence[nn.Module]]:
        """Returns the layers of each stack, bottom first."""

    def position_bias(self, offsets: Tensor, decoder: bool) -> Tensor | None:
        """Returns what a key at each offset from its query adds to the attention score, [offsets, heads]."""
        return None

    def _drop(self, hidden: Tensor) -> Tensor:
        return dropout(hidden, self.dropout)

    def _run(self, layer: Callable[..., Tensor], *arguments: Any, **keywords: Any) -> Tensor:
        if self.recompute_layers:
            return checkpoint(layer, *arguments, use_reentrant=False, **keywords)
        return layer(*arguments, **keywords)
