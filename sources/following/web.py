"""For the engines that are read over HTTP. Requests go one at a time, at a limited rate."""

import asyncio
import ssl
import time
from base64 import b64encode
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import Annotated, Any, ClassVar, TypeVar

import httpx2
import msgspec

from ...core import instants
from ...core.limits import MAX_ATTEMPT
from ...core.records import web_url
from .back_off import LONGEST_WAIT_SECONDS, wait_after
from .follower import Seconds, SourceFailure
from .polling import PollingSettings

Answer = TypeVar("Answer")
# An answer with anything else is not the engine's.
Moment = Annotated[datetime, msgspec.Meta(tz=True)]
Attempts = Annotated[int, msgspec.Meta(ge=0, le=MAX_ATTEMPT)]
_Text = Annotated[str, msgspec.Meta(min_length=1)]

_TIMEOUT_SECONDS = 60
_TRIES_WHEN_LIMITED = 8
_REFUSED = (401, 403)


class HttpSettings(PollingSettings, frozen=True, kw_only=True):
    SECRETS: ClassVar[tuple[str, ...]] = ("password", "token", "tls_ca")
    # The path of the API under the UI's address. `url` may end in it.
    API_PATH: ClassVar[str]

    url: str
    username: _Text | None = None
    password: _Text | None = None
    token: _Text | None = None
    tls_ca: _Text | None = None
    overlap_seconds: Seconds = 60
    requests_per_second: Annotated[float, msgspec.Meta(ge=0.1, le=10_000)] = 50

    def __post_init__(self) -> None:
        if not _is_address(self.url):
            raise ValueError("Write url as an http or https URL with no password, query or fragment")
        if (self.username is None) != (self.password is None):
            raise ValueError("Give username and password together")
        if self.token and self.username:
            raise ValueError("Give either token, or username and password")
        if self.token and not (self.token.isascii() and self.token.isprintable()):
            raise ValueError("The token holds a character that a header cannot")
        try:
            self.tls_context()
        except (ssl.SSLError, TypeError):  # the second is for text that is not ASCII
            raise ValueError("tls_ca is not a PEM certificate. Give a path as tls_ca_file") from None
        if self.ui_url is None:
            msgspec.structs.force_setattr(self, "ui_url", self.base_url)
        super().__post_init__()

    @property
    def base_url(self) -> str:
        return self.url.rstrip("/").removesuffix(self.API_PATH)

    @property
    def origin(self) -> object:
        return self.base_url

    def tls_context(self) -> ssl.SSLContext | None:
        return ssl.create_default_context(cadata=self.tls_ca) if self.tls_ca else None


def _is_address(url: str) -> bool:
    with suppress(httpx2.InvalidURL):
        return bool(web_url(url) and not {"?", "#"} & set(url) and httpx2.URL(url).host)
    return False


class NotFound(SourceFailure):
    pass


class EngineApi:
    """Decodes only the members that an answer's type declares, so payloads go no further than here."""

    def __init__(
        self, name: str, settings: HttpSettings, sign_in: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        """`sign_in` is called when a request is refused. It sets `headers`, and the request goes again."""
        self._name, self._base_url, self._sign_in = name, settings.base_url, sign_in
        self._pause, self._next_request_at = 1 / settings.requests_per_second, 0.0
        self._clock_ahead_by = 0
        self._client = httpx2.AsyncClient(
            timeout=_TIMEOUT_SECONDS, verify=settings.tls_context() or True, trust_env=False
        )
        self.headers = self._client.headers
        self.headers["User-Agent"] = "runglass"
        if settings.token:
            self.headers["Authorization"] = f"Bearer {settings.token}"
        elif settings.username and settings.password:
            pair = f"{settings.username}:{settings.password}"
            self.headers["Authorization"] = f"Basic {b64encode(pair.encode()).decode()}"

    def now(self) -> int:
        """By the server's clock, from the Date of its last answer. It is up to a second or two behind."""
        return instants.now() + self._clock_ahead_by

    async def get(self, path: str, shape: type[Answer], query: Mapping[str, Any] | None = None) -> Answer:
        given = {name: value for name, value in (query or {}).items() if value is not None}
        return await self._call("GET", path, shape, params=given)

    async def post(self, path: str, shape: type[Answer], body: object) -> Answer:
        headers = {"Content-Type": "application/json"}
        return await self._call("POST", path, shape, content=msgspec.json.encode(body), headers=headers)

    async def aclose(self) -> None:
        await self._client.aclose()

    async def _call(self, method: str, path: str, shape: type[Answer], **options: Any) -> Answer:
        response = await self._send(method, path, options)
        if response.status_code in _REFUSED and (sign_in := self._sign_in):
            self._sign_in = None  # its own requests may be refused
            try:
                await sign_in()
            finally:
                self._sign_in = sign_in
            response = await self._send(method, path, options)
        if not response.is_success:
            raise self._failure(response.status_code)
        try:
            return msgspec.json.decode(response.content, type=shape)
        except (msgspec.DecodeError, UnicodeError, RecursionError):  # their text may quote the answer
            raise SourceFailure(
                f"The answer is not what {self._name} gives. Check the source's url and the engine's version."
            ) from None

    async def _send(self, method: str, path: str, options: Mapping[str, Any]) -> httpx2.Response:
        """Waits out a rate limit here, as a step that failed would spend its requests again."""
        tries = 0
        while True:
            await asyncio.sleep(self._next_request_at - time.monotonic())
            self._next_request_at = time.monotonic() + self._pause
            tries += 1
            try:
                response = await self._client.request(method, self._base_url + path, **options)
            except (httpx2.RemoteProtocolError, httpx2.ReadError) as error:
                if tries == 1:  # the server may have closed an idle connection as we used it
                    continue
                raise self._unreachable(error) from None
            except httpx2.HTTPError as error:
                raise self._unreachable(error) from None
            with suppress(ValueError):
                date = parsedate_to_datetime(response.headers.get("Date", ""))
                self._clock_ahead_by = int(date.timestamp() * 1e6) - instants.now()
            if response.status_code != 429 or tries >= _TRIES_WHEN_LIMITED:
                return response
            asked = response.headers.get("Retry-After", "")
            wait = int(asked) if asked.isdecimal() else wait_after(tries)
            self._next_request_at += min(wait, LONGEST_WAIT_SECONDS)

    def _unreachable(self, error: httpx2.HTTPError) -> SourceFailure:
        if isinstance(error, httpx2.ReadTimeout):
            return SourceFailure(
                f"{self._name} did not answer within {_TIMEOUT_SECONDS} seconds. "
                "If that goes on, lower the source's page_size."
            )
        if "CERTIFICATE" in str(error).upper():
            return SourceFailure(f"{self._name}'s certificate is not trusted. Check the source's tls_ca.")
        return SourceFailure(f"{self._name} cannot be reached. Check that it is up, and the source's url.")

    def _failure(self, status: int) -> SourceFailure:
        answered = f"{self._name} answered with HTTP {status}."
        if status in _REFUSED:
            return SourceFailure(f"{answered} Check the source's credentials, and what they may read.")
        if status == 429:
            return SourceFailure(f"{answered} If that goes on, lower the source's requests_per_second.")
        if status >= 500:
            return SourceFailure(answered)
        kind = NotFound if status == 404 else SourceFailure
        return kind(f"{answered} Check the source's url, and the engine's version.")
