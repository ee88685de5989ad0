"""A run's rankings and corrections, as the stages that tune the translator use them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from rlmt.data.corpus import Corpus
from rlmt.preferences.database import PreferenceDatabase
from rlmt.preferences.rankings import ScoredTexts, scored_texts, split_by_source
from rlmt.preferences.scope import Scope
from rlmt.text.forms import restore_orthography

# With fewer ranked sources, those held out would tell little, and be missed.
_FEWEST_TO_SPLIT = 20
# Sources that show which words are usual. More would be surer of rare words, and slow the start.
_USUAL_SOURCES = 5000


def read_feedback(database: PreferenceDatabase) -> tuple[list[ScoredTexts], int]:
    """Returns all there is to learn from, and the number of rankings that are left out as all ties.

    Of several corrections of a source, the last stands. One that confirms the model's text has only that text.
    """
    language, edits = database.languages.target, database.post_edits()
    from_edits = {ranking.item.id for edit in edits if (ranking := edit.ranking())}
    stored = [ranking for ranking in database.training_rankings() if ranking.item.id not in from_edits]
    rankings = []
    for ranking in stored:
        # A file of pairs does not say who wrote them, and its maker vouches for the chosen text.
        written = [each.text for each in ranking.item.candidates if each.origin.kind in ("person", "unknown")]
        for each in scored_texts([ranking], language):
            is_written = each.best in (restore_orthography(text, language) for text in written)
            rankings.append(replace(each, is_written=is_written))
    corrections = {}
    for edit in edits:
        text, machine = (restore_orthography(each, language) for each in (edit.text, edit.machine or edit.text))
        scores = {text: 1.0} | ({machine: 0.0} if machine != text else {})
        corrections[edit.source] = ScoredTexts(edit.source, None, scores, is_written=True, is_correction=True)
    return [*rankings, *corrections.values()], len(stored) - len(rankings)


def as_corpus(rankings: Sequence[ScoredTexts]) -> Corpus:
    """Pairs each source with its best translation."""
    return Corpus.from_texts("the feedback", [each.source for each in rankings], [[each.best] for each in rankings])


@dataclass(frozen=True)
class Feedback:
    train: Sequence[ScoredTexts]
    held_out: Sequence[ScoredTexts]
    """Never a correction, which is meant to stick."""
    scope: Scope

    @classmethod
    def split(cls, rankings: Sequence[ScoredTexts], dev_share: float, seed: int, corpus: Corpus) -> Self:
        """Holds out the rankings that a reward model with the same share and seed does. `corpus` is ordinary text."""
        ranked, held_out = [each for each in rankings if len(each.scores) > 1], []
        train = list(rankings)
        if dev_share and len({each.source for each in ranked}) >= _FEWEST_TO_SPLIT:
            kept, dev = split_by_source(ranked, dev_share, seed)
            corrected, sources = {each.source for each in rankings if each.is_correction}, {e.source for e in kept}
            held_out = [each for each in dev if each.source not in corrected]
            train = [each for each in rankings if each.source in corrected or each.source in sources]
        usual = corpus.take(range(0, len(corpus), len(corpus) // _USUAL_SOURCES + 1)).sources
        return cls(train, held_out, Scope.of([(each.source, each.best, each.worst) for each in ranked], usual))

    @property
    def corrections(self) -> list[ScoredTexts]:
        return [each for each in self.train if each.is_correction]

    def corpus(self) -> Corpus:
        """The sources to learn from. Where a person wrote the best translation, it is the reference."""
        pairs = dict.fromkeys((each.source, each.best if each.is_written else None) for each in self.train)
        return Corpus.from_texts("the feedback", [source for source, _ in pairs], [[t] if t else [] for _, t in pairs])
