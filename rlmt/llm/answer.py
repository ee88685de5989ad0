"""What an LLM said."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Answer:
    text: str
    ending: Literal["finished", "cut_off", "refused"] = "finished"

    @property
    def fault(self) -> str | None:
        return self.ending if self.ending != "finished" else None if self.text.strip() else "empty"

    def marked(self, tag: str) -> tuple[str, bool]:
        """The last part between such tags, or else all that follows any thinking aloud; and whether it had tags."""
        said = self.text.rpartition("</think>")[2]
        before, closed, _ = said.rpartition(f"</{tag}>")
        _, opened, inside = before.rpartition(f"<{tag}>")
        return (inside.strip(), True) if opened and closed else (said.strip(), False)


OnAnswer = Callable[[str, Answer], None]
"""Takes a prompt and its answer, the moment that it arrives."""
