"""Keeps a sign-in's state in the browser, encrypted and authenticated with a key derived from ours."""

import hmac
import re
import secrets
import time
from typing import Any, ClassVar, Literal, TypeVar
from urllib.parse import urlsplit

import msgspec
from joserfc import jwe, jwk
from starlette.requests import Request
from starlette.responses import Response

from ..auth.keys import signing_key
from ..settings import AuthSettings

MAX_COOKIE_BYTES = 4_000  # browsers drop one whose name and value pass 4,096
_SUFFIX = re.compile(r"[A-Za-z0-9_-]+")
_HEADER = {"alg": "dir", "enc": "A256GCM", "zip": "DEF"}


class Cookie(msgspec.Struct, array_like=True):
    NAME: ClassVar[str]
    PATH: ClassVar[str] = "/auth"
    SAME_SITE: ClassVar[Literal["lax", "strict"]] = "strict"

    ends_at: float


class Attempt(Cookie):
    """One for each `state`, so that several tabs can sign in at once."""

    NAME = "runglass-attempt-"
    SAME_SITE = "lax"  # the provider's site sends the browser back

    nonce: str
    code_verifier: str


class Access(msgspec.Struct, array_like=True):
    """What the provider last said of the user, as the settings map it."""

    subject: str
    scopes_by_namespace: dict[str, list[str]]
    default_namespace: str | None
    display_name: str


class Session(Cookie):
    NAME = "runglass-session"

    provider_subject: str
    access: Access
    valid_until: float
    refresh_token: str | None
    # What decided the access and was in the last full ID token alone, by the claims' paths.
    id_token_claims: dict[str, Any] = {}
    id_token_expires_at: float = 0
    id_token_had_name: bool = False
    id: str = msgspec.field(default_factory=secrets.token_urlsafe)


class SignOutHint(Cookie):
    """Apart from the session, because the two may not fit in one cookie."""

    NAME = "runglass-sign-out"
    PATH = "/auth/sign-out"

    id_token: str


class CookieTooLarge(Exception):
    pass


_Cookie = TypeVar("_Cookie", bound=Cookie)


class Cookies:
    def __init__(self, request: Request, settings: AuthSettings, public_url: str) -> None:
        self._request, self._settings = request, settings
        address = urlsplit(public_url)
        self._prefix, self._is_secure = address.path, address.scheme == "https"
        self._changes = Response()

    def get(self, kind: type[_Cookie], suffix: str = "") -> _Cookie | None:
        """Returns None for one that is missing, expired, altered or made under other settings."""
        name = self._name(kind, suffix)
        try:
            plain = jwe.decrypt_compact(
                self._request.cookies[name], self._key(name), ["dir", "A256GCM", "DEF"]
            )
            cookie = msgspec.json.decode(plain.plaintext or b"", type=kind)
        except Exception:  # joserfc lets TypeError, RecursionError and more escape on odd headers
            return None
        return cookie if time.time() < cookie.ends_at else None

    def set(self, cookie: Cookie, suffix: str = "") -> None:
        name = self._name(type(cookie), suffix)
        value = jwe.encrypt_compact(dict(_HEADER), msgspec.json.encode(cookie), self._key(name))
        if len(name) + len(value) > MAX_COOKIE_BYTES:
            raise CookieTooLarge
        self._write(type(cookie), name, value, int(cookie.ends_at - time.time()))

    def delete(self, kind: type[Cookie], suffix: str = "") -> None:
        self._write(kind, self._name(kind, suffix), "", 0)

    def keep_newest(self, kind: type[Cookie], most: int) -> None:
        """Deletes the other cookies of a kind that has one for each suffix."""
        prefix = self._name(kind, "")
        suffixes = (name.removeprefix(prefix) for name in self._request.cookies if name.startswith(prefix))
        held = ((self.get(kind, each), each) for each in suffixes if _SUFFIX.fullmatch(each))
        for _, suffix in sorted(held, key=lambda each: -each[0].ends_at if each[0] else 0)[most:]:
            self.delete(kind, suffix)

    def add_to(self, response: Response) -> None:
        for header in self._changes.headers.getlist("set-cookie"):
            response.headers.append("set-cookie", header)

    def _write(self, kind: type[Cookie], name: str, value: str, seconds: int) -> None:
        path, secure = self._prefix + kind.PATH, self._is_secure
        self._changes.set_cookie(
            name, value, seconds, path=path, secure=secure, httponly=True, samesite=kind.SAME_SITE
        )

    def _name(self, kind: type[Cookie], suffix: str) -> str:
        return ("__Secure-" if self._is_secure else "") + kind.NAME + suffix

    def _key(self, name: str) -> jwk.OctKey:
        """The name is part of the key, so no cookie can stand in for another."""
        secret = signing_key(self._settings)
        assert secret is not None  # settings with a client always have one
        purpose = msgspec.json.encode(
            ["cookie", name, self._settings.expected_issuer, self._settings.client_id]
        )
        return jwk.OctKey.import_key(hmac.digest(secret.raw_value, purpose, "sha256"))
