"""XLIFF 1.2 and 2."""

import re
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
_MEMOQ_CONFIRMED = {"ManuallyConfirmed", "Reviewer1Confirmed", "Proofread"}
MEMOQ, PHRASE = "{MQXliff}", "{http://www.memsource.com/mxlf/2.0}"
PHRASE_TAG = re.compile(r"\{[\w^]{1,8}>|<[\w^]{1,8}\}")
"""Phrase writes paired tags as text: `{b>` and `<b}`."""


def read(path: Path, languages: LanguagePair, reading: Reading) -> Rows:
    for unit in units(path, "trans-unit", "unit"):
        old = name_of(unit) == "trans-unit"
        found = languages_of(unit, old)
        reading.languages.update(filter(None, found))
        forward = fits(found, languages.source, languages.target)
        if not forward and not fits(found, languages.target, languages.source):
            reading.skip("in other languages", unit.sourceline)
        elif inherited(unit, "translate") == "no":
            reading.skip("marked as not to translate", unit.sourceline)
        else:
            tags = [tag or "undeclared" for tag in found]
            reading.layout = reading.layout or f"XLIFF: {' -> '.join(tags if forward else tags[::-1])}"
            for source, target, is_draft in _old_segments(unit) if old else _new_segments(unit):
                texts = text_of(source), text_of(target)
                if unit.get(f"{PHRASE}confirmed") is not None:
                    texts = PHRASE_TAG.sub("", texts[0]), PHRASE_TAG.sub("", texts[1])
                if texts[0].strip() and not texts[1].strip():
                    reading.skip("untranslated", unit.sourceline)
                elif is_draft:
                    reading.skip("fuzzy or draft", unit.sourceline)
                else:
                    yield (unit.sourceline, *(texts if forward else texts[::-1]))


def languages_of(unit: Element, old: bool) -> tuple[str, str]:
    if not old:
        return inherited(unit, "srcLang"), inherited(unit, "trgLang")
    target = unit.find("{*}target")
    own = "" if target is None else target.get(f"{XML}lang", "")
    return inherited(unit, "source-language"), inherited(unit, "target-language") or own


def fits(found: tuple[str, str], source: str, target: str) -> bool:
    """Says whether the declared languages match. Only the source language has to be declared."""
    return bool(closeness(source, found[0]) and (not found[1] or closeness(target, found[1])))


def _old_segments(unit: Element) -> Iterator[Segment]:
    target = unit.find("{*}target")
    is_draft = target is not None and _is_draft(unit, target)
    drafts = {seg.get("id") for seg in unit.iterfind("{*}seg-defs/{*}seg") if seg.get("conf") in _TRADOS_DRAFTS}
    sources, targets = marked(unit.find("{*}seg-source")), marked(target)
    # A sentence that only the target has belongs to one of the others, so the unit stays whole.
    if not sources or not targets or targets.keys() - sources.keys():
        yield unit.find("{*}source"), target, is_draft or bool(drafts)
        return
    for key, source in sources.items():
        yield source, targets.get(key), is_draft or key in drafts


def _is_draft(unit: Element, target: Element) -> bool:
    if status := unit.get(f"{MEMOQ}status"):
        return status not in _MEMOQ_CONFIRMED
    # Phrase counts the workflow steps that have confirmed a segment.
    if steps := unit.get(f"{PHRASE}confirmed"):
        return steps in ("0", "false")
    if unit.get("approved") == "yes":
        return False
    state = target.get("state", "")
    unconfirmed_suggestion = state not in _CONFIRMED and target.get("state-qualifier") in _SUGGESTIONS
    return state == "new" or state.startswith("needs-") or unconfirmed_suggestion


def marked(element: Element | None) -> dict[str | int, Element]:
    """Returns the sentences of a segmented unit, by their ids."""
    marks = [] if element is None else [mark for mark in element.iter("{*}mrk") if mark.get("mtype") == "seg"]
    return {mark.get("mid", number): mark for number, mark in enumerate(marks)}


def _new_segments(unit: Element) -> Iterator[Segment]:
    for segment in unit.iterchildren("{*}segment"):
        # `initial` is also the default, but many tools write no state at all on finished work.
        yield segment.find("{*}source"), segment.find("{*}target"), segment.get("state") == "initial"
