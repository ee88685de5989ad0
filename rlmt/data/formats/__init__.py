"""One module per family of formats. A reader takes (path, languages, reading) and gives rows."""

from collections.abc import Iterator
from typing import Any

from rlmt.common.errors import UserError

Rows = Iterator[tuple[Any, ...]]
"""Each is (line, source, *references). Source-only text has no references; a missing text is empty or None."""


class OtherLanguages(UserError):
    """A sound file holds other languages than those asked for."""
