"""Words pydantic's errors for the user."""

from pydantic import ValidationError


def first_problem(error: ValidationError) -> str:
    """Returns the first thing that is wrong, as `key.subkey: reason`."""
    problem = error.errors()[0]
    key, reason = ".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, ")
    return f"{key}: {reason}" if key else reason
