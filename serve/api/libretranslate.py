"""LibreTranslate's wire format: the main API."""

from typing import Annotated, Any, Literal, Self

import langcodes
from fastapi import APIRouter, Depends, Request
from pydantic import BaseModel, BeforeValidator, Field, StringConstraints

from rlmt.text.document import Approved, Flag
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


_Text = Annotated[str, StringConstraints(pattern=r"\S")]
# A form cannot tell a list of one from a text.
_Ids = Annotated[list[str], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)]


class Suggest(_Languages):
    q: _Text = Field(description="The source text.")
    s: _Text = Field(description="Its corrected translation.")
    format: Literal["text", "html"] = "text"
    shown: _Text | None = Field(None, description="The translation that was corrected. Unset: the model's own.")
    replaces: _Ids = Field([], description="The ids of corrections that this one takes the place of.")


class Withdraw(_Languages):
    ids: _Ids = Field(description="From the reply of `/suggest`.")


class Correction(BaseModel):
    id: str
    source: str
    text: str


class Stored(BaseModel):
    success: bool = True
    corrections: list[Correction] | None = Field(None, description="What was stored, if `shown` was given.")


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
    approved: list[Approved] | list[list[Approved]] | None = Field(None, description="What came from the memory.")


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
    if any(result.approved for result in results):
        fields["approved"] = [result.approved for result in results]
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


@router.post("/suggest", openapi_extra=Suggest.in_body(), response_model_exclude_none=True)
async def suggest(request: Request, asked: Annotated[Suggest, Depends(Suggest.read)]) -> Stored:
    """Stores the sentences that a correction changes in the model's preference database."""
    route = find_route(request.app.state.routes, *asked.languages)
    edits = await route.suggest(Job([asked.q], asked.format == "html"), asked.s, asked.shown, asked.replaces)
    corrections = [Correction(id=edit.id, source=edit.source, text=edit.text) for edit in edits]
    return Stored(corrections=corrections if asked.shown else None)


@router.post("/withdraw", openapi_extra=Withdraw.in_body(), response_model_exclude_none=True)
async def withdraw(request: Request, asked: Annotated[Withdraw, Depends(Withdraw.read)]) -> Stored:
    """Takes back corrections that `/suggest` stored. LibreTranslate has no such route."""
    await find_route(request.app.state.routes, *asked.languages).withdraw(asked.ids)
    return Stored()
