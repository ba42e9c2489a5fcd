"""Serves a folder as a page and its assets. A page is public; what it asks of the API needs a token."""

from collections.abc import Mapping
from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route
from starlette.staticfiles import StaticFiles

_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
)


def page_routes(
    folder: Path, page_path: str, assets_path: str, *allowed: str, scripts: Mapping[str, str] = {}
) -> list[BaseRoute]:
    """`allowed` adds directives to the content security policy. `scripts` are assets that have no file."""
    files = StaticFiles(directory=folder, follow_symlink=True)  # some installers link files from a cache
    paths = (path.relative_to(folder) for path in folder.rglob("*"))
    assets = frozenset(path.as_posix() for path in paths if path.suffix in {".css", ".js", ".txt"})
    headers = {
        "Cache-Control": "no-cache",  # file names carry no version, so browsers must revalidate
        "Content-Security-Policy": "; ".join((*_POLICY, *allowed)),
        "Referrer-Policy": "no-referrer",
        "X-Content-Type-Options": "nosniff",
    }

    async def serve(request: Request) -> Response:
        name = request.path_params.get("name")
        if name is not None and name in scripts:
            return Response(scripts[name], headers=headers, media_type="text/javascript")
        if name is not None and name not in assets:
            raise HTTPException(404)
        response = await files.get_response(name or "index.html", request.scope)
        response.headers.update(headers)
        return response

    return [Route(page_path, serve), Route(f"{assets_path}/{{name:path}}", serve)]
