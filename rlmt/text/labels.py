"""Takes a menu label's accelerator mark out for the model, and puts it into the translation."""

import regex

from rlmt.text.patterns import UNSPACED

# `&File`, `C_onnect` and `Save _As`, but not `R&D`, `AT&T` or a name such as `__init__`.
_MARK = regex.compile(
    r"(?<![&_\w])[&_](?=\p{L}[\p{Ll}']*+(?![\w&;])|\p{Lu}{2,4}+(?![\w&;]))"
    r"|(?<=(?<![\w&])\p{L}\p{Ll}{0,30})[&_](?=\p{Ll}++(?![\w&;]))"
)
_APPENDED = regex.compile(r" ?\([&_][A-Z0-9]\)")
_BEFORE_ENDING = regex.compile(r"(?<![.…:：])[.…:：]*+$")
# Longer text is prose, in which such a sign is something else.
_LONGEST_LABEL = 60


def find_accelerator(text: str) -> int | None:
    """Gives the place of a label's one accelerator mark."""
    marks = list(_MARK.finditer(text)) if len(text) <= _LONGEST_LABEL else []
    return marks[0].start() if len(marks) == 1 else None


def without_accelerator(text: str, mark: str) -> str:
    """Takes the mark out of a translated label, in either of the forms that `place_accelerator` writes."""
    return regex.sub(rf"(?<!&){mark}(?=\p{{L}})", "", _APPENDED.sub("", text), count=1)


def place_accelerator(accelerator: str, words: str) -> tuple[int, str]:
    """Gives the place and text that mark the same key in `words`, or else their first letter.

    Where no letter has a key of its own, the source's is added in brackets, as Chinese and Japanese menus do.
    """
    mark, key = accelerator[0], accelerator[1]
    for letter in (rf"\b{key}", key, r"[A-Za-z]", rf"(?!{UNSPACED}|\p{{Hangul}})\p{{L}}"):
        if found := regex.search(f"(?i){letter}", words):
            return found.start(), mark
    ending = _BEFORE_ENDING.search(words)
    return ending.start() if ending else len(words), f"({mark}{key.upper()})"
