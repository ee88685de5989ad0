"""Puts the wire formats, the page and the health check into one application."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import FileResponse, JSONResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException

from rlmt import __version__
from rlmt.text.detection import identifier
from serve.api import apertium, deepl, libretranslate
from serve.api.access import KEY_VARIABLE
from serve.api.models import Route

_STATIC = Path(__file__).parent.parent / "static"
_PAGE_HEADERS = {"Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'"}


async def _refusal(request: Request, error: Exception) -> Response:
    """Renders an error in the wire format of the route that was called."""
    if not isinstance(error, HTTPException):
        error = HTTPException(500, "The request failed; the server's log says where")
    path = request.scope["path"].removeprefix(request.scope.get("root_path", ""))
    if path.startswith(deepl.PREFIXES):
        body = deepl.DeepLError(message=error.detail).model_dump()
    elif (request.method, path) == ("GET", "/translate"):
        body = apertium.Reply(responseDetails=error.detail, responseStatus=error.status_code).model_dump()
    else:
        body = libretranslate.Error(error=error.detail).model_dump()
    return JSONResponse(body, error.status_code, error.headers)


def build_app(routes: Sequence[Route], key_digest: str | None) -> FastAPI:
    identifier()  # Loaded now, or each of the first requests would load its own.
    # FastAPI's own /docs loads its scripts from other hosts.
    # Every address is relative, since a reverse proxy may add a path prefix.
    app = FastAPIOffline(None, None, title="rlmt", version=__version__, servers=[{"url": "."}])
    app.state.routes, app.state.key_digest = routes, key_digest
    app.add_exception_handler(HTTPException, _refusal)
    app.add_exception_handler(Exception, _refusal)
    # This only describes the key, which gives /docs its Authorize button. `admit` checks it.
    key = HTTPBearer(scheme_name="API key", description=f"The server's {KEY_VARIABLE}.", auto_error=False)
    for dialect in (libretranslate, deepl, apertium):
        app.include_router(dialect.router, dependencies=[Depends(key)] if key_digest else [])

    @app.get("/health", responses={503: {"model": libretranslate.Error}})
    async def health() -> dict[str, str]:
        """Says whether every model answers."""
        for route in routes:
            if not await route.is_up():
                raise HTTPException(503, f"The {route.languages} model does not answer")
        return {"status": "ok"}

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return FileResponse(_STATIC / "index.html", headers=_PAGE_HEADERS)

    @app.get("/settings", include_in_schema=False)
    async def settings() -> dict[str, Any]:
        """Tells the page whether to ask for a key, and for which languages to invite corrections."""
        correctable = [route.languages for route in routes if route.takes_suggestions]
        return {"needsKey": key_digest is not None, "correctable": correctable}

    @app.get("/docs", include_in_schema=False)
    async def docs() -> Response:
        return get_swagger_ui_html(
            openapi_url="openapi.json",
            title="rlmt API",
            swagger_js_url="static-offline-docs/swagger-ui-bundle.js",
            swagger_css_url="static-offline-docs/swagger-ui.css",
            swagger_favicon_url="data:,",
        )

    app.mount("/static", StaticFiles(directory=_STATIC))
    return app
