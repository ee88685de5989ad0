"""How long work tells the user where it is."""

from typing import Protocol


class Progress(Protocol):
    def update(self, task: str, done: int, total: int, detail: str = "") -> None:
        """Moves the task's bar. The task ends when `done` reaches `total`."""

    def note(self, text: str) -> None:
        """Prints a line that stays."""


class Silent:
    """Implements `Progress`, and shows nothing."""

    def update(self, task: str, done: int, total: int, detail: str = "") -> None:
        pass

    def note(self, text: str) -> None:
        pass
