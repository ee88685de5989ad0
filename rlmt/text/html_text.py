"""What HTML and XML need around translation: entities, escaping, CDATA, attributes, and elements to leave alone."""

import html
from collections.abc import Callable, Collection

import regex
from lxml.html.defs import tags as html_elements

from rlmt.text.patterns import PROTECTED, READERS_ATTRIBUTE

_PROTECTED_OR_SIGN = regex.compile(f"{PROTECTED.pattern}|[<>&]", regex.V1)
_ORDINARY_CHARACTER = regex.compile(r"[\p{L}\p{M}\p{Nd}\p{Pi}\p{Pf}\p{Pd}\"'…]")
_ENTITY_END = regex.compile(r"#?\w{1,32};")
_OPENING_TAG = regex.compile(r"<([\w:.-]++)(?=[\s>])")
# The odd spacing tells it from the user's own attribute.
IGNORING = "\ttranslate=no\t"


def read_entities(sentence: str) -> str:
    """Spells out the entities in `don&#39;t` and `caf&eacute;`, and escapes each `<` that could become a tag."""

    def read(part: regex.Match[str]) -> str:
        if part[0] in "<>":
            return html.escape(part[0])
        if part[0] == "&amp;" and not _ENTITY_END.match(sentence, part.end()):
            return "&"
        return character if _ORDINARY_CHARACTER.fullmatch(character := html.unescape(part[0])) else part[0]

    return _PROTECTED_OR_SIGN.sub(read, sentence)


def escape_words(translation: str, source: str) -> str:
    """Escapes what the model wrote, and keeps the markup that came from the source."""
    own = {part[0] for part in PROTECTED.finditer(source)}
    return _PROTECTED_OR_SIGN.sub(lambda part: part[0] if part[0] in own else html.escape(part[0], False), translation)


def change_attributes(text: str, change: Callable[[str], str]) -> str:
    """Changes the value of each attribute that people read, such as `alt`, outside protected elements."""

    def in_value(quoted: regex.Match[str]) -> str:
        changed = change(value := html.unescape(quoted[0][1:-1]))
        return quoted[0] if changed == value else quoted[0][0] + html.escape(changed) + quoted[0][0]

    def in_tag(part: regex.Match[str]) -> str:
        is_html = part["tag"] and (part["name"] or "").lower() in html_elements and "translate=" not in part[0]
        return READERS_ATTRIBUTE.sub(in_value, part[0]) if is_html else part[0]

    return PROTECTED.sub(in_tag, text) if READERS_ATTRIBUTE.search(text) else text


def shown_attributes(text: str) -> list[str]:
    """Gives the distinct values that `change_attributes` would change."""
    values: dict[str, str] = {}
    change_attributes(text, lambda value: values.setdefault(value, value))
    return list(values)


def mark_ignored(text: str, names: Collection[str]) -> str:
    """Marks elements of these names as not for translation, with `IGNORING`."""
    return _OPENING_TAG.sub(lambda tag: tag[0] + IGNORING * (tag[1] in names), text) if names else text
