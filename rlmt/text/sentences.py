"""Finds the sentences of a text. Whatever lies between them is layout, and is never touched."""

import itertools
import os
from collections.abc import Callable, Iterator

import regex
import sentencex

from rlmt.common.languages import base_language
from rlmt.text.forms import is_unspaced
from rlmt.text.patterns import PROTECTED, ends_sentence, has_words

Span = tuple[int, int]

# Rules run on a text's shape: as long as the text, with each protected part replaced by these.
_OPENING, _CLOSING, _VALUE, _CONTINUED = "\ue000", "\ue001", "\ue002", "\ue003"
_NO_MARKERS = dict.fromkeys(map(ord, (_OPENING, _CLOSING, _VALUE, _CONTINUED)), "*")
_COUNTRY_FLAG = regex.compile(r"\p{Regional_Indicator}{2}")

_LINE = regex.compile(r"[^\t\n-\r\x1c-\x1f\x85\u2028\u2029]++")
_END = "\x1f"  # Stands in the shape for what no sentence runs across.
_AS_SPACES = str.maketrans("\t\n\r\f", "    ")
# Two lines that are each a whole element are entries of a menu or of an XML file, unless the second goes on a sentence.
_BETWEEN_ELEMENTS = regex.compile(
    rf"(?m)\n(?<=^[^\S\n]*{_OPENING}.*{_CLOSING}{_CONTINUED}*[^\S\n]*\n)"
    rf"(?=[^\S\n]*+{_OPENING}[{_OPENING}{_CONTINUED}]*+\p{{Lu}}.*{_CLOSING}{_CONTINUED}*+[^\S\n]*+$)"
)
# A lone bar before a small letter is part of a sentence: "Type | to pipe".
_SEPARATOR = regex.compile(
    r"｜|(?P<bar>[|•·])(?<!\S.)(?=\s)(?:(?!\s++\p{Ll})|(?=.{0,80} (?P=bar)(?!\S))|(?<=(?P=bar) .{1,80}))"
)
# A longer row of tildes with no language's name is more often a rule under a heading.
_FENCE = regex.compile(r"[\s>\ufeff]*+(?P<fence>`{3,}+(?!.*`)|~~~(?!~)|~{4,}+(?= ?\w))(?P<info>.*)")
_BULLETS = regex.compile(r"\ufeff?(?:\s*+[-*+•·▪◦>#]++(?=\s))*+\s*+")
_LIST_NUMBER = regex.compile(r"(?:\d{1,3}[.)]\s++)?")
# The splitter keeps a quotation or a bracket in one piece, and a model would translate only its first sentence.
_ENCLOSING = regex.compile(rf"""[\p{{Ps}}\p{{Pe}}"“”«»‹›‘{_OPENING}{_CLOSING}]{_CONTINUED}*+|(?<!\w)['’]|['’](?!\w)""")
_VALUES = regex.compile(f"[{_VALUE}{_CONTINUED}]")
_CLOSERS = regex.compile(rf"""(?:[\p{{Pe}}”’{_CLOSING}{_CONTINUED}]|["'“‘«»‹›]++(?!\w)|\s++[»{_CLOSING}](?!\w))*+""")
_GOES_ON = regex.compile(r"\s*+[\p{Ll},;:]")

# Before a number, the splitter takes these words for abbreviations: "bus no. 5", but "He said no. 5 people left."
# In German it ends no sentence before a number, though few abbreviations are long.
_STOP_AFTER_WORD = {
    "en": regex.compile(
        r"\.(?:(?<=(?:,|\b(?:sa(?:id|ys?|ying)|vot(?:ed?|es|ing)|answer(?:ed|s| is| was)?|replied|yes or)) +[Nn]o\.)"
        r"|(?<=\b(?:no|art|fig)\.)(?= \d[\d,.%]*+ (?:of (?:them|us|you)|percent|people|(?:wo)?men|children|more|other"
        r"|(?!(?:wa|ha|doe|goe|say|show|state|run|leave|stop)s\b)\p{Ll}{2,}s)\b)|(?<=\bill\.)) \w"
    ),
    "de": regex.compile(r"[.!?](?<=[!?]|\bso\.|\p{Ll}{6}\.) \d"),
}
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


class Fences:
    """Follows Markdown's fenced code blocks through a text, line by line."""

    def __init__(self) -> None:
        self._open = ""

    def is_code(self, line: str) -> bool:
        """Takes the next line, and returns whether it is a fence or stands between two."""
        if not self._open:
            self._open = match["fence"] if (match := _FENCE.match(line)) else ""
            return bool(self._open)
        marks = line.lstrip(" \t>").rstrip()
        if marks.startswith(self._open) and not marks.strip(self._open):
            self._open = ""
        return True


def sentence_spans(text: str, language: str, fits: Callable[[str], bool], unwrap: bool = False) -> Iterator[Span]:
    """Yields each sentence's span. One that `fits` rejects is divided, at the safest places, until its pieces fit.

    With `unwrap` a line break is a space, as it is in HTML. Otherwise it ends a sentence.
    """
    shape, language = _shape(text, unwrap), base_language(language)
    for line in _LINE.finditer(shape):
        start = _skip(_BULLETS, shape, line.start(), line.end())
        if language not in _DOTTED_ORDINALS:
            start = _skip(_LIST_NUMBER, shape, start, line.end())
        cuts = map(start.__add__, _cuts(shape[start : line.end()], language))
        for span in itertools.pairwise(itertools.chain([start], cuts, [line.end()])):
            yield from _fitting(text, shape, span, fits)


def halves(text: str, language: str) -> list[Span]:
    """Divides one sentence at its safest place near the middle. A single word stays whole, as one span."""
    shape = _shape(text, unwrap=True)
    # Only scripts without spaces may be cut between two letters.
    places = _SAFEST_FIRST[: -1 if is_unspaced(language) else -2]
    if cut := _safest_cut(shape, (0, len(text)), places):
        spans = [_trimmed(shape, span) for span in ((0, cut), (cut, len(text)))]
        if all(has_words(shape[start:end]) for start, end in spans):
            return spans
    return [(0, len(text))]


def _skip(pattern: regex.Pattern[str], shape: str, start: int, end: int) -> int:
    match = pattern.match(shape, start, end)
    return match.end() if match else start


def _shape(text: str, unwrap: bool) -> str:
    def outline(part: regex.Match[str]) -> str:
        if ends_sentence(part):
            return _END * len(part[0])
        marker = _VALUE if not part["tag"] else _CLOSING if part[0].startswith("</") else _OPENING
        return marker + _CONTINUED * (len(part[0]) - 1)

    text = text.translate(_NO_MARKERS)
    if "```" in text or "~~~" in text:
        fences = Fences()
        text = "\n".join(_END * len(line) if fences.is_code(line) else line for line in text.split("\n"))
    # A white flag is as long as a country's, and `\X` is not quadratic in a row of them.
    shape = _SEPARATOR.sub(_END, _COUNTRY_FLAG.sub("\U0001f3f3\ufe0f", PROTECTED.sub(outline, text)))
    return _BETWEEN_ELEMENTS.sub(_END, shape).translate(_AS_SPACES) if unwrap else shape


def _cuts(line: str, language: str) -> Iterator[int]:
    """Yields where each sentence of a line ends, with its closing quotation marks and tags."""
    plain = _VALUES.sub("X", _ENCLOSING.sub(lambda match: " " * len(match[0]), line))
    plain = plain.encode(errors="replace").decode()
    if language in _STOP_AFTER_WORD:
        plain = _STOP_AFTER_WORD[language].sub("! X", plain)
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


def _trimmed(shape: str, span: Span) -> Span:
    piece = shape[slice(*span)]
    return span[1] - len(piece.lstrip()), span[0] + len(piece.rstrip())


def _safest_cut(shape: str, span: Span, safest_first: list[regex.Pattern[str]]) -> int | None:
    start, end = span
    margin, middle = (end - start) // 5, (start + end) // 2
    # Only a long word or protected part leaves no place in the middle.
    for (low, high), places in itertools.product([(start + margin, end - margin), span], safest_first):
        if cuts := [place.end() for place in places.finditer(shape, low, high) if place.end() < high]:
            return min(cuts, key=lambda cut: abs(cut - middle))
    return None


def _fitting(text: str, shape: str, span: Span, fits: Callable[[str], bool]) -> Iterator[Span]:
    start, end = _trimmed(shape, span)
    if not has_words(piece := shape[start:end]):
        return
    is_short = len(piece) - piece.count(_CONTINUED) <= _LONGEST_IN_CHARACTERS and fits(text[start:end])
    if is_short or not (cut := _safest_cut(shape, (start, end), _SAFEST_FIRST)):
        yield start, end
    else:
        yield from _fitting(text, shape, (start, cut), fits)
        yield from _fitting(text, shape, (cut, end), fits)
