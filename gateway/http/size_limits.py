"""Reads downloads under a size limit. The command line uses this, so it imports no server."""

from collections.abc import Callable
from typing import Any

import httpx2

from ...core.errors import TooLarge


async def download(
    url: str | httpx2.URL, most_bytes: int, check_status: Callable[[int], None], **client_options: Any
) -> tuple[int, bytes]:
    """Returns the status and body, or raises `TooLarge`. It follows no redirect, and has no timeout."""
    # The body must be uncompressed, so that the limit on its size is a limit on memory.
    async with (
        httpx2.AsyncClient(timeout=None, follow_redirects=False, **client_options) as client,
        client.stream("GET", url, headers={"Accept-Encoding": "identity"}) as response,
    ):
        check_status(response.status_code)
        body = bytearray()
        async for chunk in response.aiter_raw():
            body += chunk
            check_size(len(body), most_bytes)
        return response.status_code, bytes(body)


def check_size(size: int, most_bytes: int) -> None:
    if size > most_bytes:
        raise TooLarge(f"The request body is larger than {most_bytes:,} bytes. Send it in parts.")
