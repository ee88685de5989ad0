"""Builds the ranking page's HTTP interface. No reply says where a translation came from."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Annotated, Any

from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, Field, StringConstraints

from rlmt.common.errors import UserError
from rlmt.common.languages import script
from rlmt.preferences import Item, PreferenceDatabase
from rlmt.preferences.queue import Queue
from rlmt.preferences.records import CRITERIA, QUESTIONS, digest
from rlmt.text.markup import markup_problem
from serve.api.access import fingerprint

_MAX_BODY = 100_000
_RIGHT_TO_LEFT = {"Adlm", "Arab", "Hebr", "Mand", "Nkoo", "Rohg", "Samr", "Syrc", "Thaa"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Undo(BaseModel):
    item: Annotated[str, Field(pattern="^[0-9a-f]{32}$")]


class Answer(Undo):
    places: list[list[Annotated[int, Field(ge=1, le=1000)]]] = []
    """Per question, the place of each translation as shown; 1 is best. Empty for a skip."""
    better: Annotated[str, StringConstraints(strip_whitespace=True, max_length=10_000)] = ""


def _shown_order(item: Item, name: str) -> list[int]:
    return sorted(range(len(item.candidates)), key=lambda position: digest(item.id, name, position))


def _view(queue: Queue, name: str) -> dict[str, Any]:
    assignment = queue.assign(name)
    item = assignment.item and {
        "id": assignment.item.id,
        "source": assignment.item.source,
        "reference": assignment.item.reference,
        "texts": [assignment.item.texts[position] for position in _shown_order(assignment.item, name)],
        "questions": [QUESTIONS[criterion] for criterion in CRITERIA[assignment.item.purpose]],
    }
    languages = {
        side: {"lang": code.replace("_", "-"), "dir": "rtl" if script(code) in _RIGHT_TO_LEFT else "ltr"}
        for side, code in queue.database.languages
    }
    return vars(assignment) | {"item": item, "name": name, "languages": languages, "team": vars(queue.stats())}


def _tidy(text: str, source: str) -> str:
    """Drops stray spaces, and line breaks where the source has none. No-break spaces are a writer's choice."""
    lines = filter(None, (re.sub("[ \t]+", " ", line).strip() for line in text.splitlines()))
    return ("\n" if "\n" in source else " ").join(lines)


def _typed(item: Item, text: str) -> str | None:
    """Returns the person's own translation. The editor starts as a copy of a candidate, which is none."""
    text = _tidy(text, item.source)
    if not text or text in (_tidy(candidate, item.source) for candidate in item.texts):
        return None
    if problem := markup_problem(item.source, text):
        raise HTTPException(422, f"Not saved: {problem}.")
    return text


def _store(queue: Queue, name: str, item: Item, answer: Answer) -> bool:
    criteria, order = CRITERIA[item.purpose], _shown_order(item, name)
    if answer.places and [len(places) for places in answer.places] != [len(order)] * len(criteria):
        raise HTTPException(422, "Every translation needs a place.")
    if answer.better and not (answer.places and item.purpose == "training"):
        raise HTTPException(422, "A better translation comes with a ranking.")
    scores = {
        criterion: [max(places) - places[order.index(position)] for position in range(len(order))]
        for criterion, places in zip(criteria, answer.places, strict=False)
    }
    return queue.answer(name, item, scores, _typed(item, answer.better))


def build_app(database: PreferenceDatabase, volunteers: dict[str, str]) -> FastAPI:
    """Builds the page and its API. `volunteers` maps the fingerprint of each token to a name."""
    lock = asyncio.Lock()

    # SQLite's waiters poll for its lock, ever more slowly, so busy volunteers could starve another. This one is FIFO.
    async def in_order_of_arrival() -> AsyncIterator[None]:
        async with lock:
            yield

    app, queue = FastAPI(openapi_url=None, dependencies=[Depends(in_order_of_arrival)]), Queue(database)

    def refusal(status: int, detail: str) -> Response:
        return JSONResponse({"detail": detail}, status)

    # Not a dependency, because those run only once a stranger's body has been read and parsed.
    @app.middleware("http")
    async def admit(request: Request, proceed: Callable[[Request], Awaitable[Response]]) -> Response:
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        request.state.name = volunteers.get(fingerprint(token))
        length = request.headers.get("content-length", "")
        if request.method in ("GET", "HEAD"):
            response = await proceed(request)
        elif request.state.name is None:
            response = refusal(401, "Please open the private link that you were given, in full.")
        elif not length.isdecimal() or int(length) > _MAX_BODY:
            response = refusal(413, "That text is too long.")
        else:
            response = await proceed(request)
        response.headers.update(_HEADERS)
        return response

    app.add_exception_handler(RequestValidationError, lambda *_: refusal(422, "That answer is too long or malformed."))
    app.add_exception_handler(UserError, lambda _, error: refusal(503, f"Nothing was saved: {error.__cause__}."))

    def queued(key: str) -> Item:
        if item := queue.item(key):
            return item
        raise HTTPException(409, "This sentence is no longer needed. Please reload the page.")

    @app.post("/api/next")
    def next_item(request: Request) -> dict[str, Any]:
        return _view(queue, request.state.name)

    @app.post("/api/answer")
    def answer(request: Request, body: Answer) -> dict[str, Any]:
        is_stored = _store(queue, request.state.name, queued(body.item), body)
        return next_item(request) | ({} if is_stored else {"notice": "You had already ranked that one, so it stays."})

    @app.post("/api/undo")
    def undo(request: Request, body: Undo) -> dict[str, Any]:
        typed = queue.undo(request.state.name, queued(body.item))
        return next_item(request) | {"typed": typed}

    app.mount("/", StaticFiles(directory=Path(__file__).parent / "static", html=True))
    return app
