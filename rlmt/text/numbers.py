"""Compares the numbers and currencies of two texts by value, however each language writes them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cache, lru_cache

from rlmt.common.languages import LanguagePair
from rlmt.text.forms import is_unspaced
from rlmt.text.number_words import CURRENCIES, NumberWords, folded, number_words

Reading = set[Decimal | int | str]
"""What another text must hold, all of it, to say the same."""

_DIGIT_OR_SIGN = re.compile(rf"[\d{''.join(CURRENCIES)}]")
_NUMERAL = r"\d{1,24}(?:[.,:'’٫٬]\d{1,24}|(?<!\d{4}) \d{3}(?!\d)){0,8}"
_MARK = re.compile(r"(\D)")
_CURRENCY_NAME = re.compile(r" (dollar|euro)s?\b")  # "Pounds" and "won" have other meanings.
_IN_NAME = re.compile(r"(?<=[a-z])|(?<=[^\W\d]-)")  # km2, COVID-19
_GROUPED = re.compile(r"(?P<whole>(?!0)\d{1,3}(?P<mark>[^\d:٫])(?:\d{2,3}(?P=mark))*\d{3}|\d+)(?:[.,٫](?P<part>\d+))?")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_ROMAN = re.compile(r"\b(?=[IVX])(X{0,3})(IX|IV|V?I{0,3})(?:er?|ème)?\b")
_ROMAN_UNITS = ("", "I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX")
_CLOCK = re.compile(r"(?P<hour>\d\d?)(?:[:.]?(?P<minute>\d\d))?")
_HALF_OF_DAY = re.compile(r"(?P<range> ?(?:to|and|or|[–/ ]) ?[\d:.]{1,5})? ?(?P<half>[ap])\.? ?m\b")
_JOINER = re.compile(r" ?(?:and|und|et|y|e)? ?")
_RANGE = re.compile(r"\D{1,7}")
_IMPERIAL = re.compile(
    r"(?:\D{1,7}[\d.,]{1,7})?\W{0,2}(?:square |sq |cubic |degrees? )?"
    r"(?:miles?|mph|f[eo]{2}t|ft|inch(?:es)?|(?<=\d)in|yards?|acres?|pounds?|lbs?|ounces?|oz|gallons?|f|fahrenheit)\b"
)
_FEET_AND_INCHES = re.compile(r"\d['’]\d\d?")
_METRIC = re.compile(
    r"\b(?:[kcm]?m[23²³]?|kg)\b|°\s?c|met(?:er|re|ro)|mètre|kilo|gram|lit(?:er|re)|he[ck]tar|cels|grad|米|公[里斤顷]|เมตร|กิโล"
)
_BUDDHIST_ERA = 543
# Up to here, a number in a translation may stand for a mere word of the source: "a", "both", "midday".
_SMALL = 12


@dataclass
class _Number:
    readings: list[Reading]
    """Another text needs one of them."""
    is_needed: bool = True
    """If not, it may be left out ("both" for "the two", "around the clock" for "24 hours"), but not changed."""
    in_words: bool = False
    is_imperial: bool = False


@dataclass
class _Numbers:
    """The numbers and currencies of one text."""

    numbers: list[_Number] = field(default_factory=list)
    signs: set[str] = field(default_factory=set)
    held: Reading = field(default_factory=set)
    """Whatever the text may be taken to say, even inside a word."""

    def without(self, other: "_Numbers") -> list[_Number]:
        return [number for number in self.numbers if not any(reading <= other.held for reading in number.readings)]


@cache
def _tokens(language: str) -> re.Pattern[str]:
    return re.compile(f"(?P<numeral>{_NUMERAL})|{number_words(language).pattern}")


def _value(numeral: str, decimal_mark: str) -> Decimal | None:
    """Returns the value of a numeral that is one number, and no date or list."""
    if not (match := _GROUPED.fullmatch(numeral)):
        return None
    if match["mark"] == decimal_mark and numeral.count(decimal_mark) == 1 and not match["part"]:
        return Decimal(numeral.replace(decimal_mark, "."))
    return Decimal(f"{_MARK.sub('', match['whole'])}.{match['part'] or 0}")


def _readings(numeral: re.Match[str], value: Decimal | None) -> Iterator[Reading]:
    """Yields what a numeral may mean by itself."""
    pieces = [int(piece) for piece in _MARK.split(numeral[0])[::2]]
    clock = _CLOCK.fullmatch(numeral[0])
    half = _HALF_OF_DAY.match(numeral.string, numeral.end()) if clock and int(clock["hour"]) <= 12 else None
    if clock and (half or ":" in numeral[0] or (len(numeral[0]) == 4 and numeral[0][0] == "0")):
        hour, minute = int(clock["hour"]), int(clock["minute"] or 0)
        hours: list[tuple[int, Reading]] = [(hour, set()), (hour + 12, set()), (hour % 12, set())]
        if half and not half["range"]:
            hours = [(hour % 12 + 12 * (half["half"] == "p"), set()), (hour, {f"{half['half']}m"})]
            hours += [(24, set())] * (hours[0][0] == 0)
        for each, period in hours:
            yield {each + Decimal(minute) / 100, *period}
            yield {each, minute or each, *period}
        if minute == 30:  # "halb drei"
            yield {hour + 1, minute}
        return
    # Translators keep the source's marks at times, and versions always do.
    yield {".".join(map(str, pieces))} if pieces[1:] else {pieces[0]}
    if value is None or " " in numeral[0]:
        yield set(pieces)
    if value is not None:
        yield {value}
    if _THOUSANDS.fullmatch(numeral[0]):
        yield {1000 * pieces[0] + pieces[1]}
    if value and clock and clock["minute"] and "." in numeral[0] and value < 24:
        yield {value + 12}
        yield set(pieces)
    if len(numeral[0]) == 4 and not pieces[1:] and 1000 <= (year := pieces[0]) < 2700:
        yield {year + _BUDDHIST_ERA}
        yield {year % 100}
        yield {year // 100 + 1, year % 100}  # Chinese says "the 70s of the 20th century".


def _totals(run: list[re.Match[str]], words: NumberWords) -> Iterator[Decimal | int]:
    """Yields the value so far after each token of a number: 2, 200 and 207 for "two hundred and seven"."""
    terms: list[Decimal | int] = []
    for token in run:
        if scale := words.scales.get(token[0]):
            count: Decimal | int = 0
            while terms and terms[-1] <= scale * (1 if count else 10_000):
                count += terms.pop()
            terms.append((count or 1) * scale)
        else:
            terms.append(_value(token[0], words.decimal_mark) or words.cardinals.get(token[0], 0))
        yield sum(terms)


def _runs(tokens: list[re.Match[str]], words: NumberWords) -> Iterator[list[re.Match[str]]]:
    """Groups the tokens that make one number."""
    run: list[re.Match[str]] = []
    for token in tokens:
        if run:
            last, gap = run[-1][0], token.string[run[-1].end() : token.start()]
            is_open = last in words.scales or words.cardinals.get(last) in (0, *range(200, 1000, 100))
            if token[0] in words.scales:
                goes_on = gap in ("", " ", "多", " 多", "余")
            else:
                goes_on = is_open and (not gap if token["numeral"] else bool(_JOINER.fullmatch(gap)))
            if not goes_on or len(run) > 20:
                yield run
                run = []
        run.append(token)
    if run:
        yield run


def _is_whole_word(text: str, start: int, end: int) -> bool:
    return not (text[start - 1 : start].isalpha() or text[end : end + 1].isalpha())


@lru_cache(maxsize=16)
def _read(text: str, language: str) -> _Numbers:
    found = _Numbers(held={10 * len(tens) + _ROMAN_UNITS.index(units) for tens, units in _ROMAN.findall(text)})
    written = text.lower().replace("\u200b", "")
    text, words = folded(written), number_words(language)
    tokens: list[re.Match[str]] = []
    for token in _tokens(language).finditer(text):
        word = token[0]
        found.held.update(words.others.get(word, ()))
        if word in CURRENCIES:
            found.signs.add(word)
        elif word in words.scales and len(word) <= 2 and word.isascii():
            # The "m" of "5m", and not of every other word.
            follows_numeral = tokens and tokens[-1]["numeral"] and token.start() - tokens[-1].end() <= 1
            if follows_numeral and not text[token.end() : token.end() + 1].isalnum():
                tokens.append(token)
        elif token["numeral"] or word in words.cardinals or word in words.scales:
            tokens.append(token)

    earlier: tuple[int, Decimal, list[Reading]] | None = None
    for run in _runs(tokens, words):
        first, totals = run[0], list(_totals(run, words))
        found.held.update(totals, (words.cardinals.get(token[0], totals[0]) for token in run))
        if currency := _CURRENCY_NAME.match(text, run[-1].end()):
            found.signs.add("$" if currency[1] == "dollar" else "€")
        is_imperial = bool(_IMPERIAL.match(text, run[-1].end()) or _FEET_AND_INCHES.fullmatch(first[0]))
        if not first["numeral"]:
            total = totals[-1]
            is_counted = total > 1 and any(token[0] in words.cardinals for token in run)
            if is_counted and not is_unspaced(language) and _is_whole_word(text, first.start(), run[-1].end()):
                found.numbers.append(_Number([{total}], total > 24 and total % 10 != 0, True, is_imperial))
            continue
        value = _value(first[0], words.decimal_mark)
        readings: list[Reading] = [{total} for total in totals[1:]]
        scale = words.scales.get(run[1][0], 1) if run[1:] else 1
        # "5 m" may be metres, and "5 千克" is kilograms.
        if scale <= 1000 or (run[1][0] in "mbt" and text[first.start() - 1 : first.start()] not in CURRENCIES):
            readings += _readings(first, value)
        # In "5 to 6 million", both are millions.
        if earlier and scale > 1 and _RANGE.fullmatch(text, earlier[0], first.start()):
            earlier[2].append({earlier[1] * scale})
        earlier = (first.end(), value, readings) if value else None
        is_needed = totals[-1] not in (1, 24) and not _IN_NAME.match(written, first.start())
        found.numbers.append(_Number(readings, is_needed, False, is_imperial))
    found.held.update(*(reading for number in found.numbers for reading in number.readings))
    return found


class NumberCheck:
    """Finds numbers that a translation loses, changes or invents, and currencies that it loses."""

    def __init__(self, languages: LanguagePair) -> None:
        self._source, self._target = languages.source, languages.target
        words = number_words(self._source)
        self._words = {word for word, value in (words.cardinals | words.scales).items() if value > 1 and word[2:]}
        self._knows_words = bool(words.cardinals and number_words(self._target).cardinals)

    def differ(self, source: str, translation: str) -> bool:
        words = folded(source).replace(",", " ").replace(".", " ").split()
        if self._words.isdisjoint(words) and not _DIGIT_OR_SIGN.search(source + translation):
            return False
        before, after = _read(source, self._source), _read(translation, self._target)
        lost, new = before.without(after), after.without(before)
        if any(number.is_imperial for number in before.numbers) and _METRIC.search(folded(translation)):
            lost, new = [number for number in lost if not number.is_imperial], []
        if not self._knows_words:
            # Whatever is small may have been spelled out.
            lost = [number for number in lost if not (number.in_words or _is_at_most(number, 100))]
        return (
            bool(lost and new)
            or any(number.is_needed for number in lost)
            or any(number.is_needed and not (number.in_words or _is_at_most(number, _SMALL)) for number in new)
            or not before.signs <= after.held
        )


def _is_at_most(number: _Number, limit: int) -> bool:
    return number.readings[0] <= set(range(limit + 1))
