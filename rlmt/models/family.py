"""What scoring and decoding need to know about an architecture."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

KeysAndValues = list[tuple[Tensor, Tensor]]


class Layout(Protocol):
    """A flat list of tokens, and which of them see which: a packed pass, or one step of decoding.

    Queries, keys, values and results are [tokens, heads x head size].
    """

    tokens: Tensor
    positions: Tensor

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor: ...


class DecoderLayout(Layout, Protocol):
    def attend_source(self, layer: int, query: Tensor) -> Tensor: ...


class Family(ABC):
    """A forward pass over transformers' own modules, so that checkpoints, adapters and ZeRO hooks keep working."""

    heads: int

    def __init__(self, model: Any) -> None:
        self.model = model
        self.start_token: int = model.config.decoder_start_token_id
        self.end_token: int = model.config.eos_token_id
        self.dropout = 0.0
        self.recompute_layers = False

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
        return nn.functional.dropout(hidden, self.dropout) if self.dropout else hidden

    def _run(self, layer: Callable[..., Tensor], *arguments: Any) -> Tensor:
        return checkpoint(layer, *arguments, use_reentrant=False) if self.recompute_layers else layer(*arguments)
