"""Downloads an identity provider's keys and other documents."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import httpx2
import msgspec
from authlib.oidc.discovery import get_well_known_url

from ...core.errors import TooLarge, quoted
from ..http.size_limits import download
from ..settings import AuthSettings, is_loopback, setting_name
from ..settings.section import is_safe_for_keys
from .published_keys import PublishedKeys, read_key_set

FETCH_TIMEOUT_SECONDS = 5.0
MAX_DOCUMENT_BYTES = 1024 * 1024

_HEADERS = {"Accept": "application/json"}
_Document = TypeVar("_Document")


class FetchFailed(Exception):
    """The message is for the operator's log, not for a caller."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class ProviderMetadata(msgspec.Struct):
    issuer: str
    jwks_uri: str


class _KeySet(msgspec.Struct):
    keys: list[Any]


_Metadata = TypeVar("_Metadata", bound=ProviderMetadata)


@asynccontextmanager
async def fetch_timeout() -> AsyncGenerator[None]:
    try:
        async with asyncio.timeout(FETCH_TIMEOUT_SECONDS):
            yield
    except TimeoutError:
        raise FetchFailed(f"no answer within {FETCH_TIMEOUT_SECONDS:g} seconds") from None


async def fetch_keys(settings: AuthSettings) -> PublishedKeys:
    async with fetch_timeout():
        url = settings.jwks_url or (await discover(settings, ProviderMetadata)).jwks_uri
        key_set = await fetch_json(url, _KeySet)
    return read_key_set(key_set.keys)


async def discover(settings: AuthSettings, shape: type[_Metadata]) -> _Metadata:
    metadata = await fetch_json(get_well_known_url(settings.oidc_issuer or "", external=True), shape)
    if metadata.issuer != settings.expected_issuer:
        setting = setting_name("auth.issuer" if settings.issuer else "auth.oidc_issuer")
        raise FetchFailed(f"it calls itself {quoted(metadata.issuer, 200)}, and {setting} must match exactly")
    for name, url in msgspec.structs.asdict(metadata).items():
        if name.endswith(("_uri", "_endpoint")) and url is not None and not is_safe_for_keys(url):
            raise FetchFailed(f"its {name} is not an https:// URL")
    return metadata


async def fetch_json(url: str, shape: type[_Document], access_token: str | None = None) -> _Document:
    headers = _HEADERS | ({"Authorization": f"Bearer {access_token}"} if access_token else {})
    shown = quoted(url.partition("?")[0], 200)

    def require_ok(status: int) -> None:
        if status != 200:
            raise FetchFailed(f"{shown} answered with status {status}", status)

    try:
        # A proxy would carry plain HTTP off this machine.
        _, body = await download(
            url, MAX_DOCUMENT_BYTES, require_ok, headers=headers, trust_env=not is_loopback(url)
        )
        return msgspec.json.decode(body, type=shape)
    except TooLarge:
        raise FetchFailed(f"{shown} is larger than {MAX_DOCUMENT_BYTES} bytes") from None
    except (httpx2.HTTPError, httpx2.InvalidURL, msgspec.DecodeError, ValueError, RecursionError) as error:
        raise FetchFailed(f"{shown} gave {type(error).__name__}: {error}") from None
