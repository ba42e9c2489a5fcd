"""Reads request bodies under a size limit, and writes JSON responses."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping

import msgspec
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from ...core.errors import BadRequest
from .size_limits import check_size

BODY_SECONDS = 30
HAS_ARRIVED = "runglass.has_arrived"  # our server sets this in the scope once it has the whole body
_FIXED_HEADERS = ((b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff"))


class BodyTooSlow(BadRequest):
    status = 408


class UnsupportedMediaType(BadRequest):
    status = 415


def json_response(
    content: object,
    status: int = 200,
    headers: Mapping[str, str] | None = None,
    media_type: str = "application/json",
) -> Response:
    response = Response(msgspec.json.encode(content), status, headers or None, media_type)
    response.raw_headers += _FIXED_HEADERS
    return response


async def body_chunks(request: Request, most_bytes: int) -> AsyncIterator[bytes]:
    """Streams a long body. The timeout applies to each chunk, and not to the whole."""
    check_size(int(request.headers.get("content-length", 0)), most_bytes)
    received, has_more = 0, True
    while has_more:
        try:
            chunk, has_more = await _next_chunk(request, BODY_SECONDS)
        except TimeoutError:
            raise BodyTooSlow(f"No more of the request body came for {BODY_SECONDS} seconds.") from None
        check_size(received := received + len(chunk), most_bytes)
        yield chunk


async def read_body(request: Request, most_bytes: int) -> bytes:
    check_size(int(request.headers.get("content-length", 0)), most_bytes)
    body, has_more, deadline = bytearray(), True, time.monotonic() + BODY_SECONDS
    try:
        while has_more:
            chunk, has_more = await _next_chunk(request, deadline - time.monotonic())
            body += chunk
            check_size(len(body), most_bytes)
    except TimeoutError:
        raise BodyTooSlow(f"The request body took more than {BODY_SECONDS} seconds to arrive.") from None
    return bytes(body)


async def _next_chunk(request: Request, seconds: float) -> tuple[bytes, bool]:
    """Also tells whether more will come."""
    if HAS_ARRIVED in request.scope:  # a short body comes with its head, and needs no timer
        message = await request.receive()
    else:
        async with asyncio.timeout(seconds):
            message = await request.receive()
    if message["type"] == "http.disconnect":
        raise ClientDisconnect
    return message.get("body", b""), message.get("more_body", False)
