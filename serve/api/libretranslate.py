"""LibreTranslate's wire format: the main API."""

from typing import Annotated, Any, Literal

import langcodes
from fastapi import APIRouter, Depends, Request
from pydantic import BaseModel, Field, StringConstraints

from rlmt.text.document import Flag
from serve.api.models import Route, find_route
from serve.api.parameters import Language, Parameters


class Error(BaseModel):
    error: str


router = APIRouter(tags=["LibreTranslate"], responses={"4XX": {"model": Error}, 503: {"model": Error}})


class _Languages(Parameters):
    source: Language = Field("auto", description="`auto` is the model's source language.", examples=["en"])
    target: Language = Field(examples=["de"])

    def route(self, request: Request) -> Route:
        return find_route(request.app.state.routes, None if self.source == "auto" else self.source, self.target)


class Translate(_Languages):
    q: str | list[str] = Field(examples=["Hello, world."])
    format: Literal["text", "html"] = "text"
    alternatives: int = Field(0, ge=0, le=10)


class Suggest(_Languages):
    q: Annotated[str, StringConstraints(pattern=r"\S")] = Field(description="The source text.")
    s: Annotated[str, StringConstraints(pattern=r"\S")] = Field(description="Its corrected translation.")


class Detected(BaseModel):
    language: str
    confidence: float


class Translated(BaseModel):
    """The translation. Each field is a list, with one entry per text, if `q` was one."""

    translatedText: str | list[str]
    alternatives: list[str] | list[list[str]] | None = None
    detectedLanguage: Detected | list[Detected] | None = None
    flags: list[Flag] | list[list[Flag]] | None = Field(None, description="Sentences that need a person's eye, if any.")


class SupportedLanguage(BaseModel):
    code: str
    name: str
    targets: list[str]


@router.post("/translate", openapi_extra=Translate.in_body(), response_model_exclude_none=True)
async def translate(request: Request, asked: Annotated[Translate, Depends(Translate.read)]) -> Translated:
    route = asked.route(request)
    texts = [asked.q] if isinstance(asked.q, str) else asked.q
    results = await route.translate(texts, asked.format == "html", asked.alternatives)
    fields: dict[str, list[Any]] = {"translatedText": [result.text for result in results]}
    if asked.alternatives:
        fields["alternatives"] = [result.alternatives for result in results]
    if asked.source == "auto":
        fields["detectedLanguage"] = [Detected(language=route.languages.source, confidence=100)] * len(results)
    if any(result.flags for result in results):
        fields["flags"] = [result.flags for result in results]
    return Translated(**{name: values[0] if isinstance(asked.q, str) else values for name, values in fields.items()})


@router.get("/languages")
async def languages(request: Request) -> list[SupportedLanguage]:
    pairs = [route.languages for route in request.app.state.routes]
    return [
        SupportedLanguage(
            code=code,
            name=langcodes.get(code).display_name("en"),
            targets=[pair.target for pair in pairs if pair.source == code],
        )
        for code in dict.fromkeys(code for pair in pairs for code in (pair.source, pair.target))
    ]


@router.post("/suggest", openapi_extra=Suggest.in_body())
async def suggest(request: Request, asked: Annotated[Suggest, Depends(Suggest.read)]) -> dict[str, bool]:
    """Stores a correction in the model's preference database."""
    await asked.route(request).suggest(asked.q, asked.s)
    return {"success": True}
