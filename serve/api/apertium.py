"""The wire format of Apertium's server, which OmegaT speaks."""

from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Request
from pydantic import BaseModel, Field

from rlmt.translation.job import Job
from serve.api.parameters import Flags, Parameters
from serve.api.translating import translate_job


class Translated(BaseModel):
    translatedText: str
    flags: Flags = []


class Reply(BaseModel):
    responseData: Translated | None = None
    responseDetails: str | None = None
    responseStatus: int = 200


router = APIRouter(tags=["Apertium"], responses={"4XX": {"model": Reply}, 503: {"model": Reply}})


class Translate(Parameters):
    q: str = Field(examples=["Hello, world."])
    langpair: str = Field(pattern=r"^[^|]{1,35}\|[^|]{1,35}$", examples=["en|de"])
    format: Literal["txt", "html"] = "txt"


@router.get("/translate", openapi_extra=Translate.in_query())
async def translate(request: Request, asked: Annotated[Translate, Depends(Translate.read)]) -> Reply:
    job = Job([asked.q], is_html=asked.format == "html")
    (answer,) = await translate_job(request.app.state.routes, job, *asked.langpair.split("|"))
    return Reply(responseData=Translated(translatedText=answer.translation.text, flags=answer.translation.flags))
