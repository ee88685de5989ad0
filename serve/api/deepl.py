"""DeepL's wire format."""

import re
from typing import Annotated, Literal

import langcodes
from fastapi import APIRouter, Depends, HTTPException, Request
from pydantic import BaseModel, Field

from rlmt.common.languages import base_language
from serve.api.models import find_route
from serve.api.parameters import Language, Parameters


class DeepLError(BaseModel):
    message: str


router = APIRouter(prefix="/v2", tags=["DeepL"], responses={"4XX": {"model": DeepLError}, 503: {"model": DeepLError}})

_TAG_WITH_CONTENT = re.compile(r"<([\w:.-]++)[^<>]*+(?<!/)>(?!</\1>)")


class Translate(Parameters):
    text: list[str] | str = Field(examples=[["Hello, world."]])
    source_lang: Language | None = Field(None, examples=["EN"])
    target_lang: Language = Field(examples=["DE"])
    tag_handling: Literal["html", "xml"] | None = None
    ignore_tags: list[str] | str = Field("", description='Empty elements only: mark others with `translate="no"`.')
    glossary_id: str | None = Field(None, description="Not supported.")


class Languages(Parameters):
    type: Literal["source", "target"] = "source"


class Translation(BaseModel):
    text: str
    detected_source_language: str
    billed_characters: int


class Translations(BaseModel):
    translations: list[Translation]


class DeepLLanguage(BaseModel):
    language: str
    name: str
    supports_formality: bool = False


def _refuse_what_would_be_ignored(asked: Translate, texts: list[str]) -> None:
    if asked.glossary_id:
        raise HTTPException(400, "Glossaries are not supported")
    ignored = set(asked.ignore_tags.split(",") if isinstance(asked.ignore_tags, str) else asked.ignore_tags) - {""}
    if ignored and any(ignored.intersection(_TAG_WITH_CONTENT.findall(text)) for text in texts):
        raise HTTPException(400, 'ignore_tags is not supported: mark those elements with translate="no"')


@router.post("/translate", openapi_extra=Translate.in_body())
async def translate(request: Request, asked: Annotated[Translate, Depends(Translate.read)]) -> Translations:
    route = find_route(request.app.state.routes, asked.source_lang, asked.target_lang)
    texts = [asked.text] if isinstance(asked.text, str) else asked.text
    _refuse_what_would_be_ignored(asked, texts)
    results = await route.translate(texts, is_html=asked.tag_handling is not None)
    source = base_language(route.languages.source).upper()
    return Translations(
        translations=[
            Translation(text=result.text, detected_source_language=source, billed_characters=len(text))
            for text, result in zip(texts, results, strict=True)
        ]
    )


@router.get("/languages", openapi_extra=Languages.in_query())
async def languages(request: Request, asked: Annotated[Languages, Depends(Languages.read)]) -> list[DeepLLanguage]:
    codes = dict.fromkeys(getattr(route.languages, asked.type) for route in request.app.state.routes)
    # DeepL's clients refuse a bare EN or PT as a target.
    regional = {"en": "en-US", "pt": "pt-BR"} if asked.type == "target" else {}
    return [
        DeepLLanguage(language=regional.get(code, code).upper(), name=langcodes.get(code).display_name("en"))
        for code in codes
    ]
