"""LibreTranslate's wire format: the main API."""

from typing import Annotated, Any, Literal, Self

import langcodes
from fastapi import APIRouter, Depends, Request
from pydantic import BaseModel, Field, StringConstraints

from rlmt.text.document import Flag
from rlmt.translation.job import Job
from serve.api.models import find_route
from serve.api.parameters import Language, Parameters
from serve.api.translating import detect_all, translate_job


class Error(BaseModel):
    error: str


router = APIRouter(tags=["LibreTranslate"], responses={"4XX": {"model": Error}, 503: {"model": Error}})

_LANGUAGES_DETECTED = 3


class _Languages(Parameters):
    source: Language = Field("auto", description="`auto` detects it.", examples=["en"])
    target: Language = Field(examples=["de"])

    @property
    def languages(self) -> tuple[str | None, str]:
        return None if self.source == "auto" else self.source, self.target


class Translate(_Languages):
    q: str | list[str] = Field(examples=["Hello, world."])
    format: Literal["text", "html"] = "text"
    alternatives: int = Field(0, ge=0, le=10)


class Suggest(_Languages):
    q: Annotated[str, StringConstraints(pattern=r"\S")] = Field(description="The source text.")
    s: Annotated[str, StringConstraints(pattern=r"\S")] = Field(description="Its corrected translation.")


class Detect(Parameters):
    q: str = Field(examples=["Hello, world."])


class Detected(BaseModel):
    language: str
    confidence: float = Field(description="The probability, in percent.")

    @classmethod
    def of(cls, language: str, probability: float) -> Self:
        return cls(language=language, confidence=round(100 * probability, 1))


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
    job = Job([asked.q] if isinstance(asked.q, str) else asked.q, asked.format == "html", asked.alternatives)
    answers = await translate_job(request.app.state.routes, job, *asked.languages)
    results = [answer.translation for answer in answers]
    fields: dict[str, list[Any]] = {"translatedText": [result.text for result in results]}
    if asked.alternatives:
        fields["alternatives"] = [result.alternatives for result in results]
    if asked.source == "auto":
        fields["detectedLanguage"] = [Detected.of(answer.language, answer.probability) for answer in answers]
    if any(result.flags for result in results):
        fields["flags"] = [result.flags for result in results]
    return Translated(**{name: values[0] if isinstance(asked.q, str) else values for name, values in fields.items()})


@router.post("/detect", openapi_extra=Detect.in_body())
async def detect(request: Request, asked: Annotated[Detect, Depends(Detect.read)]) -> list[Detected]:
    """Gives the likeliest languages, best first."""
    pairs = [route.languages for route in request.app.state.routes]
    [found] = await detect_all([asked.q], [code for pair in pairs for code in (pair.source, pair.target)])
    # Clients read the first entry, so there is always one.
    return [Detected.of(*entry) for entry in list((found or {pairs[0].source: 0}).items())[:_LANGUAGES_DETECTED]]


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
    await find_route(request.app.state.routes, *asked.languages).suggest(asked.q, asked.s)
    return {"success": True}
