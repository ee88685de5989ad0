"""Sentence BLEU and chrF. The scores are sacreBLEU's, but n-grams are counted for all groups at once, in arrays."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, count

import numpy as np
from numpy.typing import NDArray
from sacrebleu.metrics import BLEU, CHRF

from rlmt.common.languages import LanguagePair, bleu_tokenizer
from rlmt.rewards.base import RewardFactory, TextGroup, by_group

Integers = NDArray[np.int64]

_BLEU_ORDERS = 4
_WORD_WITH_MARKS = re.compile(r"""(["(]*)([^\W_]+(?:(?<!\d)-[^\W_]+)*)([")]*[.,:;!?]?[")]*)""")
_BETWEEN_HAN = re.compile("(?<=[\u4e00-\u9fa5])(?=[\u4e00-\u9fa5])")


@dataclass(frozen=True)
class _Rows:
    """Holds texts end to end, as numbered symbols: `symbols` is [all symbols], and `lengths` is [texts]."""

    symbols: Integers
    lengths: Integers

    def ngram_totals(self, orders: int) -> Integers:
        return np.maximum(self.lengths[:, None] - np.arange(orders), 0)


def _lengths(rows: Iterable[Sequence[object]]) -> Integers:
    return np.fromiter(map(len, rows), np.int64)


def _characters(texts: Iterable[str]) -> _Rows:
    squeezed = ["".join(text.split()) for text in texts]
    code_points = np.frombuffer("".join(squeezed).encode("utf-32-le", "surrogatepass"), np.uint32)
    return _Rows(code_points.astype(np.int64), _lengths(squeezed))


def _clipped_matches(rows: _Rows, owners: Integers, first_candidate: int, orders: int) -> Integers:
    """Counts the n-grams that each candidate shares with the references of the same owner, as [candidates, orders].

    References are the first rows. An n-gram is named by the name of its first n-1 symbols and its last symbol. A
    position drops out as soon as no reference has its n-gram, since none can have a longer one either.
    """
    row = np.repeat(np.arange(len(rows.lengths)), rows.lengths)
    row_end = np.cumsum(rows.lengths)
    position, name = np.arange(len(row)), owners[row]
    alphabet = int(rows.symbols.max(initial=0)) + 1
    matches = np.zeros((len(rows.lengths), orders), np.int64)
    for order in range(orders):
        keys = name * alphabet + rows.symbols[position]
        known = np.unique(keys[: np.searchsorted(row, first_candidate)])
        if not len(known):
            break
        name = np.minimum(np.searchsorted(known, keys), len(known) - 1)
        found = known[name] == keys
        pairs, counts = np.unique((row * len(known) + name)[found], return_counts=True)
        pair_row, pair_name = np.divmod(pairs, len(known))
        in_references = slice(np.searchsorted(pair_row, first_candidate))
        allowed = np.zeros(len(known), np.int64)
        np.maximum.at(allowed, pair_name[in_references], counts[in_references])
        matches[:, order] = np.bincount(pair_row, np.minimum(counts, allowed[pair_name]), len(matches))
        alive = np.flatnonzero(found & (position + 1 < row_end[row]))
        row, name, position = row[alive], name[alive], position[alive] + 1
    return matches[first_candidate:]


def _owners(*row_counts: Integers) -> Integers:
    return np.concatenate([np.repeat(np.arange(len(counts)), counts) for counts in row_counts])


class SentenceBleu:
    """Computes sacreBLEU's `sentence_bleu` (exponential smoothing, effective order), divided by 100."""

    def __init__(self, language: str) -> None:
        self._tokenizer_name = bleu_tokenizer(language)
        self._tokenize: Callable[[str], str] = BLEU(tokenize=self._tokenizer_name).tokenizer

    def _pieces(self, text: str) -> list[str]:
        """Cuts only where the tokenizer's rules cannot see across, so that a repeated piece is tokenized once."""
        if self._tokenizer_name == "zh":
            return _BETWEEN_HAN.split(text)
        return [text.rstrip()] if "\n" in text else text.split()

    def _spell(self, piece: str) -> Sequence[str]:
        """Returns the piece's tokens. The usual cases go round the tokenizer, which would take most of the time."""
        if self._tokenizer_name == "13a":
            if piece.isalnum():
                return (piece,)
            if parts := _WORD_WITH_MARKS.fullmatch(piece):
                return (*parts[1], parts[2], *parts[3])
        return self._tokenize(piece).split()

    def _words(self, texts: Iterable[str]) -> _Rows:
        if self._tokenizer_name == "char":
            return _characters(texts)
        cut = [self._pieces(text) for text in texts]
        places: dict[str, int] = defaultdict(count().__next__)
        pieces = np.fromiter(map(places.__getitem__, chain.from_iterable(cut)), np.int64)
        spelled = list(map(self._spell, places))
        numbers: dict[str, int] = defaultdict(count().__next__)
        words = np.fromiter(map(numbers.__getitem__, chain.from_iterable(spelled)), np.int64)

        # Each piece gives way to its stretch of `words`.
        sizes = _lengths(spelled)
        ends = np.append(0, np.cumsum(sizes[pieces]))
        shifts = np.repeat(np.cumsum(sizes)[pieces] - ends[1:], sizes[pieces])
        return _Rows(words[np.arange(ends[-1]) + shifts], np.diff(ends[np.cumsum(_lengths(cut))], prepend=0))

    def score(self, groups: Sequence[TextGroup]) -> list[list[float]]:
        references, candidates = [group.references for group in groups], [group.candidates for group in groups]
        rows = self._words(chain(*references, *candidates))
        reference_counts = _lengths(references)
        first = int(reference_counts.sum())
        owners = _owners(reference_counts, _lengths(candidates))
        matches = _clipped_matches(rows, owners, first, _BLEU_ORDERS)
        totals, lengths = rows.ngram_totals(_BLEU_ORDERS)[first:], rows.lengths[first:]

        closest = np.full(len(lengths), np.inf)
        starts = (np.cumsum(reference_counts) - reference_counts)[owners[first:]]
        for index in range(reference_counts.max(initial=0)):
            length = rows.lengths[starts + np.minimum(index, reference_counts[owners[first:]] - 1)]
            # The quarter settles a tie in favour of the shorter reference.
            closest = np.where(abs(length - lengths + 0.25) < abs(closest - lengths + 0.25), length, closest)
        brevity = np.minimum(1 - closest / np.maximum(lengths, 1), 0)

        smoothed = np.where(matches > 0, matches, 0.5 ** np.cumsum(matches == 0, axis=1))
        log_precisions = np.log(smoothed / np.maximum(totals, 1)) * (totals > 0)
        scores = np.exp(brevity + log_precisions.sum(axis=1) / np.clip(lengths, 1, _BLEU_ORDERS))
        return by_group((scores * (matches[:, 0] > 0)).tolist(), groups)


class SentenceChrf:
    """Computes sacreBLEU's `sentence_chrf` against the best-fitting reference, divided by 100."""

    def score(self, groups: Sequence[TextGroup]) -> list[list[float]]:
        references = [reference for group in groups for reference in group.references]
        candidates = [group.candidates for group in groups for _ in group.references]
        rows, first = _characters(chain(references, *candidates)), len(references)
        owners = _owners(np.ones(first, np.int64), _lengths(candidates))
        matches = _clipped_matches(rows, owners, first, CHRF.CHAR_ORDER)

        totals = rows.ngram_totals(CHRF.CHAR_ORDER)
        written, wanted = totals[first:], totals[owners[first:]]
        orders = np.maximum(((written > 0) & (wanted > 0)).sum(axis=1), 1)
        precision = (matches / np.maximum(written, 1)).sum(axis=1) / orders
        recall = (matches / np.maximum(wanted, 1)).sum(axis=1) / orders
        weight = CHRF.BETA**2
        scores = (1 + weight) * precision * recall / np.maximum(weight * precision + recall, 1e-300)

        best, start = [], 0
        for group in groups:
            shape = len(group.references), len(group.candidates)
            best.append(scores[start : (start := start + shape[0] * shape[1])].reshape(shape).max(axis=0).tolist())
        return best


def bleu_factory(_argument: str, languages: LanguagePair) -> RewardFactory:
    return RewardFactory(needs_references=True, build=lambda _: SentenceBleu(languages.target))


def chrf_factory(_argument: str, _languages: LanguagePair) -> RewardFactory:
    return RewardFactory(needs_references=True, build=lambda _: SentenceChrf())
