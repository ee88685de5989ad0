"""Errors as the user reads them."""

import sqlite3
import traceback

# Enough to find the fault, and few enough that the cause stays on the screen.
_FRAMES, _MESSAGE_LINES = 6, 8


class UserError(Exception):
    """An error that is shown as one message, so it names the file, line or key, and the remedy."""


def describe_error(error: BaseException) -> str:
    """Gives the cause in a line, or for an unforeseen error in a traceback of at most 21 lines."""
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, sqlite3.OperationalError):
        return f"SQLite: {error}"
    frames = traceback.extract_tb(error.__traceback__)[-_FRAMES:]
    places = [f"  {frame.filename}, line {frame.lineno}, in {frame.name}\n    {frame.line}" for frame in frames]
    message = f"{type(error).__name__}: {error}".splitlines()[:_MESSAGE_LINES]
    return "\n".join(["an unexpected failure, at", *places, *message])
