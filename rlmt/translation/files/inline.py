"""Turns the content of an XLIFF source into text with plain tags, and a translation of that text back into XML."""

import copy
import re

from lxml import etree

from rlmt.data.formats.markup import XML, Element, inherited, name_of, variable_of
from rlmt.data.formats.xliff import PHRASE_TAG

_TAG = re.compile(r"<(/?)inline(\d+)(/?)>")
_WRAP = re.compile(r"[ \t]*\n[ \t\n]*")
_CONTAINERS = {"g", "pc", "mrk"}
_CLOSERS = {"bpt": "ept", "bx": "ex", "sc": "ec", "sm": "em"}

Code = Element | str
"""An element, or one of Phrase's tags."""


def _pairing(code: Code) -> tuple[str, str]:
    """Returns the name and key that a closing code has, and that its opening code has too."""
    if isinstance(code, str):
        return "", code[1:-1]
    name = name_of(code)
    return _CLOSERS.get(name, name), code.get("startRef") or code.get("rid") or code.get("id")


def _opens(code: Code) -> bool:
    return code.startswith("{") if isinstance(code, str) else name_of(code) in _CLOSERS


def _is_container(code: Code) -> bool:
    if isinstance(code, str) or name_of(code) not in _CONTAINERS:
        return False
    return code.get("mtype") != "protected" and code.get("translate") != "no"


class InlineText:
    """A source's `text`. Each pair of codes is `<inline0>…</inline0>` in it, and any other code `<inline1/>`.

    A code that stands for a variable is that variable, such as `%d`, so that the model sees a number or a name there.
    """

    def __init__(self, source: Element, has_phrase_tags: bool) -> None:
        self._has_phrase_tags = has_phrase_tags
        self._codes: list[list[Code]] = []
        self._variables: list[tuple[str, int]] = []
        self.text = self._read(source)
        if inherited(source, f"{XML}space") != "preserve":
            self.text = _WRAP.sub(" ", self.text)

    def fill(self, target: Element, translation: str) -> None:
        """Puts the translation into an empty element, with copies of the source's codes."""
        # The longest first, as `{n}` is also part of `{{n}}`.
        for variable, number in sorted(self._variables, key=lambda each: -len(each[0])):
            translation = translation.replace(variable, f"<inline{number}/>", 1)
        parents, position = [target], 0
        for tag in _TAG.finditer(translation):
            if int(tag[2]) >= len(self._codes):
                continue
            _append(parents[-1], translation[position : tag.start()])
            position, code = tag.end(), self._codes[int(tag[2])][-1 if tag[1] else 0]
            if isinstance(code, str):
                _append(parents[-1], code)
            elif not _is_container(code):
                parents[-1].append(duplicate := copy.deepcopy(code))
                duplicate.tail = None
            elif not tag[1]:
                parents.append(etree.SubElement(parents[-1], code.tag, code.attrib))
            elif len(parents) > 1:
                parents.pop()
        _append(parents[-1], translation[position:])

    def _read(self, element: Element) -> str:
        parts: list[str] = []
        opened: list[tuple[int, int]] = []

        def add(code: Code) -> None:
            if opened and not _opens(code) and _pairing(code) == _pairing(self._codes[opened[-1][0]][0]):
                number, place = opened.pop()
                self._codes[number].append(code)
                parts[place] = f"<inline{number}>"
                parts.append(f"</inline{number}>")
                return
            number = len(self._codes)
            self._codes.append([code])
            if _opens(code):
                opened.append((number, len(parts)))
            elif not isinstance(code, str) and name_of(code) in ("x", "ph") and (variable := variable_of(code)):
                self._variables.append((variable, number))
                parts.append(variable)
                return
            is_paired = _is_container(code)
            parts.append(f"<inline{number}>{self._read(code)}</inline{number}>" if is_paired else f"<inline{number}/>")

        for child, text in [(None, element.text), *((child, child.tail) for child in element)]:
            # Comments and processing instructions have no name, and belong to the source alone.
            if child is not None and isinstance(child.tag, str):
                add(child)
            pieces = re.split(f"({PHRASE_TAG.pattern})", text or "") if self._has_phrase_tags else [text or ""]
            for index, piece in enumerate(pieces):
                add(piece) if index % 2 else parts.append(piece)
        return "".join(parts)


def _append(element: Element, text: str) -> None:
    if len(element):
        element[-1].tail = (element[-1].tail or "") + text
    else:
        element.text = (element.text or "") + text
