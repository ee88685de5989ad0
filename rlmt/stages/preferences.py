"""The `preferences` stage: the model drafts, an LLM revises, and people, the LLM or a metric rank."""

import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, combinations, islice
from math import isnan
from pathlib import Path
from statistics import fmean

from rlmt.common.errors import UserError
from rlmt.common.languages import LanguagePair
from rlmt.common.progress import Progress
from rlmt.config.preferences import Preferences
from rlmt.data.corpus import Corpus
from rlmt.llm.answer import RunLlm
from rlmt.llm.client import LlmClient, check_llm, describe
from rlmt.llm.judge import judge
from rlmt.models.codec import Codec
from rlmt.preferences import Candidate, Item, Origin, PreferenceDatabase, Ranking
from rlmt.preferences.drafts import Generate, model_version, stored_drafts
from rlmt.preferences.exchange import open_preferences, store
from rlmt.preferences.queue import Queue, Request
from rlmt.preferences.records import distinct
from rlmt.preferences.sample import sample_sources
from rlmt.rewards.base import Reward, TextGroup
from rlmt.rewards.build import needs_references
from rlmt.rewards.overlap import SentenceChrf
from rlmt.stages.refine import refine
from rlmt.training.protocols import Workers
from rlmt.training.stage import StageContext

# More groups at once are scored faster, in more memory.
_SCORED_AT_ONCE = 512
# Marks, among the drafts, the items whose verdicts were made here and not imported.
_JUDGED = "item "


class RankingsNeeded(Exception):
    """Pauses a run until people have ranked. It is no fault, and its message says how to go on."""


class PreferencesStage:
    def __init__(self, settings: Preferences, context: StageContext) -> None:
        self._settings, self._context = settings, context

    def run(self, workers: Workers) -> dict[str, int]:
        settings, context, codec = self._settings, self._context, Codec(self._context.base)

        def generate(sources: Sequence[str]) -> list[list[str]]:
            """Drafts nothing for a source that is too long to train on."""
            assert workers.generator
            encoded = zip(sources, codec.encode_sources(sources), strict=True)
            fitting = [source for source, ids in encoded if len(ids) <= context.examples.max_tokens]
            found = dict(zip(fitting, workers.generator.candidates(fitting, settings.search), strict=True))
            return [[candidate.text for candidate in found.get(source, [])] for source in sources]

        database, model = PreferenceDatabase(context.folder.path.parent, context.base.languages), context.base.folder
        return collect(
            settings,
            database,
            context.train,
            context.seed,
            workers.progress,
            generate,
            workers.reward,
            model,
            workers.llm,
        )


def check(settings: Preferences, languages: LanguagePair, dev: Corpus | None = None) -> None:
    """Finds the user's mistakes before any training is spent on them."""
    for path in settings.files:
        open_preferences(path, languages=languages)
    if settings.llm and settings.sources and (settings.refines or settings.ranked_by == "llm"):
        check_llm(settings.llm, languages)


def collect(
    settings: Preferences,
    database: PreferenceDatabase,
    train: Corpus,
    seed: int,
    progress: Progress,
    generate: Generate,
    reward: Reward | None = None,
    model: Path | None = None,
    run_llm: RunLlm | None = None,
) -> dict[str, int]:
    """Fills the database, and counts what happened. Called again with the same `model`, it repeats no work."""
    _withdraw_verdicts(database)
    for path in settings.files:
        if new := store(database, open_preferences(path, languages=database.languages)):
            progress.note(f"imported {new:,} preferences from {path}")
    counts: Counter[str] = Counter()
    references = sample_sources(train, settings.sources, seed, database.languages.target)
    version = model and model_version(model), settings.search.model_dump(exclude_defaults=True)
    drafts, drafter = stored_drafts(database, version, references, generate, progress), Origin("model", "draft")
    items = [
        Item(source, distinct(Candidate(text, drafter) for text in texts), next(iter(references[source]), None))
        for source, texts in zip(references, drafts, strict=True)
    ]
    if settings.llm and settings.refines:
        items = refine(LlmClient(settings.llm, database, progress, run_llm), items, counts)
    items = [item for item in items if len(item.candidates) > 1]
    queue = Queue(database)
    items = list(dict.fromkeys([*items, *queue.items(lasting=True)]))
    counts.update(sources=len(references), items=len(items))

    if settings.ranked_by != "people":
        database.write_cache("drafts", {_JUDGED + item.id: None for item in items})
    # Whoever ranks, people may check items on the page, and then overrule the machine.
    queue.ask_for("training", _requests(items, settings.twice))
    if settings.llm and settings.ranked_by == "llm":
        database.replace_verdicts(items, judge(LlmClient(settings.llm, database, progress, run_llm), items, counts))
    elif reward and settings.ranked_by == "metric":
        groups = [_group(item.source, _references(item, references), item.texts) for item in items]
        if needs_references(settings.metric, database.languages) and (
            bare := next((item for item in items if not _references(item, references)), None)
        ):
            raise UserError(f"{settings.metric} needs a reference to rank the translations of {bare.source!r}")
        origin = Origin("metric", str(settings.metric))
        scored = [pair for pair in zip(items, reward.score(groups), strict=True) if not any(map(isnan, pair[1]))]
        database.replace_verdicts(items, [Ranking(item, tuple(scores), origin) for item, scores in scored])
    for line in describe(counts):
        progress.note(line)
    if settings.ranked_by == "people":
        _wait_for_people(queue, settings.enough)
    return {**counts, **_learnable(database, progress)}


def _withdraw_verdicts(database: PreferenceDatabase) -> None:
    """Removes the rankings that this stage has had machines make, perhaps under other settings.

    Those that today's settings ask for are then made again, from the LLM's stored answers.
    """
    items = {_JUDGED + item.id: item for item in database.items()}
    database.replace_verdicts([items[key] for key in database.read_cache("drafts", items)], [])


def _references(item: Item, sampled: Mapping[str, list[str]]) -> list[str]:
    """Returns the corpus's references, or else the one that the item was imported with."""
    return sampled.get(item.source) or ([item.reference] if item.reference else [])


def _group(source: str, references: Sequence[str], texts: Sequence[str]) -> TextGroup:
    return TextGroup(source, references, texts, [True] * len(texts))


def _information(items: Sequence[Item]) -> Iterator[float]:
    """Rates what ranking each item would teach: most where candidates differ and the reference favours none."""
    groups = [_group(item.source, [text], item.texts) for item in items for text in (*item.texts, item.reference or "")]
    starts = range(0, len(groups), _SCORED_AT_ONCE)
    scores = chain.from_iterable(SentenceChrf().score(groups[start : start + _SCORED_AT_ONCE]) for start in starts)
    for item in items:
        *alike, quality = islice(scores, len(item.texts) + 1)
        pairs = combinations(range(len(item.texts)), 2)
        yield fmean(1 - alike[one][other] - abs(quality[one] - quality[other]) for one, other in pairs)


def _requests(items: Sequence[Item], twice: float) -> Iterator[Request]:
    for place, (item, priority) in enumerate(zip(items, _information(items), strict=True)):
        # Items are in random order, so agreement is measured on a fair sample.
        yield Request(item, 2 if place < round(twice * len(items)) else 1, priority)


def _wait_for_people(queue: Queue, enough: int | None) -> None:
    standing = queue.stats("training")
    needed = min(enough, standing.items) if enough else standing.items - standing.skipped
    if standing.answered < needed:
        skips = f" ({standing.skipped:,} skipped, which go to other volunteers)" if standing.skipped else ""
        raise RankingsNeeded(
            f"People have ranked {standing.answered:,} of the {needed:,} items needed{skips}. Run\n\n"
            f"    rlmt label {shlex.quote(str(queue.database.path.parent))}\n\n"
            "and then this command again. To go on with fewer, add preferences.enough=NUMBER."
        )


def _learnable(database: PreferenceDatabase, progress: Progress) -> dict[str, int]:
    rankings = [ranking for ranking in database.training_rankings() if any(ranking.pairs())]
    if not rankings:
        raise UserError(
            f"{database.path} holds no ranking but ties: raise preferences.sources, rank another way, or add "
            "preferences.files"
        )
    by_origin = Counter(ranking.origin.kind for ranking in rankings)
    progress.note("rankings to learn from: " + ", ".join(f"{count:,} {kind}" for kind, count in by_origin.items()))
    return {f"rankings_by_{kind}": count for kind, count in by_origin.items()}
