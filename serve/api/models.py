"""The served models as the routes see them: found by language, and asked through their deployment handles."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fastapi import HTTPException
from ray.exceptions import RayActorError
from ray.serve.exceptions import BackPressureError, DeploymentUnavailableError

from rlmt.common.languages import LanguagePair, closeness
from rlmt.text.document import Translation

MAX_CHARACTERS = 500_000
MAX_TEXTS = 10_000
_ATTEMPTS = 3
_RETRY_SOON = {"Retry-After": "1"}
_SECONDS_TO_ANSWER_A_CHECK = 5


@dataclass(frozen=True)
class Route:
    languages: LanguagePair
    handle: Any
    takes_suggestions: bool

    async def translate(self, texts: list[str], is_html: bool = False, alternatives: int = 0) -> list[Translation]:
        _check_size(texts)
        return await self._call("translate", texts, is_html, alternatives)

    async def suggest(self, source: str, correction: str) -> None:
        if not self.takes_suggestions:
            raise HTTPException(403, "Suggestions are disabled: serve a run folder, or name a feedback database")
        _check_size([source, correction])
        await self._call("suggest", source, correction)

    async def is_up(self) -> bool:
        try:
            await asyncio.wait_for(self._call("check_health"), _SECONDS_TO_ANSWER_A_CHECK)
        except HTTPException as refusal:
            return refusal.status_code == 429
        except TimeoutError:
            return False
        return True

    async def _call(self, method: str, *arguments: Any) -> Any:
        """Every method can safely run twice, so what a dead replica held goes to another."""
        for _ in range(_ATTEMPTS):
            try:
                return await getattr(self.handle, method).remote(*arguments)
            except BackPressureError:
                raise HTTPException(429, "Too many requests are waiting: try again shortly", _RETRY_SOON) from None
            except (RayActorError, DeploymentUnavailableError):
                continue
        raise HTTPException(503, f"The {self.languages} model is not available", _RETRY_SOON)


def _check_size(texts: Sequence[str]) -> None:
    if len(texts) > MAX_TEXTS or sum(map(len, texts)) > MAX_CHARACTERS:
        raise HTTPException(413, f"A request holds at most {MAX_TEXTS:,} texts and {MAX_CHARACTERS:,} characters")


def find_route(routes: Sequence[Route], source: str | None, target: str) -> Route:
    """Returns the route whose languages match best. Without `source`, one model alone must write `target`."""
    scores = [
        closeness(source or route.languages.source, route.languages.source, any_region=True)
        * closeness(target, route.languages.target, any_region=True)
        for route in routes
    ]
    best, served = max(scores), ", ".join(str(route.languages) for route in routes)
    if not best:
        raise HTTPException(400, f"{source or 'auto'} to {target} is not supported; this server has {served}")
    if scores.count(best) > 1:
        raise HTTPException(400, f"Several models fit: give both languages as in {served}")
    return routes[scores.index(best)]
