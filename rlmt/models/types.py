"""Defines the types that the models' code shares with code that must not import torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

Weights = Mapping[str, "Tensor"]
"""A transformers model's parameters by name, on any device. Tied ones appear once.

A trainer's hold only what it trains, and the rest is the base model's. For a LoRA layer they hold `NAME.lora_A.weight`
and `NAME.lora_B.weight`, whose product is added to `NAME.weight`.
"""


@dataclass(frozen=True)
class Specials:
    """The token ids that decoding and scoring need."""

    prefix: tuple[int, ...]
    """What the decoder reads before the translation; these are never actions."""
    ends: tuple[int, ...]
    """The tokens that end a translation. The first is the one that closes a reference."""
    banned: tuple[int, ...] = ()
    """What beam search never chooses."""
