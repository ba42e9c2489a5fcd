"""GraphiQL, served from the package. The page is public; what it asks of the API needs a token."""

from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route
from starlette.staticfiles import StaticFiles

__all__ = ["routes"]

_FOLDER = Path(__file__).parent
_FILES = StaticFiles(directory=_FOLDER, follow_symlink=True)  # some installers link files from a cache
_ASSETS = frozenset(path.name for path in _FOLDER.iterdir() if path.suffix in {".css", ".js", ".txt"})

_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "connect-src 'self'",
    "style-src 'self' 'unsafe-inline'",  # GraphiQL's dialogs and menus add style elements
    "font-src data:",
    "img-src data:",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
)
_HEADERS = {
    "Cache-Control": "no-cache",  # file names carry no version, so browsers must revalidate
    "Content-Security-Policy": "; ".join(_POLICY),
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


async def _page(request: Request) -> Response:
    return await _file("index.html", request)


async def _asset(request: Request) -> Response:
    name = request.path_params["name"]
    if name not in _ASSETS:
        raise HTTPException(404)
    return await _file(name, request)


async def _file(name: str, request: Request) -> Response:
    response = await _FILES.get_response(name, request.scope)
    response.headers.update(_HEADERS)
    return response


routes: list[BaseRoute] = [
    Route("/graphiql", _page, name="explorer"),
    Route("/graphiql/{name}", _asset, name="explorer_asset"),
]
