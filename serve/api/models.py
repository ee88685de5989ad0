"""Finds the model for a request's languages, and calls it through its deployment handle."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fastapi import HTTPException
from ray.exceptions import RayActorError
from ray.serve.exceptions import BackPressureError, DeploymentUnavailableError

from rlmt.common.errors import UserError
from rlmt.common.languages import LanguagePair, closeness, is_language, same_language
from rlmt.preferences import PostEdit
from rlmt.text.document import Translation
from rlmt.text.markup import markup_problem
from rlmt.translation.job import Job

MAX_CHARACTERS = 500_000
MAX_TEXTS = 10_000
_MAX_CORRECTION_CHARACTERS = 10_000
_ATTEMPTS = 3
_RETRY_SOON = {"Retry-After": "1"}
# A shorter wait shows a stalled model sooner, and takes one slow decoding step for a stall.
_SECONDS_TO_ANSWER_A_CHECK = 5


@dataclass(frozen=True)
class Route:
    """One served model. Its methods raise `HTTPException` for whatever the caller should be told."""

    languages: LanguagePair
    handle: Any
    takes_suggestions: bool
    glossaries: Mapping[str, int] = field(default_factory=dict)
    """The number of terms in each, by its name."""

    async def translate(self, job: Job) -> list[Translation]:
        if job.glossary and job.glossary not in self.glossaries:
            raise HTTPException(400, f"The {self.languages} model has no such glossary")
        return await self._call("translate", job)

    async def suggest(self, job: Job, correction: str, shown: str | None, replacing: list[str]) -> list[PostEdit]:
        """Stores and returns what a correction of the job's one text changes."""
        self._require_suggestions()
        [source] = job.texts
        if max(len(source), len(correction), len(shown or "")) > _MAX_CORRECTION_CHARACTERS:
            raise HTTPException(
                413, f"A text and its correction hold at most {_MAX_CORRECTION_CHARACTERS:,} characters"
            )
        # Generous, since Chinese grows about fourfold in German and an abbreviation may be spelled out.
        if len(correction) > 100 + 10 * len(source):
            raise HTTPException(400, "The correction is too long to be a translation of this text")
        if problem := await asyncio.to_thread(markup_problem, source, correction, shown):
            raise HTTPException(400, f"Nothing was saved: {problem}")
        if edits := await self._store("suggest", job, correction, shown, replacing):
            return edits
        raise HTTPException(400, "Nothing was saved: the correction changes only the layout, or holds no words")

    async def withdraw(self, ids: list[str]) -> None:
        self._require_suggestions()
        await self._store("withdraw", ids)

    def _require_suggestions(self) -> None:
        if not self.takes_suggestions:
            raise HTTPException(403, "Suggestions are disabled: serve a run folder, or name a feedback database")

    async def _store(self, method: str, *arguments: Any) -> Any:
        try:
            return await self._call(method, *arguments)
        except UserError:
            raise HTTPException(503, "Nothing was saved: the preference database is full or unwritable") from None

    async def is_up(self) -> bool:
        """Returns whether an empty job gets through the model's decode loop in time."""
        try:
            await asyncio.wait_for(self.translate(Job([])), _SECONDS_TO_ANSWER_A_CHECK)
        except HTTPException as refusal:
            return refusal.status_code == 429
        except TimeoutError:
            return False
        return True

    async def _call(self, method: str, *arguments: Any) -> Any:
        """Calls a replica, and another if that one dies: every method can safely run twice."""
        for _ in range(_ATTEMPTS):
            try:
                return await getattr(self.handle, method).remote(*arguments)
            except BackPressureError:
                raise HTTPException(429, "Too many requests are waiting: try again shortly", _RETRY_SOON) from None
            except (RayActorError, DeploymentUnavailableError):
                continue
        raise HTTPException(503, f"The {self.languages} model is not available", _RETRY_SOON)


def _fit(asked: str, served: str) -> int:
    """Scores a served language. At worst a bare code takes any script, as OmegaT sends `zh` for `zh-TW`."""
    is_bare = asked.isalpha() and is_language(asked)
    return closeness(asked, served, any_region=True) or int(is_bare and same_language(asked, served))


def routes_into(routes: Sequence[Route], target: str) -> list[Route]:
    """Returns, for each language that can be translated into `target`, the route that matches best."""
    sources = [route.languages.source for route in routes if _fit(target, route.languages.target)]
    return [find_route(routes, source, target) for source in sources] or [find_route(routes, None, target)]


def find_route(routes: Sequence[Route], source: str | None, target: str) -> Route:
    """Returns the route whose languages match best. Without `source`, one model alone must write `target`."""
    scores = [
        _fit(source or route.languages.source, route.languages.source) * _fit(target, route.languages.target)
        for route in routes
    ]
    best, served = max(scores), ", ".join(str(route.languages) for route in routes)
    if not best:
        raise HTTPException(400, f"{source or 'auto'} to {target} is not supported; this server has {served}")
    if scores.count(best) > 1:
        raise HTTPException(400, f"Several models fit: give both languages as in {served}")
    return routes[scores.index(best)]
