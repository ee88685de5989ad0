"""Gives back the characters that readers expect where a tokenizer's NFKC normalisation took them apart."""

from functools import cache

import regex

from rlmt.common.languages import script
from rlmt.text.patterns import PROTECTED

_COMPOSED = {
    "\u0e4d\u0e32": "\u0e33",  # Thai sara am
    "\u0ecd\u0eb2": "\u0eb3",  # Lao am
    "\u0eab\u0e99": "\u0edc",  # Lao ho no
    "\u0eab\u0ea1": "\u0edd",  # Lao ho mo
}
_DECOMPOSED = regex.compile("|".join(_COMPOSED))

_FULL_WIDTH = str.maketrans(",:;?!()", "，：；？！（）")
_CJK = r"[\p{Han}\p{Hiragana}\p{Katakana}\u3001-\u303f“”‘’]"
_HAS_CJK = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]")
_NARROW_MARK = regex.compile(
    rf"(?:{PROTECTED.pattern})(*SKIP)(*FAIL)"
    # Numbers (1,000 and 10:30) and quoted Latin phrases (Hello, world) keep their own punctuation.
    rf"|(?:(?<=\d)[,:]\d|(?<=[A-Za-z.])[,:;?!] (?=[A-Za-z0-9]))(*SKIP)(*FAIL)"
    rf"|(?P<mark>[,:;?!]) ?| ?(?P<mark>\()(?=[^()]*{_CJK}|(?<={_CJK} ?\()|[^()]*\) ?{_CJK})|(?P<mark>\.{{6}})",
    regex.V1,
)
_NARROW_CLOSING = regex.compile(r"(?<=（[^（）()]*)\) ?")


@cache
def uses_full_width(language: str) -> bool:
    return script(language) in ("Hans", "Hant", "Jpan")


@cache
def is_unspaced(language: str) -> bool:
    """Returns whether the language puts no spaces between its words."""
    return uses_full_width(language) or script(language) in ("Thai", "Laoo", "Khmr", "Mymr")


def _widen(match: regex.Match[str]) -> str:
    return "……" if match["mark"].startswith(".") else match["mark"].translate(_FULL_WIDTH)


def restore_orthography(text: str, language: str) -> str:
    """Returns `text` as it is written in `language`. Tags, placeholders and URLs stay as they are."""
    text = _DECOMPOSED.sub(lambda match: _COMPOSED[match[0]], text)
    if uses_full_width(language) and _HAS_CJK.search(text):
        text = _NARROW_CLOSING.sub("）", _NARROW_MARK.sub(_widen, text))
    return text
