"""Rewards the use of a glossary's terms."""

from collections.abc import Sequence
from statistics import fmean

from rlmt.common.errors import UserError
from rlmt.common.languages import LanguagePair
from rlmt.data.glossary import read_glossary
from rlmt.rewards.base import RewardFactory, TextGroup
from rlmt.text.terms import Glossary


class GlossaryReward:
    """Gives the share of a source's terms that a translation has, and 1 where the source has none."""

    def __init__(self, glossary: Glossary) -> None:
        self._glossary = glossary

    def score(self, groups: Sequence[TextGroup]) -> list[list[float]]:
        return [
            [fmean([bool(term.found_in(text)) for term in terms] or [1]) for text in group.candidates]
            for group in groups
            for terms in [self._glossary.terms(group.source)]
        ]


def glossary_factory(spec: str | None, languages: LanguagePair) -> RewardFactory:
    if not spec:
        raise UserError("the reward 'glossary' needs terms: set the config's `glossary`, or `terms` beside the reward")
    glossary = read_glossary(spec, languages)
    return RewardFactory(needs_references=False, build=lambda _: GlossaryReward(glossary))
