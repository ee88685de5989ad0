"""The fields of rlmt's `Search`, which needs pydantic."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Search:
    method: str = "beam"
    candidates: int = 4
    length_penalty: float = 1.0
    teams: int | None = None
    diversity: float = 0.5
    temperature: float = 1.0
    top_k: int | None = None
    top_p: float | None = None
    int8: bool = False
