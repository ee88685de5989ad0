"""What was read from a corpus, in words."""

import unicodedata
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlmt.common.languages import LanguagePair
from rlmt.data.checks import lengths, warnings
from rlmt.data.corpus import Corpus
from rlmt.data.keys import Keys

# A lower ratio of lengths finds more cut-off pairs, and more free translations.
_ODD_RATIO = 3
_SHOWN_CHARACTERS = 12


def short_form(corpus: Corpus) -> str:
    skipped = "".join(f"; skipped {skip}" for skip in corpus.reading.skips())
    return f"{_size(corpus)} ({corpus.reading.layout}){skipped}"


def _size(corpus: Corpus) -> str:
    noun = "pair" if corpus.has_references else "source"
    return f"{len(corpus):,} {noun}{'s' * (len(corpus) != 1)}"


def report(corpus: Corpus, languages: LanguagePair) -> Iterator[tuple[str, str]]:
    """Yields the headings and findings that `rlmt data` prints."""
    yield "read", f"{_size(corpus)}, {languages if corpus.has_references else languages.source}"
    yield "as", corpus.reading.layout
    if (several := int((corpus.reference_counts > 1).sum())) > 0:
        yield "references", f"{several:,} sources have several, up to {corpus.reference_counts.max()}"
    for skip in corpus.reading.skips() or ["nothing"]:
        yield "skipped", skip
    sources, targets = lengths(corpus)
    for code, side in ((languages.source, sources), (languages.target, targets)):
        if len(side):
            median, high = np.percentile(side, [50, 95])
            yield f"{code} length", f"median {median:,.0f} characters, 95% up to {high:,.0f}, longest {side.max():,}"
    for duplicates in _duplicates(corpus) or ["none"]:
        yield "duplicates", duplicates
    if corpus.has_references:
        # The added characters keep short segments, whose ratios swing widely, from counting.
        ratios = np.log((sources / np.median(sources) + 0.2) / (targets / np.median(targets) + 0.2))
        if (odd := np.abs(ratios) > np.log(_ODD_RATIO)).any():
            yield "uneven", _count(corpus, odd, "with one side far longer than the other")
    for warning in warnings(corpus, languages):
        yield "warning", warning


def _count(corpus: Corpus, marked: np.ndarray, what: str) -> str:
    return f"{marked.sum():,} {what} (first at line {corpus.lines[marked.argmax()]:,})"


def _duplicates(corpus: Corpus) -> list[str]:
    keys = Keys(corpus)
    found = {"with an earlier source": _repeats(keys.sources)}
    if corpus.has_references:
        firsts = keys.references[np.cumsum(corpus.reference_counts) - corpus.reference_counts]
        found["with an earlier source and reference"] = _repeats(keys.sources * 31 + firsts)
        found["with the source as its reference"] = keys.sources == firsts
    return [_count(corpus, marked, what) for what, marked in found.items() if marked.any()]


def _repeats(keys: np.ndarray) -> np.ndarray:
    repeated = np.ones(len(keys), dtype=bool)
    repeated[np.unique(keys, return_index=True)[1]] = False
    return repeated


def tokenizer_losses(corpus: Corpus, languages: LanguagePair, tokenizer: Any) -> Iterator[tuple[str, str]]:
    """Yields findings on the characters that do not come back from encoding and decoding."""
    for code, column in ((languages.source, "source"), (languages.target, "references")):
        if not (counts := _characters(corpus, column)):
            continue
        characters = [character for character, _ in counts.most_common() if not character.isspace()]
        encoded = tokenizer(characters, add_special_tokens=False)["input_ids"]
        lost, changed = {}, {}
        for character, ids in zip(characters, encoded, strict=True):
            back = tokenizer.decode(ids).strip()
            if tokenizer.unk_token_id in ids or not back:
                lost[character] = _shown(character)
            elif back != character:
                changed[character] = f"{_shown(character)} as {''.join(map(_shown, back))}"
        for heading, shown in (("lost", lost), ("rewritten", changed)):
            total = sum(counts[character] for character in shown)
            examples = " ".join(list(shown.values())[:_SHOWN_CHARACTERS]) + " ..." * (len(shown) > _SHOWN_CHARACTERS)
            share = f"{total:,} characters ({_percent(total / counts.total())}) of {len(shown):,} kinds: {examples}"
            yield f"{code} {heading}", share if shown else "nothing"


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 else f"{share:.2%}" if share >= 0.0001 else "under 0.01%"


def _characters(corpus: Corpus, column: str) -> Counter[str]:
    counts: Counter[str] = Counter()
    for batch in corpus.batches():
        texts = pc.list_flatten(batch[column]) if pa.types.is_list(batch[column].type) else batch[column]
        seen = np.bincount(np.frombuffer("".join(texts.to_pylist()).encode("utf-32-le"), np.uint32))
        counts.update({chr(point): int(seen[point]) for point in np.flatnonzero(seen)})
    return counts


def _shown(character: str) -> str:
    """Spells controls and combining marks by number, since they would act on the terminal or their neighbour."""
    return f"U+{ord(character):04X}" if unicodedata.category(character)[0] in "CMZ" else character
