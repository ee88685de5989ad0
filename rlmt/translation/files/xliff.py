"""Fills the empty targets of XLIFF 1.2 and 2, and marks them for review in the way of the tool that made the file."""

import codecs
import copy
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from lxml import etree

from rlmt.common.errors import UserError
from rlmt.common.languages import LanguagePair
from rlmt.data.formats.markup import XML, Element, inherited, name_of, whole_units
from rlmt.data.formats.xliff import MEMOQ, PHRASE, fits, languages_of, marked
from rlmt.translation.files.base import Passage, SourceFile, Translations, notes
from rlmt.translation.files.inline import InlineText

_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_DECLARATION = re.compile(r"\ufeff?(?:<\?xml\s[^>]*>\s*)?")


@dataclass(frozen=True)
class _Gap:
    """A source without a translation: a unit's, or that of one sentence in it."""

    unit: Element
    source: Element
    inline: InlineText
    passage: Passage


def _is_empty(target: Element | None) -> bool:
    return target is None or not (len(target) or (target.text or "").strip())


def _is_locked(unit: Element) -> bool:
    locks = unit.get(f"{MEMOQ}locked"), unit.get(f"{PHRASE}locked")
    return inherited(unit, "translate") == "no" or "locked" in locks or "true" in locks


def _trados_segment(unit: Element, source: Element) -> Element | None:
    return next((seg for seg in unit.iterfind("{*}seg-defs/{*}seg") if seg.get("id") == source.get("mid")), None)


def _untranslated(unit: Element) -> Iterator[Element]:
    """Yields the sources of a unit that have an empty target, or none."""
    sentences, target = marked(unit.find("{*}seg-source")), unit.find("{*}target")
    if sentences and (_is_empty(target) or marked(target)):
        for key, source in sentences.items():
            segment = _trados_segment(unit, source)
            is_locked = segment is not None and segment.get("locked") == "true"
            # Where a target has other sentences than its source, a translator has joined or divided them.
            if not is_locked and (_is_empty(target) or _is_empty(marked(target).get(key, source))):
                yield source
    else:
        for holder in unit.iterchildren("{*}segment") if name_of(unit) == "unit" else [unit]:
            if _is_empty(holder.find("{*}target")):
                yield from holder.iterchildren("{*}source")


def _sibling(before: Element, name: str) -> Element:
    """Adds an element after another, indented as that one is."""
    added = before.makeelement(etree.QName(etree.QName(before).namespace, name))
    above = before.getprevious()
    added.tail, before.tail = before.tail, before.getparent().text if above is None else above.tail
    before.getparent().insert(before.getparent().index(before) + 1, added)
    return added


def _target_of(gap: _Gap) -> Element:
    """Returns the element that takes the translation, and adds it if it is missing."""
    is_sentence = name_of(gap.source) == "mrk"
    holder = gap.unit if is_sentence else gap.source.getparent()
    if (target := holder.find("{*}target")) is None:
        target = _sibling([*holder.iterchildren("{*}source", "{*}seg-source")][-1], "target")
        if space := gap.source.get(f"{XML}space"):
            target.set(f"{XML}space", space)
    if not is_sentence:
        return target
    segmented = holder.find("{*}seg-source")
    if _is_empty(target):
        target.text, target[:] = segmented.text, copy.deepcopy(segmented)[:]
        for sentence in marked(target).values():
            sentence.text, sentence[:] = None, []
    [key] = [key for key, source in marked(segmented).items() if source is gap.source]
    return marked(target)[key]


def _mark_for_review(gap: _Gap) -> None:
    unit = gap.unit
    if name_of(unit) == "unit":
        gap.source.getparent().attrib.update({"state": "initial", "subState": "rlmt:needs-review"})
    elif (segment := _trados_segment(unit, gap.source)) is not None:
        segment.attrib.update({"conf": "Draft", "origin": "mt"})
    elif unit.get(f"{MEMOQ}status") is not None:
        unit.set(f"{MEMOQ}status", "MachineTranslated")
    elif unit.get(f"{PHRASE}confirmed") is not None:
        unit.attrib.update({f"{PHRASE}confirmed": "0", f"{PHRASE}trans-origin": "mt"})
    else:
        unit.find("{*}target").attrib.update({"state": "needs-review-translation", "state-qualifier": "mt-suggestion"})
    if unit.get("approved") == "yes":
        unit.set("approved", "no")


def _add_note(unit: Element, text: str) -> None:
    if name_of(unit) == "trans-unit":
        note = _sibling(unit.find("{*}target"), "note")
        note.set("from", "rlmt")
    else:
        namespace = etree.QName(unit).namespace
        if (holder := unit.find("{*}notes")) is None:
            holder = unit.makeelement(etree.QName(namespace, "notes"))
            next(unit.iterchildren("{*}originalData", "{*}segment", "{*}ignorable")).addprevious(holder)
        note = etree.SubElement(holder, etree.QName(namespace, "note"), category="rlmt")
    note.text = text


class Xliff(SourceFile):
    def __init__(self, path: Path, languages: LanguagePair) -> None:
        units = whole_units(path, "trans-unit", "unit")
        found = {unit: languages_of(unit, name_of(unit) == "trans-unit") for unit in units}
        fitting = [unit for unit in units if fits(found[unit], languages.source, languages.target)]
        if not fitting:
            others = ", ".join(sorted({f"{source} to {target or 'any'}" for source, target in found.values()}))
            raise UserError(f"{path}: no {languages} units; it has {others or 'none at all'}")
        self._tree, self._original, self._language = units[0].getroottree(), path.read_bytes(), languages.target
        self._gaps = []
        for unit in fitting:
            for source in [] if _is_locked(unit) else _untranslated(unit):
                inline = InlineText(source, unit.get(f"{PHRASE}confirmed") is not None)
                if inline.text.strip():
                    self._gaps.append(_Gap(unit, source, inline, Passage(inline.text, source.sourceline)))
        self.passages = [gap.passage for gap in self._gaps]

    def write(self, translations: Translations) -> bytes:
        if not self._gaps:
            return self._original
        for gap in self._gaps:
            target = _target_of(gap)
            target.text = None
            gap.inline.fill(target, translations[gap.passage].text)
            _mark_for_review(gap)
            for text in notes([translations[gap.passage]]):
                _add_note(gap.unit, text)
            # XLIFF 2 demands a target language once there are targets.
            if name_of(gap.unit) == "unit" and not inherited(gap.unit, "trgLang"):
                self._tree.getroot().set("trgLang", self._language)
        return self._serialised()

    def _serialised(self) -> bytes:
        """Writes the document with the byte order mark, declaration, encoding and line ends that it came with."""
        marked_as = (encoding for mark, encoding in _MARKS.items() if self._original.startswith(mark))
        encoding = next(marked_as, self._tree.docinfo.encoding)
        original = self._original.decode(encoding)
        text = etree.tostring(self._tree, encoding="unicode")
        text = text.replace("\n", "\r\n") if "\r\n" in original else text
        declaration = _DECLARATION.match(original)
        text = (declaration[0] if declaration else "") + text + original[len(original.rstrip()) :]
        return text.encode(encoding, "xmlcharrefreplace")
