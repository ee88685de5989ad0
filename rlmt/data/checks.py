"""Signs that a corpus is not what its user thinks: shifted lines, swapped sides, another language."""

from collections import Counter

import numpy as np
import pyarrow.compute as pc

from rlmt.common.languages import LanguagePair, base_language, english_name
from rlmt.data.corpus import Corpus
from rlmt.text.detection import identifier

# Longer windows raise fewer false alarms, and miss shorter runs of shifted lines.
_WINDOW = 50
# Each further shift that is tried costs a pass, and is another chance of a false match.
_MAX_SHIFT = 3
# Correlations of length. Translations lie above the first, and unrelated sentences around 0.
_RELATED, _UNRELATED = 0.7, 0.35
# Where log lengths deviate less than this, their correlation says nothing.
_MIN_SPREAD = 0.25
# Identifying the language of more pairs is surer, and slower.
_SAMPLE = 200
# Shorter text does not show its language.
_MIN_BYTES = 25


def warnings(corpus: Corpus, languages: LanguagePair) -> list[str]:
    found = [_misalignment(corpus) if corpus.has_references else "", *_language_problems(corpus, languages)]
    return [warning for warning in found if warning]


def lengths(corpus: Corpus) -> tuple[np.ndarray, np.ndarray]:
    """Counts the characters in each source, and in its first reference if the corpus has any."""
    sources = corpus.measure(lambda batch: pc.utf8_length(batch["source"]))
    references = corpus.measure(lambda batch: pc.utf8_length(batch["references"].flatten()))
    counts = corpus.reference_counts
    return sources, references[(np.cumsum(counts) - counts)[counts > 0]]


def _misalignment(corpus: Corpus) -> str:
    """Describes shifted lines, if any. Long sentences have long translations (Gale and Church, 1993)."""
    sources, targets = (np.log(side, dtype=np.float32) for side in lengths(corpus))
    size = min(_WINDOW, len(corpus))
    if size < _WINDOW // 2:
        return ""

    def windows(values: np.ndarray) -> np.ndarray:
        # The last one overlaps its neighbour, so that the end is checked too.
        cut = np.append(values[: (len(values) - 1) // size * size], values[-size:]).reshape(-1, size)
        return cut - cut.mean(axis=1, keepdims=True)

    ours = windows(sources)
    spread = ours.std(axis=1)

    def correlation(shift: int) -> np.ndarray:
        theirs = windows(np.roll(targets, -shift))
        return (ours * theirs).mean(axis=1) / (spread * theirs.std(axis=1) + 1e-6)

    aligned = correlation(0)
    shifted = np.max([correlation(sign * shift) for shift in range(1, _MAX_SHIFT + 1) for sign in (1, -1)], axis=0)
    low = (aligned < _UNRELATED) & (spread > _MIN_SPREAD)
    # One odd window is chance, unless a neighbouring line fits it well.
    in_a_row = low & (np.append(low[1:], len(low) == 1) | np.append(False, low[:-1]))
    suspect = np.flatnonzero(in_a_row | ((shifted > _RELATED) & (shifted > aligned + 0.2)))
    if not len(suspect):
        return ""
    line = corpus.lines[min(int(suspect[0]) * size, len(corpus) - size)]
    return (
        f"likely misaligned: lengths do not match in about {min(len(suspect) * size, len(corpus)):,} pairs, "
        f"first near line {line:,}"
    )


def _language_problems(corpus: Corpus, languages: LanguagePair) -> list[str]:
    sample = corpus.take(np.unique(np.linspace(0, len(corpus) - 1, _SAMPLE).astype(int)))
    codes = base_language(languages.source), base_language(languages.target)
    sides = sample.sources, [texts[0] for texts in sample.references if texts]
    # Chinese says in a character what takes three bytes anywhere else.
    telling = [[text[:200] for text in texts if len(text.encode()) >= _MIN_BYTES] for texts in sides]
    votes = [Counter(identifier().classify(text)[0] for text in texts) for texts in telling]
    in_the_other = [votes[side][codes[1 - side]] for side in (0, 1)]
    if codes[0] != codes[1] and sum(in_the_other) >= 3:
        shares = [count / max(1, seen.total()) for count, seen in zip(in_the_other, votes, strict=True)]
        # A language that the identifier does not know can still be seen to stand on the wrong side.
        known = [share for share, code in zip(shares, codes[::-1], strict=True) if code in identifier().labels]
        if known and min(known) > 0.2 and votes[1]:
            return [f"likely swapped: about {min(known):.0%} of pairs read as {languages.target}-{languages.source}"]
    problems = []
    for role, code, seen in zip(("sources", "references"), codes, votes, strict=True):
        if seen.total() >= 3 and code in identifier().labels and seen[code] < 0.1 * seen.total():
            commonest = english_name(seen.most_common(1)[0][0])
            problems.append(f"the {role} read as {commonest}, not {english_name(code)}")
    return problems
