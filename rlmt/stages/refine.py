"""Has the LLM revise a model's drafts towards the reference."""

import json
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import regex

from rlmt.common.errors import UserError
from rlmt.common.languages import LanguagePair, script
from rlmt.config.rewards import Guard
from rlmt.llm.answer import Answer
from rlmt.llm.client import LlmClient, describe
from rlmt.preferences import Candidate, Item, Origin
from rlmt.preferences.records import distinct
from rlmt.rewards.base import TextGroup
from rlmt.rewards.guards import Guards
from rlmt.rewards.overlap import SentenceChrf
from rlmt.text.forms import restore_orthography

_PROMPTS = ("refine_steps", "refine_open")
_FAULTS: dict[Guard, str] = {
    "empty": "empty",
    "wrong_script": "wrong_language",
    "copied": "wrong_language",
    "looping": "looping",
    "wrong_size": "wrong_size",
}
_MARKS_OF_CHAT = (":：", "!！", "(（", "\n", "*", "`", "<")
_WORD = regex.compile(r"[\p{LC}\p{N}]+|\p{L}")
# So many new words at one end count as a remark. Fewer would catch short remarks, and drop bold revisions too.
_REMARK_WORDS = 4
_QUOTED = regex.compile(r"\p{Quotation_Mark}.*\p{Quotation_Mark}")


def _is_chatty(text: str, known: Sequence[str]) -> bool:
    """Says whether the text has markup, or words at one end, that neither draft nor reference has."""
    for marks in _MARKS_OF_CHAT:
        if sum(map(text.count, marks)) > max(sum(map(other.count, marks)) for other in known):
            return True
    words, familiar = _WORD.findall(text.lower()), set(_WORD.findall(" ".join(known).lower()))
    ends = words[:_REMARK_WORDS], words[-_REMARK_WORDS:]
    return len(words) > _REMARK_WORDS and any(map(familiar.isdisjoint, ends))


def _unquoted(text: str, known: Sequence[str]) -> str:
    """Unwraps an answer that is a JSON string, as the prompt's texts are. Quoted speech keeps its marks."""
    if text.startswith('"'):
        with suppress(ValueError):
            inner = str(json.loads(text)).encode().decode().strip()
            if _QUOTED.fullmatch(inner) or not any(map(_QUOTED.fullmatch, known)):
                return inner
    return text


class RevisionFilter:
    """Tells a revision from whatever else an LLM may say."""

    def __init__(self, languages: LanguagePair) -> None:
        self._guards = Guards(_FAULTS, languages)
        self._language = languages.target
        # A text further than this from draft and reference is about something else. Dense scripts share fewer n-grams.
        self._least_chrf = 0.15 if script(languages.target) in ("Hans", "Hant", "Jpan", "Kore") else 0.3

    def read(self, answer: Answer, source: str, reference: str, draft: str) -> tuple[str, str | None]:
        """Returns the revision, and why it is dropped if it is."""
        text, is_tagged = answer.tagged("translation")
        # Drafts have this form, and the reward model must not tell revisions from them by their commas.
        text = restore_orthography(_unquoted(text, [reference, draft]), self._language)
        if answer.fault:
            return text, answer.fault
        [guard] = self._guards.faults(TextGroup(source, [reference], [text], [True]))
        if guard and guard != "wrong_size":
            return text, _FAULTS[guard]
        if ("\n" in text and "\n" not in reference) or (not is_tagged and _is_chatty(text, [reference, draft])):
            return text, "chatty"
        if guard:
            return text, _FAULTS[guard]
        groups = [TextGroup(source, against, [text], [True]) for against in ([reference, draft], [source])]
        [to_target], [to_source] = SentenceChrf().score(groups)
        if to_source > to_target:
            return text, "wrong_language"
        return text, "unrelated" if to_target < self._least_chrf else None


def refine(llm: LlmClient, items: Sequence[Item], counts: Counter[str]) -> list[Item]:
    """Replaces drafts by their revisions, using the two prompts in turn. A draft whose revision is dropped stays."""
    # The first turn varies, or one prompt would always get the better beam.
    turns = [
        (item, draft, _PROMPTS[(position + int(item.id, 16)) % 2])
        for item in items
        if item.reference
        for position, draft in enumerate(item.candidates)
    ]
    prompts = [
        llm.prompts.fill(name, source=item.source, reference=item.reference, translation=draft.text)
        for item, draft, name in turns
    ]
    revision_filter, revisions = RevisionFilter(llm.languages), {}
    for (item, draft, name), answer in zip(turns, llm.ask("refine", prompts), strict=True):
        text, fault = revision_filter.read(answer, item.source, str(item.reference), draft.text)
        counts[f"revisions_{fault or 'kept'}"] += 1
        if not fault and text != draft.text:
            revisions[item.id, draft] = Candidate(text, Origin("llm", f"{llm.origin.name} ({name})"))
    if items and not counts["revisions_kept"]:
        # Going on would pass off plain drafts as refined ones.
        why = "; ".join(describe(counts)) or "no source has a reference"
        raise UserError(
            f"nothing could be refined ({why}): change the LLM or its prompts, or set preferences.refine=false"
        )

    def revised(item: Item) -> Item:
        candidates = distinct(revisions.get((item.id, draft), draft) for draft in item.candidates)
        # Revisions often converge. The one that is left is then ranked against a draft.
        return replace(item, candidates=candidates if candidates[1:] else distinct(candidates + item.candidates)[:2])

    return [revised(item) for item in items]
