"""Finds the sentences of a text. Whatever lies between them is layout, and is never touched."""

import itertools
import os
from collections.abc import Callable, Iterator

import regex
import sentencex

from rlmt.common.languages import LanguagePair, base_language
from rlmt.text.patterns import PROTECTED, ends_sentence, has_words

Span = tuple[int, int]

# Rules run on a text's shape: as long as the text, with each protected part replaced by these.
_OPENING, _CLOSING, _VALUE, _CONTINUED = "\ue000", "\ue001", "\ue002", "\ue003"
_NO_MARKERS = dict.fromkeys(map(ord, (_OPENING, _CLOSING, _VALUE, _CONTINUED)), "*")
_COUNTRY_FLAG = regex.compile(r"\p{Regional_Indicator}{2}")

_LINE = regex.compile(r"[^\t\n-\r\x1c-\x1f\x85\u2028\u2029]++")
_WRAPPED_LINE = regex.compile(rf"(?<=[\w,][{_CLOSING}{_CONTINUED}]*)(?=[^\S\n]*+\n[^\S\n]*+\p{{Ll}})\s++")
_BULLETS = regex.compile(r"\ufeff?(?:\s*+[-*+•·▪◦>#]++(?=\s))*+\s*+")
_LIST_NUMBER = regex.compile(r"(?:\d{1,3}[.)]\s++)?")
# The splitter keeps a quotation or a bracket in one piece, and a model would translate only its first sentence.
_ENCLOSING = regex.compile(rf"""[\p{{Ps}}\p{{Pe}}"“”«»‹›‘{_OPENING}{_CLOSING}]{_CONTINUED}*+|(?<!\w)['’]|['’](?!\w)""")
_VALUES = regex.compile(f"[{_VALUE}{_CONTINUED}]")
_CLOSERS = regex.compile(rf"""(?:[\p{{Pe}}”’{_CLOSING}{_CONTINUED}]|["'“‘«»‹›]++(?!\w)|\s++[»{_CLOSING}](?!\w))*+""")
_GOES_ON = regex.compile(r"\s*+[\p{Ll},;:]")

_DOTTED_ORDINALS = frozenset("bs cs da de et fi fo hr hu is lv nb nn no pl sk sl sr tr".split())  # noqa: SIM905
_AFTER_ORDINAL = regex.compile(r"(?<=(?<![^\s(])\d\d?\.)")
# Thai, Lao, Khmer and Burmese may end a sentence with a mere space, as they end a clause. Such ends are guessed only
# in a longer stretch than this, which almost no single sentence is. A lower limit cuts more sentences into clauses;
# a higher one gives the model more pairs of sentences, of which it may drop one.
_LONGEST_WITHOUT_GUESSING = 350
_STOPLESS = r"[\p{Lao}\p{Khmer}\p{Myanmar}]"
_STOPLESS_SENTENCE = regex.compile(rf".{{50,}}?(?<={_STOPLESS}) (?={_STOPLESS}.{{20}})")
# A polite particle ("yoga" only ends like one), or a mark that no quotation mark follows.
_MARKED_THAI_END = regex.compile(r"(?<=ครับ|ค่ะ|(?<!โย)คะ|[!?]) (?! )")
# Characters that a splitter reads at once. Other requests wait meanwhile, and sentencex is quadratic in backticks.
_WINDOW = 4000
_AFTER_STOP = regex.compile(r"(?<=\p{Sentence_Terminal}\s*)")

_LONGEST_IN_CHARACTERS = 2000  # A longer piece is divided without the cost of asking the tokenizer.
_SAFEST_FIRST = [
    regex.compile(rf"(?:{place})(?!{_CONTINUED})")
    for place in (
        r"[;:.!?]\s|[；：。]",
        r",\s|[，、]|\s[-–—]\s",
        r"\s|\u200b",
        r"\X(?<![\u0e40-\u0e44\u0ec0-\u0ec4])",  # Thai and Lao write these vowels before their consonant.
        r"(?s:.)",
    )
]


def sentence_spans(text: str, language: str, fits: Callable[[str], bool], html: bool = False) -> Iterator[Span]:
    """Yields each sentence's span. One that `fits` rejects is divided, at the safest places, until its pieces fit."""
    shape, language = _shape(text, html), base_language(language)
    for line in _LINE.finditer(shape):
        start = _skip(_BULLETS, shape, line.start(), line.end())
        if language not in _DOTTED_ORDINALS:
            start = _skip(_LIST_NUMBER, shape, start, line.end())
        cuts = map(start.__add__, _cuts(shape[start : line.end()], language))
        for span in itertools.pairwise(itertools.chain([start], cuts, [line.end()])):
            yield from _fitting(text, shape, span, fits)


def sentence_pairs(source: str, translation: str, languages: LanguagePair) -> list[tuple[str, str]]:
    """Pairs two texts sentence by sentence if both have equally many, and otherwise as wholes."""
    sources, translations = (
        [text[start:end] for start, end in sentence_spans(text, language, lambda _: True)]
        for text, language in ((source, languages.source), (translation, languages.target))
    )
    if len(sources) == len(translations) > 1:
        return list(zip(sources, translations, strict=True))
    return [(source.strip(), translation.strip())]


def _skip(pattern: regex.Pattern[str], shape: str, start: int, end: int) -> int:
    match = pattern.match(shape, start, end)
    return match.end() if match else start


def _shape(text: str, html: bool) -> str:
    def outline(part: regex.Match[str]) -> str:
        if ends_sentence(part):
            return "\t" * len(part[0])
        marker = _VALUE if not part["tag"] else _CLOSING if part[0].startswith("</") else _OPENING
        return marker + _CONTINUED * (len(part[0]) - 1)

    # A white flag is as long as a country's, and `\X` is not quadratic in a row of them.
    shape = _COUNTRY_FLAG.sub("\U0001f3f3\ufe0f", PROTECTED.sub(outline, text.translate(_NO_MARKERS)))
    if html:
        return _WRAPPED_LINE.sub(lambda gap: gap[0] if "<" in text[slice(*gap.span())] else " " * len(gap[0]), shape)
    return shape


def _cuts(line: str, language: str) -> Iterator[int]:
    """Yields where each sentence of a line ends, with its closing quotation marks and tags."""
    plain = _VALUES.sub("X", _ENCLOSING.sub(lambda match: " " * len(match[0]), line))
    plain = plain.encode(errors="replace").decode()
    start = 0
    for end in _splitter_ends(plain, language):
        if end - start > _LONGEST_WITHOUT_GUESSING and not _AFTER_STOP.match(plain, end):
            position = start
            while stopless := _STOPLESS_SENTENCE.match(line, position, end):
                yield (position := stopless.end())
        start, cut = end, _skip(_CLOSERS, line, end, len(line))
        is_quoted = cut > end and line[end] != _CLOSING and _GOES_ON.match(line, cut)  # "Really?" he asked.
        is_ordinal = language in _DOTTED_ORDINALS and _AFTER_ORDINAL.match(line, end)
        if not (is_quoted or is_ordinal or line.endswith("ດຣ.", 0, end)):  # Lao's "Dr."
            yield cut


def _splitter_ends(text: str, language: str) -> Iterator[int]:
    """Yields the sentence ends that the language's splitter finds, reading one window at a time."""
    start = 0
    while start < len(text):
        window, ends = text[start : start + _WINDOW], [start]
        for sentence in _thai_sentences(window) if language == "th" else sentencex.segment(language, window):
            if sentence := sentence.strip():
                ends.append(text.index(sentence, ends[-1]) + len(sentence))
        is_last = start + _WINDOW >= len(text)
        # The window may have cut its last sentence short, so the next one reads that again.
        ends = ends[1:] if is_last else ends[1:-1]
        yield from ends
        start = ends[-1] if ends and not is_last else start + _WINDOW


def _thai_sentences(text: str) -> Iterator[str]:
    if len(text) <= _LONGEST_WITHOUT_GUESSING:
        yield from _MARKED_THAI_END.split(text)
        return
    # Otherwise the import makes a folder in the user's home, for downloads that this splitter does not need.
    os.environ.setdefault("PYTHAINLP_READ_ONLY", "1")
    from pythainlp.tokenize import sent_tokenize

    # Its model also cuts at the dots of abbreviations, and inside phrases. Thai ends a sentence at a space.
    sentence = ""
    for piece in map(str, sent_tokenize(text, "crfcut")):
        if sentence and " " in (sentence[-1], piece[:1]) and not sentence.rstrip().endswith("."):
            yield sentence
            sentence = ""
        sentence += piece
    yield sentence


def _fitting(text: str, shape: str, span: Span, fits: Callable[[str], bool]) -> Iterator[Span]:
    piece = shape[slice(*span)]
    start, end = span[1] - len(piece.lstrip()), span[0] + len(piece.rstrip())
    if not has_words(piece):
        return
    if len(piece) - piece.count(_CONTINUED) <= _LONGEST_IN_CHARACTERS and fits(text[start:end]):
        yield start, end
        return
    margin, middle = (end - start) // 5, (start + end) // 2
    # Only a long protected part leaves no place in the middle.
    for (low, high), places in itertools.product([(start + margin, end - margin), (start, end)], _SAFEST_FIRST):
        cuts = [place.end() for place in places.finditer(shape, low, high) if place.end() < high]
        if cuts:
            cut = min(cuts, key=lambda cut: abs(cut - middle))
            yield from _fitting(text, shape, (start, cut), fits)
            yield from _fitting(text, shape, (cut, end), fits)
            return
    yield start, end
