"""How candidates are decoded."""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from rlmt.common.section import Section


class Search(Section):
    method: Literal["beam", "diverse_beam", "sample"] = "beam"
    """`beam` with one candidate is greedy decoding."""
    candidates: PositiveInt = 4
    """Beams or samples per source."""
    length_penalty: float = 1.0
    """Beams are ranked by log-probability / length ** length_penalty."""
    teams: PositiveInt | None = None
    """`diverse_beam`: how many beam groups share the beams. Unset: one group per beam."""
    diversity: NonNegativeFloat = 0.5
    """`diverse_beam`: a token's penalty for each time that an earlier group chose it at the same position."""
    temperature: PositiveFloat = 1.0
    """Divides the logits."""
    top_k: PositiveInt | None = None
    """`sample`: draw from the k likeliest tokens."""
    top_p: float | None = Field(default=None, gt=0, le=1)
    """`sample`: draw from the fewest likeliest tokens that hold this much probability."""
    max_length_ratio: PositiveFloat = 3.0
    """An output ends after this many times its source's tokens, plus 16."""
    int8: bool = False
    """Multiply in 8 bits on CPUs that have VNNI: faster, and slightly less exact."""

    @model_validator(mode="after")
    def _fits_method(self) -> Self:
        if self.method != "sample" and (self.top_k or self.top_p):
            raise ValueError("top_k and top_p need `method: sample`")
        if self.method != "diverse_beam" and self.teams:
            raise ValueError("teams needs `method: diverse_beam`")
        if self.teams and self.candidates % self.teams:
            raise ValueError(f"{self.candidates} candidates do not divide into {self.teams} beam groups")
        return self
