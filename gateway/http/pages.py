"""Serves a folder as a page and its assets. A page is public; what it asks of the API needs a token."""

import zlib
from collections.abc import Mapping
from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".txt": "text/plain"}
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
    paths = (path.relative_to(folder) for path in folder.rglob("*"))
    assets = frozenset(path.as_posix() for path in paths if path.suffix in _MEDIA_TYPES)
    headers = {
        "Cache-Control": "no-cache",  # file names carry no version, so browsers must revalidate
        "Content-Security-Policy": "; ".join((*_POLICY, *allowed)),
        "Referrer-Policy": "no-referrer",
        "X-Content-Type-Options": "nosniff",
    }

    async def serve(request: Request) -> Response:
        name: str = request.path_params.get("name", "index.html")
        if request.path_params and name not in assets and name not in scripts:
            raise HTTPException(404)
        path = folder / name
        # A page has dozens of small files. Reading each in a thread, as StaticFiles does, takes far longer.
        content = scripts[name].encode() if name in scripts else path.read_bytes()
        tagged = {**headers, "ETag": f'"{len(content):x}-{zlib.crc32(content):x}"'}
        if tagged["ETag"] in request.headers.get("If-None-Match", ""):
            return Response(status_code=304, headers=tagged)
        return Response(content, headers=tagged, media_type=_MEDIA_TYPES.get(path.suffix, "text/html"))

    return [Route(page_path, serve), Route(f"{assets_path}/{{name:path}}", serve)]
