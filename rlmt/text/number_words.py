"""Lists a language's words for numbers, months, times of day and currencies, from the Unicode CLDR."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cache
from itertools import groupby

from babel import Locale, UnknownLocaleError
from unicode_rbnf import FormatPurpose, RbnfEngine
from unicode_rbnf.engine import RbnfError

from rlmt.common.languages import base_language, script

Meaning = int | str
"""A number, a currency's sign, `am` or `pm`."""

# A sign's word is what the names of its two currencies share: "US Dollar" and "Canadian Dollar".
CURRENCIES = {
    "$": ("USD", "CAD"),
    "€": ("EUR", "EUR"),
    "£": ("GBP", "GIP"),
    "¥": ("JPY", "JPY"),
    "₹": ("INR", "NPR"),
    "₩": ("KRW", "KPW"),
    "₽": ("RUB", "BYN"),
    "฿": ("THB", "THB"),
}
_DAY_PERIODS: dict[str, list[Meaning]] = {
    "midnight": [0, 12, 24, "am"],
    "noon": [12, "pm"],
    "am": ["am"],
    "morning": ["am"],
    "pm": ["pm"],
    "afternoon": ["pm"],
    "evening": ["pm"],
    "night": ["am", "pm"],
}
# What the CLDR lacks. Its Lao has Thai words for hundreds and thousands.
_MORE_SCALES = {
    "en": {"bn": 10**9, "mn": 10**6, "mln": 10**6, "tn": 10**12, "lakh": 10**5, "crore": 10**7},
    "lo": {"ຮ້ອຍ": 100, "ໝື່ນ": 10**4},
}
_MORE_WORDS: dict[str, dict[Meaning, str]] = {
    "en": {0: "nil", 2: "both twice double couple pair", 10: "decade", 12: "dozen", 14: "fortnight", 50: "half"},
    "de": {2: "beide doppel", 10: "dekade", 12: "dutzend", 30: "halb"},
    "fr": {2: "double second", 10: "décennie dizaine", 12: "douzaine", 15: "quinzaine", 30: "demie trentaine"},
    "zh": {2: "双", 30: "半", "$": "美金", "¥": "元", "am": "早", "pm": "晚"},
    "th": {30: "ครึ่ง", "$": "เหรียญ", "pm": "ทุ่ม โมง"},
    "lo": {30: "ເຄິ່ງ", "$": "ໂດລາ ໂດຣາ ດອນລາ", "€": "ເອີໂຣ", "£": "ປອນ", "pm": "ໂມງ"},
}


@dataclass(frozen=True)
class NumberWords:
    """Every word is in the form that `folded` gives."""

    cardinals: dict[str, int]
    """The numbers up to 99, and the hundreds that are words of their own."""
    scales: dict[str, int]
    """Words that multiply, such as "hundred", "Mio" and "万"."""
    others: dict[str, set[Meaning]]
    """Ordinals, months, times of day and currencies."""
    decimal_mark: str
    pattern: str
    """Matches the longest of all these words."""


def folded(text: str) -> str:
    return text.lower().replace("-", " ").replace("\xa0", " ").replace("\u202f", " ").replace("\u200b", "")


@cache
def number_words(language: str) -> NumberWords:
    base = base_language(language)
    locale = _locale(base, script(language))
    engine = _engine(base, script(language))
    cardinals = {word: number for number in range(100) for word in _spelled(engine, number)}
    scales = dict(_scales(locale)) | _MORE_SCALES.get(base, {})
    for scale in (100, 1000):
        for word in _spelled(engine, scale):
            one = max((one for one in _spelled(engine, 1) if word.startswith(one)), key=len, default="")
            scales[word.removeprefix(one).strip()] = scale
    for number in range(200, 1000, 100):
        cardinals |= {word: number for word in _spelled(engine, number) if not word.endswith(tuple(scales))}
    others: dict[str, set[Meaning]] = defaultdict(set)
    for word, meaning in _others(base, locale, engine):
        others[folded(word).strip(". ")].add(meaning)
    for word in list(cardinals):
        cardinals[unicodedata.normalize("NFKC", word)] = cardinals[word]
    pattern = _alternatives({*cardinals, *scales, *others} - {""})
    return NumberWords(cardinals, scales, dict(others), locale.number_symbols["latn"]["decimal"], pattern)


def _locale(language: str, written_in: str) -> Locale:
    for name in (f"{language}_{written_in}", language):
        with suppress(UnknownLocaleError, ValueError):
            return Locale.parse(name)
    return Locale("root")


def _engine(language: str, written_in: str) -> RbnfEngine:
    """Returns the language's rules for spelling numbers out, or an engine without rules."""
    names = [name for name in (f"{language}_{written_in}", language) if name in RbnfEngine.get_supported_languages()]
    return RbnfEngine.for_language(names[0]) if names else RbnfEngine(language)


def _spelled(engine: RbnfEngine, number: int, purpose: FormatPurpose = FormatPurpose.CARDINAL) -> set[str]:
    try:
        return set(map(folded, engine.format_number(number, purpose).text_by_ruleset.values()))
    except (RbnfError, ValueError):
        return set()


def _scales(locale: Locale) -> Iterator[tuple[str, int]]:
    for by_plural in locale.compact_decimal_formats.values():
        for formats in by_plural.values():
            for scale, form in formats.items():
                if form.pattern.count("0") == 1 and (word := folded(form.pattern).strip("0'. ")):
                    yield word, int(scale)


def _others(language: str, locale: Locale, engine: RbnfEngine) -> Iterator[tuple[str, Meaning]]:
    for number in range(1, 32):
        yield from ((word, number) for word in _spelled(engine, number, FormatPurpose.ORDINAL))
    for context in ("format", "stand-alone"):
        for width in ("wide", "abbreviated"):
            yield from ((word, month) for month, word in locale.months[context][width].items() if word[0].isalpha())
            for period, word in locale.day_periods[context][width].items():
                yield from ((word, meaning) for meaning in _DAY_PERIODS.get(period.rstrip("12"), []))
    for sign, codes in CURRENCIES.items():
        first, second = (folded(locale.currencies.get(code, "")) for code in codes)
        start, _, size = SequenceMatcher(None, first, second).find_longest_match()
        yield from ((word, sign) for word in [sign, codes[0], *first[start : start + size].split()])
    for meaning, words in _MORE_WORDS.get(language, {}).items():
        yield from ((word, meaning) for word in words.split())


def _alternatives(words: Collection[str]) -> str:
    """Returns a pattern for the words as a trie, which is searched far faster than their list."""
    branches = [
        re.escape(first) + _alternatives([word[1:] for word in group])
        for first, group in groupby(sorted(filter(None, words)), key=lambda word: word[0])
    ]
    return f"(?:{'|'.join(branches)}){'?' if '' in words else ''}" if branches else ""
