"""The shape of a model that starts from nothing. The defaults are Transformer-base."""

from typing import Self

from pydantic import PositiveInt, model_validator

from rlmt.common.section import Section


class Scratch(Section):
    vocabulary: PositiveInt = 32_000
    """The most BPE pieces, shared by both languages."""
    layers: PositiveInt = 6
    """In the encoder, and in the decoder."""
    width: PositiveInt = 512
    """Of embeddings and states."""
    heads: PositiveInt = 8
    """Of attention."""
    feed_forward: PositiveInt = 2048
    """The inner width of each feed-forward block."""

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"a width of {self.width} does not divide into {self.heads} heads")
        return self
