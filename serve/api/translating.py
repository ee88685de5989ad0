"""Takes a request's texts to the model for their language, in any wire format."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace

from fastapi import HTTPException

from rlmt.common.languages import english_name
from rlmt.text.detection import UNLIKELY, detect
from rlmt.text.document import Flag, Translation
from rlmt.translation.job import Job
from serve.api.models import MAX_CHARACTERS, MAX_TEXTS, Route, find_route, routes_into


@dataclass(frozen=True)
class Answer:
    """A text's translation, and the language that the text is likeliest in."""

    translation: Translation
    language: str
    probability: float


async def detect_all(texts: Sequence[str], expected: Sequence[str]) -> list[dict[str, float]]:
    """Returns each text's likely languages."""
    if len(texts) > MAX_TEXTS or sum(map(len, texts)) > MAX_CHARACTERS:
        raise HTTPException(413, f"A request holds at most {MAX_TEXTS:,} texts and {MAX_CHARACTERS:,} characters")
    return await asyncio.to_thread(lambda: [detect(text, expected) for text in texts])


async def translate_job(routes: Sequence[Route], job: Job, source: str | None, target: str) -> list[Answer]:
    """Translates with one model: without `source`, the one that reads most of the text.

    A text that is clearly in another language is flagged. If most are, and no source was named, the job is refused.
    """
    choices = [find_route(routes, source, target)] if source else routes_into(routes, target)
    found = await detect_all(job.texts, [route.languages.source for route in choices])
    sized = list(zip(map(len, job.texts), found, strict=True))
    route = max(choices, key=lambda route: sum(size * each.get(route.languages.source, 0) for size, each in sized))
    read = route.languages.source
    # py3langid can say nothing against a language that it does not know.
    is_foreign = [each.get(read, 1) < UNLIKELY for each in found]
    foreign = [entry for entry, is_so in zip(sized, is_foreign, strict=True) if is_so]
    if not source and 2 * sum(size for size, _ in foreign) > sum(size for size, _ in sized):
        problem = _mismatch(max(foreign, key=lambda entry: entry[0])[1], read)
        raise HTTPException(400, f"Not translated: {problem}. To insist, give {read} as the source language")
    answers = []
    for text, translation, each, is_so in zip(job.texts, await route.translate(job), found, is_foreign, strict=True):
        flags = [Flag("unreadable", 0, len(text), _mismatch(each, read))] if is_so else []
        likeliest = next(iter(each.items())) if read in each else (read, 0.0)
        answers.append(Answer(replace(translation, flags=flags + translation.flags), *likeliest))
    return answers


def _mismatch(probabilities: dict[str, float], read: str) -> str:
    return f"the text reads as {english_name(next(iter(probabilities)))}, and the model reads {english_name(read)}"
