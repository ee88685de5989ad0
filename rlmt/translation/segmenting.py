"""Divides texts into the sentences that go to a model."""

from collections import deque
from collections.abc import Iterator

from rlmt.models.codec import Codec
from rlmt.text.document import Choice, Document, Sentence
from rlmt.text.html_text import escape_words, read_entities, shown_attributes
from rlmt.text.messages import find_messages
from rlmt.text.patterns import PROTECTED, has_words
from rlmt.text.sentences import halves, sentence_spans
from rlmt.translation.memory import Memory

# Longer sentences are divided. That loses context, but models trained on sentences begin to leave clauses out.
_LONGEST_SENTENCE_IN_TOKENS, _LONGEST_SENTENCE_IN_WORDS = 160, 70
# Each message in a sentence multiplies its variants. Beyond this many, branches are translated without their sentence.
_MOST_VARIANTS = 18


class Segmenter:
    """Fills in documents' sentences, with one `Sentence` for all that are alike."""

    def __init__(self, codec: Codec, joins_lines: bool = False, memory: Memory | None = None) -> None:
        self._codec, self._joins_lines, self._memory = codec, joins_lines, memory
        self._limit = min(_LONGEST_SENTENCE_IN_TOKENS, codec.max_tokens // 2)
        self._known: dict[tuple[str, bool], Sentence] = {}

    def segment(self, document: Document, variants: int = _MOST_VARIANTS) -> Iterator[Sentence | None]:
        """Yields for each sentence the sentence, or None if the model need not see it, or not again."""
        text, language, is_html = document.source, document.languages.source, document.is_html
        if self._approve(document, len(text) - len(text.lstrip()), len(text.rstrip()), is_html):
            return
        messages = deque(each for each in find_messages(text) if len(each.branches) <= variants)
        # Here a message looks like a word, so that its sentence stays whole.
        outline, position = [], 0
        for message in messages:
            outline += [text[position : message.start], "X{" + "x" * (message.end - message.start - 3) + "}"]
            position = message.end
        outline.append(text[position:])
        spans = sentence_spans("".join(outline), language, self._fits, is_html or self._joins_lines)
        position, in_cdata = 0, False
        for start, end in spans:
            opened, closed = (text.rfind(mark, position, start) for mark in ("<![CDATA[", "]]>"))
            in_cdata, position = in_cdata if opened == closed else opened > closed, end
            while messages and messages[0].start < start:
                messages.popleft()
            if messages and (message := messages[0]).end <= end:
                sources = message.variants(text[start : message.start], text[message.end : end])
                choice = Choice(message, [Document(each, document.languages, is_html) for each in sources])
                document.sentences.append((start, end, choice))
                for variant in choice.variants:
                    yield from self.segment(variant, variants // max(2, len(sources)))
            elif self._approve(document, start, end, is_html and not in_cdata):
                yield None
            else:
                yield self._add(document, start, end, is_html and not in_cdata)
        if is_html:
            for value in shown_attributes(text):
                document.attributes[value] = Document(value, document.languages)
                yield from self.segment(document.attributes[value])

    def divide(self, sentence: Sentence) -> tuple[Document, list[Sentence]]:
        """Gives a sentence as a document of two halves, if it has a place to divide, and the halves to decode."""
        document = Document(sentence.source, self._codec.card.languages)
        spans = halves(sentence.source, document.languages.source)
        # Halves are not shared, so that each is done before the sentence that waits for it.
        self._known = {}
        pieces = [self._add(document, start, end, sentence.is_html) for start, end in spans if len(spans) > 1]
        return document, list(filter(None, pieces))

    def _approve(self, document: Document, start: int, end: int, is_html: bool) -> bool:
        """Gives this stretch the memory's translation, and says whether there is one."""
        if not self._memory:
            return False
        source = read_entities(document.source[start:end]) if is_html else document.source[start:end]
        if match := self._memory.find(source, document.context):
            text = escape_words(match.text, source) if is_html else match.text
            document.sentences.append((start, end, Sentence(source, is_html, [text], origin=match.origin)))
        return bool(match)

    def _add(self, document: Document, start: int, end: int, is_html: bool) -> Sentence | None:
        source = read_entities(document.source[start:end]) if is_html else document.source[start:end]
        is_new = (source, is_html) not in self._known
        sentence = self._known.setdefault((source, is_html), Sentence(source, is_html))
        document.sentences.append((start, end, sentence))
        if is_new and not self._codec.masker.mask(source).has_words:
            sentence.faults = ["unreadable"] if has_words(PROTECTED.sub("", source)) else []
            return None
        return sentence if is_new else None

    def _fits(self, sentence: str) -> bool:
        if len(self._codec.masker.mask(sentence).text.split()) > _LONGEST_SENTENCE_IN_WORDS:
            return False
        is_short = len(sentence.encode(errors="replace")) < self._limit
        return is_short or len(self._codec.encode_sources([sentence])[0]) - self._codec.prompt_tokens <= self._limit
