"""Starts, renews and ends a browser's session."""

import logging
import math
import secrets
import time
from collections.abc import Mapping
from typing import Any

from ...backends.saved.signed_out import SignedOutSessions
from ...core.access import is_namespace_name
from ...core.errors import Forbidden, RunglassError, Unauthenticated, Unavailable, quoted
from ..auth import mint_token
from ..auth.claims import deciding_claims, grant_from, scopes_by_namespace
from ..auth.discovery import FetchFailed
from ..settings import AuthSettings
from .cookies import Access, Attempt, Cookies, CookieTooLarge, Session, SignOutHint
from .provider import Claims, Provider

log = logging.getLogger(__name__)

TOKEN_SECONDS = 300  # so a user who loses a group, or signs out, keeps its access for no longer
RENEW_SECONDS = 60  # the page asks for a new token a little later than this before the end
ATTEMPT_SECONDS = 900
MOST_ATTEMPTS = 5  # each has a cookie, and a server refuses a request that brings too many


class UnknownAttempt(Exception):
    """This browser did not start the sign-in that is being finished, or started it too long ago."""


class Sessions:
    def __init__(
        self,
        settings: AuthSettings,
        provider: Provider,
        cookies: Cookies,
        signed_out: SignedOutSessions,
        public_url: str,
    ) -> None:
        self._signed_out = signed_out
        self._settings, self._provider, self._cookies = settings, provider, cookies
        self._console_url, self._redirect_uri = f"{public_url}/", f"{public_url}/auth/callback"

    async def begin(self) -> str:
        """Returns the provider's page."""
        state = secrets.token_urlsafe(16)
        attempt = Attempt(time.time() + ATTEMPT_SECONDS, secrets.token_urlsafe(16), secrets.token_urlsafe(32))
        url = await self._provider.sign_in_url(self._redirect_uri, state, attempt)
        self._cookies.keep_newest(Attempt, MOST_ATTEMPTS - 1)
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
            ends_at = min(ends_at, claims.of_id_token["exp"])
        valid_until = now + TOKEN_SECONDS if tokens.refresh_token else ends_at
        access = self._access(claims.merged)
        session = Session(ends_at, claims.of_id_token["sub"], access, valid_until, tokens.refresh_token)
        self._note_id_token(session, claims)
        self._cookies.set(session)
        try:
            self._cookies.set(SignOutHint(ends_at, tokens.id_token or ""))
        except CookieTooLarge:  # the provider then asks who is signing out
            self._cookies.delete(SignOutHint)

    async def token(self) -> tuple[str, int, Access] | None:
        """Returns a token for the API, the seconds that it lasts and its user, if there is a session."""
        if (session := self._cookies.get(Session)) is None:
            return None
        if await self._signed_out.has(session.id):
            self._forget()
            raise Unauthenticated("The session's user has signed out.")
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
        try:
            await self._signed_out.add(session.id, math.ceil(session.ends_at * 1e6))
        except RunglassError as error:
            log.warning("Cannot record that a user signed out: %s", error)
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
            session.access = self._renewed_access(session, claims, has_id_token=bool(tokens.id_token))
            session.valid_until = time.time() + TOKEN_SECONDS
        except (Unauthenticated, Forbidden):
            self._forget()
            raise
        except (FetchFailed, Unavailable):
            self._cookies.set(session)  # the provider may have replaced the refresh token already
            raise
        self._cookies.set(session)

    def _renewed_access(self, session: Session, claims: Claims, has_id_token: bool) -> Access:
        """A renewal may bring no ID token, or one with nothing about the user.

        The last full one then stands until it expires. A full one that lacks the groups is believed, as
        providers drop the claim along with the last group.
        """
        if has_id_token and (_name_in(claims.of_id_token) or not session.id_token_had_name):
            self._note_id_token(session, claims)
            return self._access(claims.merged)
        fresh = deciding_claims(claims.merged, self._settings)
        earlier = {path: value for path, value in session.id_token_claims.items() if path not in fresh}
        session.id_token_claims = earlier  # a value that has been replaced must not come back later
        is_granting = earlier.keys() - {self._settings.subject_claim, "email", "email_verified"}
        if is_granting and time.time() >= session.id_token_expires_at:
            raise Unauthenticated("Only an ID token that has expired tells what the user may do.")
        return self._access({"name": session.access.display_name} | earlier | claims.merged)

    def _note_id_token(self, session: Session, claims: Claims) -> None:
        own, others = (deciding_claims(each, self._settings) for each in claims)
        session.id_token_claims = {path: value for path, value in own.items() if path not in others}
        session.id_token_expires_at = claims.of_id_token["exp"]
        session.id_token_had_name = _name_in(claims.of_id_token) is not None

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
        return Access(
            grant.subject,
            scopes,
            default if is_namespace_name(default) and grant.can_read(default) else None,
            _name_in(claims) or grant.subject,
        )


def _name_in(claims: Mapping[str, Any]) -> str | None:
    names = (claims.get(name) for name in ("name", "preferred_username", "email"))
    return next((name[:100] for name in names if name and isinstance(name, str)), None)


def _names(claims: Mapping[str, Any]) -> str:
    return ", ".join(quoted(name) for name in sorted(claims))
