"""DeepL's wire format."""

import uuid
from datetime import UTC, datetime
from typing import Annotated, Literal

import langcodes
from fastapi import APIRouter, Depends, HTTPException, Request
from pydantic import BaseModel, Field

from rlmt.common.languages import base_language
from rlmt.text.document import Approved
from rlmt.translation.job import Job
from serve.api.parameters import Flags, Language, Parameters
from serve.api.translating import translate_job


class DeepLError(BaseModel):
    message: str


PREFIXES = "/v2", "/v3"
router = APIRouter(tags=["DeepL"], responses={"4XX": {"model": DeepLError}, 503: {"model": DeepLError}})


class Translate(Parameters):
    text: list[str] | str = Field(examples=[["Hello, world."]])
    source_lang: Language | None = Field(None, examples=["EN"])
    target_lang: Language = Field(examples=["DE"])
    tag_handling: Literal["html", "xml"] | None = None
    ignore_tags: list[str] | str = Field("", description="Elements whose content stays as it is.")
    split_sentences: str | int | None = Field(None, description="With `nonewlines` or `0`, a line break is a space.")
    glossary_id: str | None = Field(None, description="From `/v2/glossaries`. Unset: all glossaries apply.")


class Languages(Parameters):
    type: Literal["source", "target"] = "source"


class Translation(BaseModel):
    text: str
    detected_source_language: str
    billed_characters: int
    flags: Flags = []
    approved: list[Approved] = Field([], exclude_if=lambda parts: not parts, description="What came from the memory.")


class Translations(BaseModel):
    translations: list[Translation]


class Usage(BaseModel):
    """Nothing is billed, so nothing is counted, and clients that watch the quota never stop."""

    character_count: int = 0
    character_limit: int = 10**12


class DeepLLanguage(BaseModel):
    language: str
    name: str
    supports_formality: bool = False


class UsableLanguage(BaseModel):
    lang: str
    name: str
    usable_as_source: bool
    usable_as_target: bool


class Glossary(BaseModel):
    glossary_id: str
    name: str
    source_lang: str
    target_lang: str
    entry_count: int
    ready: bool = True
    creation_time: str = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


class Glossaries(BaseModel):
    glossaries: list[Glossary]


def _glossaries(request: Request) -> list[Glossary]:
    return [
        Glossary(
            # It stays the same when the server restarts, or the file changes.
            glossary_id=str(uuid.uuid5(uuid.NAMESPACE_URL, f"{route.languages}/{name}")),
            name=name,
            source_lang=route.languages.source,
            target_lang=route.languages.target,
            entry_count=count,
        )
        for route in request.app.state.routes
        for name, count in route.glossaries.items()
    ]


def _glossary(request: Request, key: str) -> Glossary:
    if found := next((each for each in _glossaries(request) if each.glossary_id == key), None):
        return found
    raise HTTPException(404, "No such glossary: /v2/glossaries lists those that the server was started with")


@router.get("/v2/glossaries", dependencies=[Depends(Parameters.read)])
async def glossaries(request: Request) -> Glossaries:
    return Glossaries(glossaries=_glossaries(request))


@router.get("/v2/glossaries/{glossary_id}", dependencies=[Depends(Parameters.read)])
async def glossary(request: Request, glossary_id: str) -> Glossary:
    return _glossary(request, glossary_id)


@router.post("/v2/translate", openapi_extra=Translate.in_body())
async def translate(request: Request, asked: Annotated[Translate, Depends(Translate.read)]) -> Translations:
    glossary = _glossary(request, asked.glossary_id).name if asked.glossary_id else None
    ignored = asked.ignore_tags.split(",") if isinstance(asked.ignore_tags, str) else asked.ignore_tags
    job = Job(
        [asked.text] if isinstance(asked.text, str) else asked.text,
        is_html=asked.tag_handling is not None,
        ignored_tags=frozenset(filter(None, map(str.strip, ignored))),
        joins_lines=str(asked.split_sentences) in ("nonewlines", "0"),
        glossary=glossary,
    )
    answers = await translate_job(request.app.state.routes, job, asked.source_lang, asked.target_lang)
    return Translations(
        translations=[
            Translation(
                text=answer.translation.text,
                detected_source_language=base_language(asked.source_lang or answer.language).upper(),
                billed_characters=len(text),
                flags=answer.translation.flags,
                approved=list(answer.translation.approved),
            )
            for text, answer in zip(job.texts, answers, strict=True)
        ]
    )


@router.get("/v2/usage", dependencies=[Depends(Parameters.read)])
@router.post("/v2/usage", dependencies=[Depends(Parameters.read)])
async def usage() -> Usage:
    return Usage()


def _languages(request: Request, side: str) -> dict[str, str]:
    """Gives the names of the models' source or target languages, by DeepL's codes."""
    codes = (getattr(route.languages, side) for route in request.app.state.routes)
    # DeepL's clients refuse a bare EN or PT as a target.
    regional = {"en": "en-US", "pt": "pt-BR"} if side == "target" else {}
    return {regional.get(code, code).upper(): langcodes.get(code).display_name("en") for code in codes}


@router.get("/v2/languages", openapi_extra=Languages.in_query())
async def languages(request: Request, asked: Annotated[Languages, Depends(Languages.read)]) -> list[DeepLLanguage]:
    return [DeepLLanguage(language=code, name=name) for code, name in _languages(request, asked.type).items()]


@router.get("/v3/languages", dependencies=[Depends(Parameters.read)])
async def usable_languages(request: Request) -> list[UsableLanguage]:
    sources, targets = _languages(request, "source"), _languages(request, "target")
    return [
        UsableLanguage(lang=code, name=name, usable_as_source=code in sources, usable_as_target=code in targets)
        for code, name in (sources | targets).items()
    ]
