"""Reads a request's parameters from its query string and from a JSON or form body, as clients variously send them."""

from collections.abc import AsyncGenerator, Iterable
from typing import Annotated, Any, Self
from urllib.parse import parse_qsl

import pydantic_core
from fastapi import HTTPException, Request
from pydantic import AliasChoices, BaseModel, Field, ValidationError
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

from rlmt.text.document import Flag
from serve.api.access import admit
from serve.api.models import MAX_TEXTS

MAX_BODY_BYTES = 8 << 20
_MAX_FIELDS = MAX_TEXTS + 100

Language = Annotated[str, Field(max_length=35)]
Flags = Annotated[
    list[Flag], Field(exclude_if=lambda flags: not flags, description="Sentences that need a person's eye, if any.")
]


class Parameters(BaseModel):
    """A route's parameters. Unknown ones are ignored, since clients send many that mean nothing here."""

    api_key: str | None = Field(None, validation_alias=AliasChoices("api_key", "auth_key", "key"))

    @classmethod
    async def read(cls, request: Request) -> Self:
        try:
            values = _fields(request.scope["query_string"]) | await _body(request)
            parameters = cls.model_validate(values)
        except ValidationError as error:
            problem = error.errors()[0]
            raise HTTPException(400, f"Invalid request: {problem['loc'][0]}: {problem['msg']}") from None
        except UnicodeDecodeError:
            raise HTTPException(400, "Invalid request: the text is not UTF-8") from None
        except (ValueError, MultiPartException, ClientDisconnect) as error:
            raise HTTPException(400, f"Invalid request: {getattr(error, 'message', error)}") from None
        admit(request, parameters.api_key)
        return parameters

    @classmethod
    def in_body(cls) -> dict[str, Any]:
        """Returns the OpenAPI description of a route that takes these in its body."""
        kinds = "application/json", "application/x-www-form-urlencoded"
        return {"requestBody": {"required": True, "content": {k: {"schema": cls.model_json_schema()} for k in kinds}}}

    @classmethod
    def in_query(cls) -> dict[str, Any]:
        schema = cls.model_json_schema()
        return {
            "parameters": [
                {"name": name, "in": "query", "required": name in schema.get("required", ()), "schema": field}
                for name, field in schema["properties"].items()
            ]
        }


def _grouped(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Returns the values by name, with a list for a repeated name."""
    groups: dict[str, list[Any]] = {}
    for name, value in pairs:
        groups.setdefault(name, []).append(value)
    return {name: values if len(values) > 1 else values[0] for name, values in groups.items()}


def _fields(encoded: bytes) -> dict[str, Any]:
    if encoded.count(b"&") > _MAX_FIELDS:
        raise HTTPException(413, f"A request holds at most {MAX_TEXTS:,} texts")
    return _grouped(parse_qsl(encoded.decode(), keep_blank_values=True, errors="strict"))


async def _chunks(request: Request) -> AsyncGenerator[bytes]:
    too_large = HTTPException(413, f"A request's body holds at most {MAX_BODY_BYTES >> 20} MiB")
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    size = 0
    async for chunk in request.stream():
        if (size := size + len(chunk)) > MAX_BODY_BYTES:
            raise too_large
        yield chunk


async def _body(request: Request) -> dict[str, Any]:
    kind = request.headers.get("content-type", "").lower()
    if kind.startswith("multipart/form-data"):
        limits = {"max_files": 0, "max_fields": _MAX_FIELDS, "max_part_size": MAX_BODY_BYTES}
        return _grouped((await MultiPartParser(request.headers, _chunks(request), **limits).parse()).multi_items())
    body = b"".join([chunk async for chunk in _chunks(request)])
    if not body or "json" not in kind:
        return _fields(body)
    if not isinstance(values := pydantic_core.from_json(body), dict):
        raise ValueError("the body is not a JSON object")
    return values
