"""Holds an LLM's answer, and finds the tagged part of it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from rlmt.config.llm import Llm


@dataclass(frozen=True)
class Answer:
    text: str
    ending: Literal["finished", "cut_off", "refused", "failed"] = "finished"
    """`failed` is no answer at all, and is never stored."""

    @property
    def fault(self) -> str | None:
        return self.ending if self.ending != "finished" else None if self.text.strip() else "empty"

    def tagged(self, tag: str) -> tuple[str, bool]:
        """Returns the last text between such tags, or else all that follows any reasoning, and whether it had tags."""
        said = self.text.rpartition("</think>")[2]
        before, closed, _ = said.rpartition(f"</{tag}>")
        _, opened, inside = before.rpartition(f"<{tag}>")
        return (inside.strip(), True) if opened and closed else (said.strip(), False)


OnAnswer = Callable[[str, Answer], None]
"""Takes a prompt and its answer, the moment that it arrives."""
RunLlm = Callable[[Llm, list[str]], Iterator[tuple[str, Answer]]]
"""Runs an LLM that has no endpoint, and yields each prompt with its answer."""
