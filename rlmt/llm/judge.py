"""Has the LLM rank candidates, pair by pair and in both orders."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations, permutations

import regex

from rlmt.llm.answer import Answer
from rlmt.llm.client import LlmClient
from rlmt.preferences import Item, Ranking
from rlmt.preferences.records import CRITERIA, QUESTIONS

_VERDICT = regex.compile(r"\W*(?:translation )?(a|b|tie)\W*", regex.IGNORECASE)
_FOR_THE_FIRST = {"a": 1, "tie": 0, "b": -1}


def _verdict(answer: Answer, counts: Counter[str]) -> int | None:
    found = _VERDICT.fullmatch(answer.tagged("verdict")[0])
    fault = answer.fault or (None if found else "chatty")
    counts[f"verdicts_{fault or 'kept'}"] += 1
    return _FOR_THE_FIRST[found[1].lower()] if found and not fault else None


def judge(llm: LlmClient, items: Sequence[Item], counts: Counter[str]) -> list[Ranking]:
    """Ranks each item's candidates by wins less losses. One unusable verdict drops the ranking that it belongs to."""
    tasks = [(item, criterion) for item in items for criterion in CRITERIA[item.purpose]]
    prompts = [
        llm.prompts.fill(
            "judge", QUESTIONS[criterion], source=item.source, reference=item.reference, first=first, second=second
        )
        for item, criterion in tasks
        for first, second in permutations(item.texts, 2)
    ]
    answers, rankings = iter(llm.ask("judge", prompts)), []
    for item, criterion in tasks:
        positions = range(len(item.candidates))
        verdicts = {pair: _verdict(next(answers), counts) for pair in permutations(positions, 2)}
        usable = {pair: verdict for pair, verdict in verdicts.items() if verdict is not None}
        if len(usable) < len(verdicts):
            continue
        scores = [0.0 for _ in positions]
        for first, second in combinations(positions, 2):
            # Judges favour a position, so a verdict that does not survive the swap is a tie.
            if usable[first, second] == -usable[second, first]:
                scores[first] += usable[first, second]
                scores[second] -= usable[first, second]
            else:
                counts["pairs_tied_by_order"] += 1
        rankings.append(Ranking(item, tuple(scores), llm.origin, criterion))
    return rankings
