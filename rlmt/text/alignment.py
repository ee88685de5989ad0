"""Finds the words of a translation that stand for given words of its source."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import regex

from rlmt.text.patterns import UNSPACED

Span = tuple[int, int]
"""Words, from the first to one after the last."""

# Letters and digits are apart, so that `CO<sub>2</sub>` has a word to tag.
_WORD = regex.compile(rf"ZX\d++|{UNSPACED}\p{{M}}*+|(?:(?!{UNSPACED})[\p{{L}}\p{{M}}])++|\d++|\S")
# The weights below were chosen on tagged English and German text. Each is set against attention, which counts up to 1.
# Likeness to the phrase: more finds terms more surely, and takes the wrong one of two like words more often.
_LIKENESS = 1.5
# More words than the phrase has: more keeps an article out, and cuts a longer translation short.
_EXTRA_WORDS = 0.6
# Punctuation at an end where the phrase has none.
_STRAY_SIGN = 0.5
# Without attention: how far, as a share of the sentence, a word is expected to move.
_MOVE = 0.15


@dataclass(frozen=True)
class Attention:
    """A model's attention to the source as it wrote a translation."""

    weights: np.ndarray
    """[target tokens, source tokens]."""
    target_lengths: Sequence[int]
    source_lengths: Sequence[int]
    """Each token's characters, without spaces."""


def word_spans(text: str) -> np.ndarray:
    """Gives each word's start and end in the text, [words, 2]. A punctuation mark is a word."""
    return np.array([word.span() for word in _WORD.finditer(text)], dtype=np.int64).reshape(-1, 2)


class Alignment:
    """Holds how strongly each word of a translation belongs to each word of its source. Both must have words."""

    def __init__(self, source: str, target: str, attention: Attention | None = None) -> None:
        self.source_spans, self.target_spans = word_spans(source), word_spans(target)
        self._targets = [target[start:end].lower() for start, end in self.target_spans]
        if attention:
            rows = _shares(self.target_spans, attention.target_lengths)
            columns = _shares(self.source_spans, attention.source_lengths)
            weights = rows @ attention.weights @ columns.T / (rows.sum(1, keepdims=True) + 1e-9)
        else:
            places = [(np.arange(len(spans)) + 0.5) / len(spans) for spans in (self.target_spans, self.source_spans)]
            weights = 1 / (1 + ((places[0][:, None] - places[1]) / _MOVE) ** 2)
        # Squared, so that the thin attention that every word gets counts for little.
        weights = (weights + 1e-9) ** 2
        self._by_target, self._by_source = weights / weights.sum(1, keepdims=True), weights / weights.sum(0)

    def scores(self, span: Span, phrases: Sequence[str]) -> np.ndarray:
        """Scores every span of the translation as the translation of the source's `span`, at [first, one after last].

        `phrases` are what it may look like. Spans without a letter or digit score low, and empty ones minus infinity.
        """
        count = _sums(np.ones(len(self._targets)))
        precision = _sums(self._by_target[:, slice(*span)].sum(1)) / count.clip(min=1)
        recall = _sums(self._by_source[:, slice(*span)].mean(1))
        scores = 2 * precision * recall / (precision + recall).clip(min=1e-9)
        scores += _LIKENESS * np.max([self._likeness(phrase) for phrase in phrases], axis=0)
        # Attention spreads onto an article or a hyphen beside the phrase.
        expected = (span[1] - span[0]) * max(1, len(self._targets) / len(self.source_spans))
        scores -= _EXTRA_WORDS * np.log(count.clip(min=1) / expected).clip(min=0)
        is_sign = np.array([not word[0].isalnum() for word in self._targets])
        scores[:-1] -= _STRAY_SIGN * (is_sign & phrases[0][0].isalnum())[:, None]
        scores[:, 1:] -= _STRAY_SIGN * (is_sign & phrases[0][-1].isalnum())
        is_blank = (_sums(~is_sign) == 0) & any(map(str.isalnum, phrases[0]))
        return np.where(count > 0, scores - 60 * is_blank, -np.inf)

    def gap(self, source_gap: int) -> int:
        """Gives the gap between the translation's words that best matches the one before this word of the source."""
        if source_gap in (0, len(self.source_spans)):
            return source_gap and len(self._targets)
        from_after = self._by_target[:, source_gap:].sum(1)
        return int(np.append(0, np.cumsum(from_after - 0.5)).argmin())

    def _likeness(self, phrase: str) -> np.ndarray:
        """Gives each span's Dice coefficient with the phrase, over the character trigrams of their words."""
        wanted = [gram for word in _WORD.findall(phrase.lower()) for gram in _trigrams(word)]
        known, grams = set(wanted), [_trigrams(word) for word in self._targets]
        shared = _sums(np.array([sum(gram in known for gram in each) for each in grams])).clip(max=len(wanted))
        return 2 * shared / (_sums(np.array([len(each) for each in grams])) + len(wanted)).clip(min=1)


def _trigrams(word: str) -> list[str]:
    return [f" {word} "[start : start + 3] for start in range(len(word))]


def _sums(values: np.ndarray) -> np.ndarray:
    """Sums [words] over every span: [first, one after last]."""
    totals = np.append(0.0, np.cumsum(values))
    return totals - totals[:, None]


def _shares(spans: np.ndarray, token_lengths: Sequence[int]) -> np.ndarray:
    """Gives the share of each token that lies in each word, [words, tokens], by counting characters."""
    words, tokens = np.append(0, np.cumsum(spans[:, 1] - spans[:, 0])), np.append(0, np.cumsum(token_lengths))
    # Normalisation can change a text's length a little.
    tokens = tokens * words[-1] / max(tokens[-1], 1)
    overlap = np.minimum(words[1:, None], tokens[1:]) - np.maximum(words[:-1, None], tokens[:-1])
    return overlap.clip(min=0) / np.diff(tokens).clip(min=1e-9)
