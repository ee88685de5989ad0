"""XLIFF 1.2 and 2."""

from collections.abc import Iterator
from pathlib import Path

from rlmt.common.languages import LanguagePair, closeness
from rlmt.data.corpus import Reading
from rlmt.data.formats import Rows
from rlmt.data.formats.markup import XML, Element, inherited, name_of, text_of, units

Segment = tuple[Element | None, Element | None, bool]
"""Source, target, and whether the target is only a draft."""

_CONFIRMED = {"translated", "signed-off", "final"}
_SUGGESTIONS = {"fuzzy-match", "mt-suggestion", "tm-suggestion", "leveraged-mt"}
_TRADOS_DRAFTS = {"Draft", "RejectedTranslation", "RejectedSignOff"}


def read(path: Path, languages: LanguagePair, reading: Reading) -> Rows:
    for unit in units(path, "trans-unit", "unit"):
        old = name_of(unit) == "trans-unit"
        found = _languages(unit, old)
        reading.languages.update(filter(None, found))
        forward = _fits(found, languages.source, languages.target)
        if not forward and not _fits(found, languages.target, languages.source):
            reading.skip("in other languages", unit.sourceline)
        elif inherited(unit, "translate") == "no":
            reading.skip("marked as not to translate", unit.sourceline)
        else:
            tags = [tag or "undeclared" for tag in found]
            reading.layout = reading.layout or f"XLIFF: {' -> '.join(tags if forward else tags[::-1])}"
            for source, target, is_draft in _old_segments(unit) if old else _new_segments(unit):
                texts = text_of(source), text_of(target)
                if texts[0].strip() and not texts[1].strip():
                    reading.skip("untranslated", unit.sourceline)
                elif is_draft:
                    reading.skip("fuzzy or draft", unit.sourceline)
                else:
                    yield (unit.sourceline, *(texts if forward else texts[::-1]))


def _languages(unit: Element, old: bool) -> tuple[str, str]:
    if not old:
        return inherited(unit, "srcLang"), inherited(unit, "trgLang")
    target = unit.find("{*}target")
    own = "" if target is None else target.get(f"{XML}lang", "")
    return inherited(unit, "source-language"), inherited(unit, "target-language") or own


def _fits(found: tuple[str, str], source: str, target: str) -> bool:
    """Says whether the declared languages match. Only the source language has to be declared."""
    return bool(closeness(source, found[0]) and (not found[1] or closeness(target, found[1])))


def _old_segments(unit: Element) -> Iterator[Segment]:
    target = unit.find("{*}target")
    is_draft = target is not None and unit.get("approved") != "yes" and _is_draft(target)
    sources, targets = _marked(unit.find("{*}seg-source")), _marked(target)
    if not sources or not targets:
        yield unit.find("{*}source"), target, is_draft
        return
    drafts = {seg.get("id") for seg in unit.iterfind("{*}seg-defs/{*}seg") if seg.get("conf") in _TRADOS_DRAFTS}
    for key, source in sources.items():
        yield source, targets.get(key), is_draft or key in drafts


def _is_draft(target: Element) -> bool:
    state = target.get("state", "")
    unconfirmed_suggestion = state not in _CONFIRMED and target.get("state-qualifier") in _SUGGESTIONS
    return state == "new" or state.startswith("needs-") or unconfirmed_suggestion


def _marked(element: Element | None) -> dict[str | int, Element]:
    """Returns the sentences of a segmented unit, by their ids."""
    marks = [] if element is None else [mark for mark in element.iter("{*}mrk") if mark.get("mtype") == "seg"]
    return {mark.get("mid", number): mark for number, mark in enumerate(marks)}


def _new_segments(unit: Element) -> Iterator[Segment]:
    for segment in unit.iterchildren("{*}segment"):
        # `initial` is also the default, but many tools write no state at all on finished work.
        yield segment.find("{*}source"), segment.find("{*}target"), segment.get("state") == "initial"
