"""The calls to the identity provider, as its OpenID Connect client."""

import math
import time
from collections.abc import AsyncGenerator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Annotated, Any, NamedTuple, cast
from urllib.parse import parse_qsl

import httpx2
import msgspec
from authlib.common.errors import AuthlibBaseError
from authlib.common.urls import add_params_to_uri
from authlib.integrations.httpx_client import AsyncOAuth2Client
from authlib.oidc.core import CodeIDToken
from joserfc.errors import JoseError

from ...core.errors import Unauthenticated, quoted
from ..auth import TokenVerifier
from ..auth.discovery import FetchFailed, ProviderMetadata, discover, fetch_json, fetch_timeout
from ..settings import AuthSettings, is_loopback, listed
from .cookies import Attempt

_USUAL_SCOPES = ("profile", "email", "offline_access")
_KEYCLOAK_AUDIENCE = "account"  # of a token that is for no API in particular
_PASSING_ERRORS = ("server_error", "temporarily_unavailable", "slow_down", "too_many_requests")


class Metadata(ProviderMetadata):
    authorization_endpoint: str
    token_endpoint: str
    userinfo_endpoint: str | None = None
    revocation_endpoint: str | None = None
    end_session_endpoint: str | None = None
    scopes_supported: tuple[str, ...] = _USUAL_SCOPES
    token_endpoint_auth_methods_supported: tuple[str, ...] = ()
    authorization_response_iss_parameter_supported: bool = False


class Tokens(msgspec.Struct):
    # An HTTP library quotes a header that it cannot send, and its error would reach the log.
    access_token: Annotated[str, msgspec.Meta(pattern=r"\A[!-~]+\Z")]
    id_token: str | None = None
    refresh_token: str | None = None


class Claims(NamedTuple):
    """A provider may put groups and roles in the ID token, the user info or the access token."""

    of_id_token: dict[str, Any]  # only `sub`, if a renewal brought none
    others: dict[str, Any]

    @property
    def merged(self) -> dict[str, Any]:
        return self.others | self.of_id_token


class Provider:
    """Raises `FetchFailed` if the provider may do better later, and `Unauthenticated` if it will not."""

    def __init__(self, settings: AuthSettings, verifier: TokenVerifier) -> None:
        self._settings, self._verifier = settings, verifier
        self._metadata: Metadata | None = None
        self._fetched_at = -math.inf

    async def metadata(self) -> Metadata:
        is_old = time.monotonic() - self._fetched_at >= self._settings.jwks_refresh_seconds
        if self._metadata is None or is_old:
            async with fetch_timeout():
                self._metadata = await discover(self._settings, Metadata)
            self._fetched_at = time.monotonic()
        return self._metadata

    async def sign_in_url(self, redirect_uri: str, state: str, attempt: Attempt) -> str:
        metadata = await self.metadata()
        usual = ["openid", *(scope for scope in _USUAL_SCOPES if scope in metadata.scopes_supported)]
        async with self._client(metadata) as client:
            url, _ = client.create_authorization_url(
                metadata.authorization_endpoint,
                state,
                attempt.code_verifier,
                redirect_uri=redirect_uri,
                scope=self._settings.sign_in_scope or usual,
                nonce=attempt.nonce,
            )
        return add_params_to_uri(url, parse_qsl(self._settings.sign_in_parameters))

    async def redeem(self, answer: Mapping[str, str], redirect_uri: str, attempt: Attempt) -> Tokens:
        """Exchanges the code that the browser brought back."""
        metadata = await self.metadata()
        if "error" in answer or not answer.get("code"):
            raise Unauthenticated(f"The provider answered {quoted(answer.get('error', 'no code'))}.")
        names_itself = metadata.authorization_response_iss_parameter_supported or "iss" in answer
        if names_itself and answer.get("iss") != metadata.issuer:  # RFC 9207
            raise Unauthenticated("The answer comes from another issuer.")
        async with self._client(metadata) as client:
            tokens = await client.fetch_token(
                metadata.token_endpoint,
                grant_type="authorization_code",
                code=answer["code"],
                redirect_uri=redirect_uri,
                code_verifier=attempt.code_verifier,
            )
            return msgspec.convert(dict(tokens), Tokens)

    async def refresh(self, refresh_token: str) -> Tokens:
        metadata = await self.metadata()
        async with self._client(metadata) as client:
            tokens = await client.refresh_token(metadata.token_endpoint, refresh_token=refresh_token)
            return msgspec.convert(dict(tokens), Tokens)

    async def claims(self, tokens: Tokens, *, nonce: str | None = None, subject: str | None = None) -> Claims:
        """Gathers what is said of the user. A sign-in gives its nonce, and a renewal its subject."""
        identity = await self._id_claims(tokens, nonce) if tokens.id_token else {"sub": subject}
        if not identity["sub"]:
            raise Unauthenticated("The provider gave no ID token.")
        user_info = await self._user_info(tokens.access_token)
        if not (subject or identity["sub"]) == user_info.get("sub", identity["sub"]) == identity["sub"]:
            raise Unauthenticated("The provider's answers are about different users.")
        access: dict[str, Any] = {}
        with suppress(Unauthenticated):  # it need not be a JWT
            access, _ = await self._verifier.provider_claims(tokens.access_token)
        is_same_user = (access.get("iss"), access.get("sub")) == (
            self._settings.expected_issuer,
            identity["sub"],
        )
        return Claims(identity, (access if is_same_user and self._is_for_us(access) else {}) | user_info)

    async def revoke(self, refresh_token: str) -> None:
        metadata = await self.metadata()
        if url := metadata.revocation_endpoint:
            async with self._client(metadata) as client:
                answer = await client.revoke_token(url, refresh_token, token_type_hint="refresh_token")
                answer.raise_for_status()
        else:
            raise FetchFailed("it has no revocation_endpoint")

    async def sign_out_url(self, return_to: str, id_token: str | None) -> str | None:
        url = (await self.metadata()).end_session_endpoint
        parameters = {"client_id": self._settings.client_id or "", "post_logout_redirect_uri": return_to}
        return url and add_params_to_uri(url, parameters | ({"id_token_hint": id_token} if id_token else {}))

    def _is_for_us(self, access: Mapping[str, Any]) -> bool:
        """The roles in a token for another API are that API's."""
        given: Any = access.get("aud") or _KEYCLOAK_AUDIENCE
        ours = (*listed(self._settings.audience), self._settings.client_id, _KEYCLOAK_AUDIENCE)
        return any(
            each in ours for each in (cast(list[object], given) if isinstance(given, list) else [given])
        )

    async def _id_claims(self, tokens: Tokens, nonce: str | None) -> dict[str, Any]:
        claims, algorithm = await self._verifier.provider_claims(tokens.id_token or "")
        expected = {
            "client_id": self._settings.client_id,
            "nonce": nonce,
            "access_token": tokens.access_token,
        }
        issuer: Any = {"iss": {"essential": True, "value": self._settings.expected_issuer}}
        try:
            checked = CodeIDToken(claims, {"alg": algorithm}, issuer, expected)
            checked.validate(leeway=self._settings.leeway_seconds)
        except JoseError as error:
            raise Unauthenticated(f"The ID token is not valid: {error.description}.") from None
        return claims

    async def _user_info(self, access_token: str) -> dict[str, Any]:
        url = (await self.metadata()).userinfo_endpoint
        try:
            async with fetch_timeout():
                return await fetch_json(url, dict[str, Any], access_token) if url else {}
        except FetchFailed as error:
            if error.status in (400, 401, 403):  # an access token for another API does not open it
                return {}
            raise

    @asynccontextmanager
    async def _client(self, metadata: Metadata) -> AsyncGenerator[AsyncOAuth2Client]:
        methods, secret = metadata.token_endpoint_auth_methods_supported, self._settings.client_secret
        only_posts = "client_secret_post" in methods and "client_secret_basic" not in methods
        method = "client_secret_post" if secret and only_posts else None
        try:
            async with (
                fetch_timeout(),
                AsyncOAuth2Client(
                    self._settings.client_id,
                    secret,
                    token_endpoint_auth_method=method,
                    revocation_endpoint_auth_method=method,
                    code_challenge_method="S256",
                    trust_env=not is_loopback(metadata.token_endpoint),
                ) as client,
            ):
                yield client
        except AuthlibBaseError as error:  # its description may quote a token
            failure = FetchFailed if error.error in _PASSING_ERRORS else Unauthenticated
            raise failure(f"The provider answered {quoted(str(error.error))}.") from None
        except (httpx2.HTTPError, ValueError) as error:
            raise FetchFailed(f"a call to it gave {type(error).__name__}") from None
