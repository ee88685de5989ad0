"""What happens to a text before and after the model, however its sentences get decoded."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import fmean
from typing import TYPE_CHECKING, TypeVar

from rlmt.config.search import Search
from rlmt.decoding.request import Hypothesis
from rlmt.models.codec import Codec
from rlmt.text.document import Document, Sentence, read_entities
from rlmt.text.patterns import PROTECTED, has_words
from rlmt.text.sentences import sentence_spans

if TYPE_CHECKING:
    from rlmt.translation.translator import Candidate

# Beyond this, models that were trained on sentences begin to leave clauses out.
_LONGEST_SENTENCE_IN_TOKENS = 160

_Decoded = TypeVar("_Decoded", bound=Hypothesis)


def segment(documents: Iterable[Document], codec: Codec) -> Iterator[Sentence | None]:
    """Fills in the documents' sentences. For each it yields the sentence, or None if the model need not see it."""
    limit = min(_LONGEST_SENTENCE_IN_TOKENS, codec.max_tokens // 2)

    def fits(sentence: str) -> bool:
        if len(sentence.encode(errors="replace")) < limit:
            return True
        sentence_ids, prompt_ids = codec.encode_sources([sentence, ""])
        return len(sentence_ids) - len(prompt_ids) <= limit

    known: dict[str, Sentence] = {}
    for document in documents:
        for start, end in sentence_spans(document.text, document.languages.source, fits, document.is_html):
            source = read_entities(document.text[start:end]) if document.is_html else document.text[start:end]
            is_new = source not in known
            if is_new:
                known[source] = Sentence(source, codec.masker.mask(source))
            sentence = known[source]
            document.sentences.append((start, end, sentence))
            if not sentence.masked.has_words and has_words(PROTECTED.sub("", source)):
                sentence.fault = "unreadable"
            yield sentence if is_new and sentence.masked.has_words else None


def retry_search(search: Search) -> Search:
    """For a sentence whose first candidates are all faulty. Its seed is fixed, so a text always gets one answer."""
    return Search(method="sample", candidates=8, top_k=10, temperature=0.8, int8=search.int8)


def best_first(hypotheses: Sequence[_Decoded], search: Search) -> Sequence[_Decoded]:
    if search.method != "sample":
        return hypotheses
    return sorted(hypotheses, key=lambda hypothesis: -fmean(hypothesis.logprobs))


def translate_texts(
    texts: Sequence[str],
    codec: Codec,
    search: Search,
    candidates: Callable[[Sequence[str], Search], Sequence[Sequence["Candidate"]]],
) -> list[str]:
    """What `rlmt translate` would give, from anything that works like `Translator.candidates`."""
    documents = [Document(text, codec.card.languages, is_html=False) for text in texts]
    sentences = [sentence for sentence in segment(documents, codec) if sentence]
    for attempt in (search, retry_search(search)):
        results = candidates([sentence.masked.text for sentence in sentences], attempt) if sentences else []
        for sentence, found in zip(sentences, results, strict=True):
            sentence.consider((candidate.text, candidate.finished) for candidate in best_first(found, attempt))
        sentences = [sentence for sentence in sentences if sentence.fault]
    return [document.translation(alternatives=0).text for document in documents]
