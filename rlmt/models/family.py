"""What scoring and decoding need to know about an architecture."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from rlmt.models.dropout import dropout
from rlmt.models.types import Specials

KeysAndValues = list[tuple[Tensor, Tensor]]


class Layout(Protocol):
    """A flat list of tokens, and which of them see which: a packed pass, or one step of decoding.

    Queries, keys, values and results are [tokens, heads x head size].
    """

    tokens: Tensor
    positions: Tensor

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor: ...


class DecoderLayout(Layout, Protocol):
    dtype: torch.dtype

    def attend_source(self, layer: int, query: Tensor) -> Tensor: ...


def rounded_once(hidden: Tensor) -> Tensor:
    """Autocast would round it anew for each matrix that reads it, and keep every copy for the backward pass."""
    device = hidden.device.type
    return hidden.to(torch.get_autocast_dtype(device)) if torch.is_autocast_enabled(device) else hidden


class Family(ABC):
    """A forward pass over transformers' own modules, so that checkpoints, adapters and ZeRO hooks keep working."""

    heads: int
    encoder_heads: int
    has_encoder = True

    def __init__(self, model: Any, specials: Specials) -> None:
        self.model, self.specials = model, specials
        self.dropout = 0.0
        self.recompute_layers = False

    @property
    def output_bias(self) -> Tensor | None:
        """Added to the logits, and not trained."""
        return None

    def prefix(self, source: Sequence[int]) -> Sequence[int]:
        """What the decoder reads before the translation."""
        return self.specials.prefix

    @abstractmethod
    def encode(self, layout: Layout) -> KeysAndValues:
        """Each decoder layer's cross-attention keys and values for the source tokens."""

    @abstractmethod
    def decode(self, layout: DecoderLayout) -> Tensor:
        """The states that the output head reads, [tokens, width]."""

    @abstractmethod
    def layers(self) -> Sequence[Sequence[nn.Module]]:
        """The layers of each stack, bottom first."""

    def position_bias(self, offsets: Tensor, decoder: bool) -> Tensor | None:
        """[offsets, heads]: what a key at each offset from its query adds to the attention score."""
        return None

    def _drop(self, hidden: Tensor) -> Tensor:
        return dropout(hidden, self.dropout)

    def _run(self, layer: Callable[..., Tensor], *arguments: Any, **keywords: Any) -> Tensor:
        if self.recompute_layers:
            return checkpoint(layer, *arguments, use_reentrant=False, **keywords)
        return layer(*arguments, **keywords)
