"""Downloads an identity provider's keys."""

import asyncio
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
_Document = TypeVar("_Document", bound=msgspec.Struct)


class FetchFailed(Exception):
    """The message is for the operator's log, not for a caller."""


class _ProviderMetadata(msgspec.Struct):
    issuer: str
    jwks_uri: str


class _KeySet(msgspec.Struct):
    keys: list[Any]


async def fetch_keys(settings: AuthSettings) -> PublishedKeys:
    try:
        async with asyncio.timeout(FETCH_TIMEOUT_SECONDS):
            key_set = await _get(settings.jwks_url or await _discover(settings), _KeySet)
    except TimeoutError:
        raise FetchFailed(f"no answer within {FETCH_TIMEOUT_SECONDS:g} seconds") from None
    return read_key_set(key_set.keys)


async def _discover(settings: AuthSettings) -> str:
    metadata = await _get(get_well_known_url(settings.oidc_issuer or "", external=True), _ProviderMetadata)
    if metadata.issuer != settings.expected_issuer:
        setting = setting_name("auth.issuer" if settings.issuer else "auth.oidc_issuer")
        raise FetchFailed(f"it calls itself {quoted(metadata.issuer, 200)}, and {setting} must match exactly")
    if not is_safe_for_keys(metadata.jwks_uri):
        raise FetchFailed("its jwks_uri is not an https:// URL")
    return metadata.jwks_uri


async def _get(url: str, shape: type[_Document]) -> _Document:
    shown = quoted(url.partition("?")[0], 200)

    def require_ok(status: int) -> None:
        if status != 200:
            raise FetchFailed(f"{shown} answered with status {status}")

    try:
        # A proxy would carry plain HTTP off this machine.
        _, body = await download(
            url, MAX_DOCUMENT_BYTES, require_ok, headers=_HEADERS, trust_env=not is_loopback(url)
        )
        return msgspec.json.decode(body, type=shape)
    except TooLarge:
        raise FetchFailed(f"{shown} is larger than {MAX_DOCUMENT_BYTES} bytes") from None
    except (httpx2.HTTPError, httpx2.InvalidURL, msgspec.DecodeError, ValueError, RecursionError) as error:
        raise FetchFailed(f"{shown} gave {type(error).__name__}: {error}") from None
