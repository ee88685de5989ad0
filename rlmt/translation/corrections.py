"""Finds what a person changed in a text's translation, and the source sentences that each change belongs to."""

import html
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import regex

from rlmt.preferences.records import VISITOR, PostEdit
from rlmt.text.document import Document
from rlmt.text.forms import is_unspaced, uses_full_width
from rlmt.text.html_text import read_entities
from rlmt.text.markup import markup_problem
from rlmt.text.pairing import align
from rlmt.text.patterns import PROTECTED, READERS_ATTRIBUTE, ends_sentence
from rlmt.text.sentences import Span, sentence_spans

_LINE_BREAK = regex.compile(r"[\t\n]")
_LINE = regex.compile(r"[^\s\0](?:[^\0]*[^\s\0])?")
_CONTENT = regex.compile(r"[\w\p{Sc}\p{So}]")
_STRAY_MARKS = regex.compile(r"""(?: *+[\p{Sentence_Terminal}\p{Quotation_Mark}\p{Pe}…]++(?![^\s<]))*+""")
_SPACES = regex.compile(r"[ \t\n\r\f]++")


class _Piece(NamedTuple):
    """A sentence or other content, or the layout between two of them."""

    span: Span
    text: str
    """What versions are compared by. For the source, that is its translation."""
    is_layout: bool = False


def post_edits(document: Document, correction: str, shown: str | None = None) -> list[PostEdit]:
    """Returns an edit for each sentence, group of sentences or attribute that `correction` changes.

    `document` is translated, and `shown` is what the person began with, if that may differ from its translation. An
    untouched sentence may not have been read, so it is left out, unless the whole text is sent back untouched.
    """
    shown = document.text() if shown is None else shown
    is_approval = correction.strip() == shown.strip()
    (shown, old_values), (correction, new_values) = (_untranslated(t, document.source) for t in (shown, correction))

    own = {(start, end): each.text(0) for start, end, each in document.sentences if each.choices}
    sources = _pieces(document.source, [(start, end) for start, end, _ in document.sentences], document.is_html)
    sources = [piece._replace(text=_tidy(own.get(piece.span, piece.text), document.is_html)) for piece in sources]
    source_of = {span: source for source, span in _paired(sources, _translated_pieces(shown, document, sources))}
    old = _pieces(shown, list(source_of), document.is_html, are_all=True)
    starts, ends = ({span[side]: source[side] for span, source in source_of.items()} for side in (0, 1))
    spans = [
        ((starts[start], ends[end]), new, (start, end))
        for (start, end), new in _paired(old, _translated_pieces(correction, document, old))
    ]

    def read(first: Sequence[Span], last: Sequence[Span]) -> tuple[str, ...]:
        texts = zip((document.source, correction, shown), first, last, strict=True)
        return tuple(_tidy(text[start:end], document.is_html) for text, (start, _), (_, end) in texts)

    found = [read(each, each) for each in spans]
    # A tag that has moved to another sentence ties the two together.
    if torn := [place for place, texts in enumerate(found) if markup_problem(*texts)]:
        found[torn[0] : torn[-1] + 1] = [read(spans[torn[0]], spans[torn[-1]])]
    found += [(value, new, old_values.get((tag, value), value)) for (tag, value), new in new_values.items()]
    edits = (PostEdit(source, text, machine, VISITOR) for source, text, machine in found if source and text)
    return [edit for edit in dict.fromkeys(edits) if is_approval or not edit.is_unchanged]


def _tidy(text: str, is_html: bool) -> str:
    """Returns the text as a model reads and writes it."""
    return _SPACES.sub(" ", read_entities(text)).strip() if is_html else text.strip()


def _untranslated(translation: str, source: str) -> tuple[str, dict[tuple[int, str], str]]:
    """Gives tags the source's `alt` and like attributes back. Also returns their translations, by place and value."""
    tags: dict[str, deque[regex.Match[str]]] = defaultdict(deque)
    for part in PROTECTED.finditer(source):
        if part["tag"]:
            tags[READERS_ATTRIBUTE.sub("", part[0])].append(part)
    values = {}

    def restored(part: regex.Match[str]) -> str:
        if not (alike := tags.get(READERS_ATTRIBUTE.sub("", part[0]))):
            return part[0]
        original = alike.popleft()
        for old, new in zip(*(READERS_ATTRIBUTE.findall(tag[0]) for tag in (original, part)), strict=False):
            values[original.start(), html.unescape(old[1:-1]).strip()] = html.unescape(new[1:-1]).strip()
        return original[0]

    return PROTECTED.sub(restored, translation), values


def _translated_pieces(text: str, document: Document, earlier: Sequence[_Piece]) -> list[_Piece]:
    language, kept, rest = document.languages.target, [], text
    known = [piece.text for piece in earlier if not piece.is_layout]
    if known and is_unspaced(language) and not uses_full_width(language):
        # In Thai or Lao a mere space ends a sentence, so only the earlier version shows where one does.
        sentence = regex.compile(r"(?<![^\s>])\L<known>(?![^\s<])", known=known, cache_pattern=False)
        kept = [match.span() for match in sentence.finditer(text)]
        rest = sentence.sub(lambda match: "\v" * len(match[0]), text)
    spans = sorted([*kept, *sentence_spans(rest, language, lambda _: True, document.is_html)])
    # The splitter leaves out marks that stand apart at a sentence's end, and they may be the very edit.
    spans = [
        (start, marks.end() if (marks := _STRAY_MARKS.match(text, end, following)) else end)
        for (start, end), (following, _) in pairwise([*spans, (len(text), 0)])
    ]
    return _pieces(text, spans, document.is_html)


def _pieces(text: str, sentences: Sequence[Span], is_html: bool, are_all: bool = False) -> list[_Piece]:
    """Returns the sentences, any content between them unless they `are_all`, and the layout that parts them."""
    spans = sorted([*sentences, *(() if are_all else _other_content(text, sentences, is_html))])
    pieces: list[_Piece] = []
    for (_, position), (start, end) in pairwise([(0, 0), *spans]):
        gap = text[position:start]
        if pieces and (layout := "".join(gap.split()) + "\n" * (not is_html and bool(_LINE_BREAK.search(gap)))):
            pieces.append(_Piece((position, start), layout, is_layout=True))
        pieces.append(_Piece((start, end), _tidy(text[start:end], is_html)))
    return pieces


def _other_content(text: str, sentences: Sequence[Span], is_html: bool) -> Iterator[Span]:
    """Yields what no model translates, and a person may: a price on a line of its own, or a row of placeholders."""
    text = PROTECTED.sub(lambda part: "\0" * len(part[0]) if part["tag"] and ends_sentence(part) else part[0], text)
    text = text if is_html else _LINE_BREAK.sub("\0", text)
    for (_, start), (end, _) in pairwise([(0, 0), *sentences, (len(text), 0)]):
        yield from (line.span() for line in _LINE.finditer(text, start, end) if _CONTENT.search(line[0]))


def _paired(old: list[_Piece], new: list[_Piece]) -> Iterator[tuple[Span, Span]]:
    """Yields the spans that say the same in two versions. Layout shows the way only where it is unchanged."""
    if [piece.text for piece in old if piece.is_layout] != [piece.text for piece in new if piece.is_layout]:
        old, new = ([piece for piece in pieces if not piece.is_layout] for pieces in (old, new))
    for rows, columns in align([piece.text for piece in old], [piece.text for piece in new]):
        before = [old[row].span for row in rows if not old[row].is_layout]
        after = [new[column].span for column in columns if not new[column].is_layout]
        if before and after:
            yield (before[0][0], before[-1][1]), (after[0][0], after[-1][1])
