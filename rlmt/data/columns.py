"""Decides by their names which column, key or file holds the source, and which hold references."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import langcodes

from rlmt.common.errors import UserError
from rlmt.common.languages import LanguagePair, base_language, closeness

_SOURCE_WORDS = {"source", "src", "original"}
_TARGET_WORDS = {"target", "tgt", "trg", "reference", "references", "ref", "refs", "translation"}
_TEXT_WORDS = {"text", "sentence", "segment", "string"}
_BOOKKEEPING = {"", "id", "key", "index", "no", "doc", "docid", "domain", "url", "context", "comment", "note", "notes"}
_LONGEST_NAME = 40


@dataclass(frozen=True)
class Label:
    """The meaning of a name such as `Source (EN)`, `German` or `ref2`."""

    role: str = ""
    language: str = ""
    number: str = ""


@lru_cache(maxsize=4096)
def parse_label(name: str, languages: LanguagePair) -> Label:
    # `translation.en` is how a nested key is spelled.
    spaced = re.sub(r"(?<=[a-z])(?=Text|Sentence)", " ", name.removeprefix("translation.")).lower()
    words = re.findall(r"\d+|[^\s\d_.,:()\[\]/\ufeff-]+", spaced) if len(name) <= _LONGEST_NAME else []
    number = words.pop() if words and words[-1].isdecimal() and len(words[-1]) < 3 else ""
    roles = [word for word in words if word in _SOURCE_WORDS | _TARGET_WORDS]
    rest = [word for word in words if word not in roles and word not in _TEXT_WORDS]
    if not rest:
        return Label(roles[0] if roles else "text" if words else "", number=number)
    language = _language(rest, languages)
    return Label(roles[0] if roles else "", language, number) if language else Label()


def _language(words: list[str], languages: LanguagePair) -> str:
    tag = "-".join(words)
    if len(words[0]) <= 3 and langcodes.tag_is_valid(tag) and not langcodes.get(tag).extlangs:
        return tag
    for spoken in ("en", languages.source, languages.target):
        if named := _code_named(" ".join(words), "language", spoken):
            return named
    # `English (United States)`, `Chinese (Traditional)`, `German (de)`
    language = _code_named(words[0], "language", "en")
    detail = " ".join(words[1:])
    if language and detail:
        if closeness(language, "-".join(words[1:])) or words[1] == language:
            return "-".join(words[1:])
        scripts = {"simplified": "Hans", "traditional": "Hant"}
        subtag = scripts.get(detail) or _code_named(detail, "territory") or _code_named(detail, "script") or detail
        if langcodes.tag_is_valid(f"{language}-{subtag}") and len(subtag) != 3:
            return f"{language}-{subtag}"
    return ""


def _code_named(name: str, kind: str, spoken: str = "en") -> str:
    """Returns the code with exactly this name. langcodes' own search also takes `English comment` for English."""
    from language_data.names import get_trie_value, load_trie, normalize_name
    from language_data.util import data_filename

    try:
        trie = load_trie(data_filename(f"trie/{langcodes.get(spoken).language}/name_to_{kind}.marisa"))
        return str(get_trie_value(trie, normalize_name(name)))
    except (KeyError, RuntimeError, OSError):
        return ""


def side(language: str, languages: LanguagePair) -> int:
    """Returns the closeness to the source language, or minus that to the target if that is closer; 0 for a tie."""
    source, target = closeness(languages.source, language), closeness(languages.target, language)
    return source if source > target else -target if target > source else 0


def closest(tags: Sequence[str], languages: LanguagePair, sign: int) -> list[int]:
    """Returns the positions of the tags that best match the source (`sign` 1) or the target (-1)."""
    scores = [sign * side(tag, languages) for tag in tags]
    best = max([1, *scores])
    return [index for index, score in enumerate(scores) if score == best]


def choose_columns(names: Sequence[str], languages: LanguagePair, where: str) -> list[int] | None:
    """Returns the source's position and then the references', or None unless the names give both."""
    labels = [parse_label(name, languages) for name in names]
    by_language = [closest([label.language for label in labels], languages, sign) for sign in (1, -1)]
    by_role = [
        [index for index, label in enumerate(labels) if label.role in words and not label.language]
        for words in (_SOURCE_WORDS, _TARGET_WORDS)
    ]
    # Beside `en` and `de`, `source` says where the text is from. Beside `source` and `target`, `id` is no language.
    mixed = [named or by_word for named, by_word in zip(by_language, by_role, strict=True)]
    sources, targets = next(filter(all, (by_language, by_role)), mixed)
    if not sources or not targets:
        return None
    numbered = [labels[index] for index in targets]
    one_series = len({(label.role, label.language) for label in numbered}) == 1 and len(set(numbered)) == len(numbered)
    if len(sources) > 1 or not one_series:
        rivals, code = (sources, languages.source) if len(sources) > 1 else (targets, languages.target)
        raise UserError(
            f"{where}: {' and '.join(repr(names[index]) for index in rivals)} could each be the {code} text; "
            f"name just one of them '{code}' (several references are '{languages.target}1', '{languages.target}2')"
        )
    return [sources[0], *sorted(targets, key=lambda index: int(labels[index].number or 0))]


def names_a_side(name: str, languages: LanguagePair) -> bool:
    label = parse_label(name, languages)
    return bool(label.role or side(label.language, languages))


def languages_named(names: Sequence[str], languages: LanguagePair) -> list[str]:
    """Returns the names that look like languages, for messages. `id` and most three-letter words only seem to."""
    tags = {name: parse_label(name, languages).language for name in names if name.lower() not in _BOOKKEEPING}
    return [name for name, tag in tags.items() if tag and (side(tag, languages) or len(base_language(tag)) == 2)]


def source_only_column(names: Sequence[str], languages: LanguagePair) -> list[int] | None:
    """Returns the source's position, if no other column could be a translation under an unknown name."""
    texts = [index for index, name in enumerate(names) if name.strip().lower() not in _BOOKKEEPING]
    if len(texts) != 1:
        return None
    label = parse_label(names[texts[0]], languages)
    is_source = side(label.language, languages) > 0 if label.language else label.role in {*_SOURCE_WORDS, "text"}
    return texts if is_source else None


def missing_columns(names: Sequence[str], languages: LanguagePair, where: str) -> UserError:
    found = ", ".join(repr(name[:_LONGEST_NAME]) for name in names[:30] if name) or "no names"
    return UserError(
        f"{where}: no {languages} pairs; found {found}. Ask for languages that it has, "
        f"or use the names '{languages.source}' and '{languages.target}', or 'source' and 'target'"
    )


def describe(names: Sequence[str], chosen: Sequence[int]) -> str:
    source, *references = (names[index].strip() for index in chosen)
    return f"{source} -> {', '.join(references)}" if references else f"{source}, source only"
