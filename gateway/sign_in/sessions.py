"""Starts, renews and ends a browser's session."""

import logging
import secrets
import time
from collections.abc import Mapping
from typing import Any

from ...core.access import is_namespace_name
from ...core.errors import Forbidden, Unauthenticated, Unavailable, quoted
from ..auth import mint_token
from ..auth.claims import grant_from, scopes_by_namespace
from ..auth.discovery import FetchFailed
from ..settings import AuthSettings
from .cookies import Access, Attempt, Cookies, CookieTooLarge, Session, SignOutHint
from .provider import Provider

log = logging.getLogger(__name__)

TOKEN_SECONDS = 300  # so a user who loses a group, or signs out, keeps its access for no longer
RENEW_SECONDS = 60  # the page asks for a new token a little later than this before the end
ATTEMPT_SECONDS = 900


class UnknownAttempt(Exception):
    """This browser did not start the sign-in that is being finished, or started it too long ago."""


class Sessions:
    def __init__(self, settings: AuthSettings, provider: Provider, cookies: Cookies, public_url: str) -> None:
        self._settings, self._provider, self._cookies = settings, provider, cookies
        self._console_url, self._redirect_uri = f"{public_url}/", f"{public_url}/auth/callback"

    async def begin(self) -> str:
        """Returns the provider's page."""
        state = secrets.token_urlsafe(16)
        attempt = Attempt(time.time() + ATTEMPT_SECONDS, secrets.token_urlsafe(16), secrets.token_urlsafe(32))
        url = await self._provider.sign_in_url(self._redirect_uri, state, attempt)
        self._cookies.set(attempt, state)
        return url

    async def finish(self, answer: Mapping[str, str]) -> None:
        state = answer.get("state", "")
        if (attempt := self._cookies.get(Attempt, state)) is None:
            raise UnknownAttempt
        self._cookies.delete(Attempt, state)
        tokens = await self._provider.redeem(answer, self._redirect_uri, attempt)
        claims = await self._provider.claims(tokens, nonce=attempt.nonce)
        now = time.time()
        ends_at = now + self._settings.session_hours * 3600
        if not tokens.refresh_token:
            log.warning("The identity provider gave no refresh token, so the session ends with the ID token.")
            ends_at = min(ends_at, claims["exp"])
        valid_until = now + TOKEN_SECONDS if tokens.refresh_token else ends_at
        access = self._access(claims)
        self._cookies.set(Session(ends_at, claims["sub"], access, valid_until, tokens.refresh_token))
        try:
            self._cookies.set(SignOutHint(ends_at, tokens.id_token or ""))
        except CookieTooLarge:  # the provider then asks who is signing out
            self._cookies.delete(SignOutHint)

    async def token(self) -> tuple[str, int, Access] | None:
        """Returns a token for the API, the seconds that it lasts and its user, if there is a session."""
        if (session := self._cookies.get(Session)) is None:
            return None
        if session.refresh_token and session.valid_until - time.time() < RENEW_SECONDS:
            await self._renew(session, session.refresh_token)
        seconds = min(int(min(session.valid_until, session.ends_at) - time.time()), TOKEN_SECONDS)
        if seconds < 2:  # its times are rounded down
            return None
        token = mint_token(
            self._settings,
            namespaces=(),
            permissions=(),
            by_namespace=session.access.scopes_by_namespace,
            subject=session.access.subject,
            default_namespace=session.access.default_namespace,
            ttl_seconds=seconds,
        )
        return token, seconds, session.access

    async def end(self) -> str | None:
        """Returns the provider's page for signing out, if it has one."""
        session, hint = self._cookies.get(Session), self._cookies.get(SignOutHint)
        self._forget()
        if session is None:
            return None
        if session.refresh_token:
            try:
                await self._provider.revoke(session.refresh_token)
            except (FetchFailed, Unauthenticated) as error:
                log.warning("Cannot revoke a refresh token at the identity provider: %s", error)
        return await self._provider.sign_out_url(self._console_url, hint.id_token if hint else None)

    async def _renew(self, session: Session, refresh_token: str) -> None:
        try:
            tokens = await self._provider.refresh(refresh_token)
            session.refresh_token = tokens.refresh_token or refresh_token
            claims = await self._provider.claims(tokens, subject=session.provider_subject)
            session.access, session.valid_until = self._access(claims), time.time() + TOKEN_SECONDS
        except (Unauthenticated, Forbidden):
            self._forget()
            raise
        except (FetchFailed, Unavailable):
            self._cookies.set(session)  # the provider may have replaced the refresh token already
            raise
        self._cookies.set(session)

    def _forget(self) -> None:
        self._cookies.delete(Session)
        self._cookies.delete(SignOutHint)

    def _access(self, claims: Mapping[str, Any]) -> Access:
        grant = grant_from(claims, self._settings, is_from_provider=True)
        if not (scopes := scopes_by_namespace(grant)):
            raise Forbidden(
                f"Nothing is granted to {quoted(grant.subject)}, whose claims are: {_names(claims)}."
            )
        default = grant.default_namespace or ""
        names = (claims.get(name) for name in ("name", "preferred_username", "email"))
        return Access(
            grant.subject,
            scopes,
            default if is_namespace_name(default) and grant.can_read(default) else None,
            next((name[:100] for name in names if name and isinstance(name, str)), grant.subject),
        )


def _names(claims: Mapping[str, Any]) -> str:
    return ", ".join(quoted(name) for name in sorted(claims))
