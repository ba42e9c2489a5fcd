"""Verifies an `Authorization` header and returns its grant. No error message quotes the token."""

import time
from contextlib import suppress
from typing import Any, NamedTuple, cast

import msgspec
from cachetools import FIFOCache
from joserfc import jws, jwt
from joserfc.errors import ClaimError, ExpiredTokenError, JoseError, MissingClaimError

from ...core.access import Grant
from ...core.errors import Unauthenticated
from ..http.bearer import bearer_token
from ..settings import AuthSettings, listed
from .claims import grant_from
from .keys import PUBLIC_KEY_ALGORITHMS, TrustedKey, local_keys
from .provider_keys import ProviderKeys
from .token_kinds import ID_TOKEN, other_kind

_MALFORMED = "The token is not a well-formed JWT."
_CLAIM_PROBLEMS = {
    "iss": "The token comes from another issuer: check its 'iss' claim.",
    "nbf": "The token is not valid yet: check its 'nbf' claim and the clocks.",
    "iat": "The token is not valid yet: check its 'iat' claim and the clocks.",
}


class _Header(msgspec.Struct):
    alg: str
    kid: str | None = None
    typ: str | None = None


class _Verified(NamedTuple):
    grant: Grant
    expires_at: float
    key: TrustedKey
    header: _Header


class _Signatures(jws.JWSRegistry):
    max_header_length = 8192  # room for a certificate chain
    max_signature_length = 2048  # room for RSA-8192

    def get_alg(self, name: str) -> Any:
        # Each key pins its algorithms. The base class warns on "EdDSA", which providers still send.
        return self.algorithms[name]


_SIGNATURES = _Signatures(strict_check_header=False)


class TokenVerifier:
    def __init__(self, settings: AuthSettings) -> None:
        self._settings = settings
        self._verified = FIFOCache[str, _Verified](4_096)
        self._local_keys = local_keys(settings)
        self._provider = ProviderKeys(settings) if settings.oidc_issuer or settings.jwks_url else None
        required: dict[str, jwt.ClaimsOption] = {name: {"essential": True} for name in ("sub", "exp")}
        if settings.expected_issuer:
            required["iss"] = {"essential": True, "value": settings.expected_issuer}
        self._claim_rules = jwt.JWTClaimsRegistry(None, settings.leeway_seconds, **required)
        # Leeway is for a token from a clock that runs ahead. It must not lengthen a token's life.
        self._expiry_rule = jwt.JWTClaimsRegistry(leeway=0)

    async def verify(self, authorization: str | None) -> Grant:
        token = bearer_token(authorization)
        known = self._verified.get(token)
        if known is not None and time.time() < known.expires_at and await self._still_trusts(known):
            return known.grant
        claims, key, header = await self._signed_claims(token)
        self._check_kind(claims, header)
        self._check(claims)
        self._check_audience(claims)
        grant = grant_from(claims, self._settings, is_from_provider=header.alg in PUBLIC_KEY_ALGORITHMS)
        self._verified[token] = _Verified(grant, claims["exp"], key, header)
        return grant

    async def provider_claims(self, token: str) -> tuple[dict[str, Any], str]:
        """Returns the claims and algorithm of a JWT that the provider signed. No claim is checked."""
        claims, _, header = await self._signed_claims(token)
        if header.alg not in PUBLIC_KEY_ALGORITHMS:
            raise Unauthenticated("The token is not signed by the identity provider.")
        return claims, header.alg

    async def _still_trusts(self, known: _Verified) -> bool:
        """Each fetch from the provider makes new keys, so a token is verified again after every one."""
        keys = self._local_keys
        if self._provider is not None and not any(key is known.key for key in keys):
            keys = await self._provider.matching(known.header.alg, known.header.kid)
        return any(key is known.key for key in keys)

    async def aclose(self) -> None:
        if self._provider is not None:
            await self._provider.aclose()

    async def _signed_claims(self, text: str) -> tuple[dict[str, Any], TrustedKey, _Header]:
        token, header = _parse(text)
        signer = _signer(token, [key for key in self._local_keys if key.fits(header.alg, header.kid)])
        if signer is None and self._provider is not None and header.alg in PUBLIC_KEY_ALGORITHMS:
            signer = _signer(token, await self._provider.matching(header.alg, header.kid))
        if signer is None:
            raise Unauthenticated("The token is not signed by a key that this server trusts.")
        try:
            return msgspec.json.decode(token.payload, type=dict[str, Any]), signer, header
        except (msgspec.DecodeError, ValueError, RecursionError):
            raise Unauthenticated(_MALFORMED) from None

    def _check_kind(self, claims: dict[str, Any], header: _Header) -> None:
        kind = other_kind(header.typ, claims, is_from_provider=header.alg in PUBLIC_KEY_ALGORITHMS)
        if kind is not None and not (kind == ID_TOKEN and self._settings.accept_id_tokens):
            raise Unauthenticated(f"This is {kind}. Send the access token instead.")

    def _check_audience(self, claims: dict[str, Any]) -> None:
        name = self._settings.audience_claim
        if (audience := claims.get(name)) is None:
            raise Unauthenticated(f"The token lacks a required claim: {name}.")
        audiences = cast("list[object]", audience) if isinstance(audience, list) else [audience]
        if not any(each in audiences for each in listed(self._settings.audience)):
            raise Unauthenticated(f"The token is meant for another audience: check its '{name}' claim.")

    def _check(self, claims: dict[str, Any]) -> None:
        try:
            self._claim_rules.validate(claims)
            self._expiry_rule.validate_exp(claims["exp"])
        except ExpiredTokenError:
            raise Unauthenticated("The token has expired.") from None
        except MissingClaimError as error:
            raise Unauthenticated(f"The token lacks a required claim: {error.claim}.") from None
        except ClaimError as error:
            problem = _CLAIM_PROBLEMS.get(error.claim, f"The token's '{error.claim}' claim is not valid.")
            raise Unauthenticated(problem) from None


def _parse(text: str) -> tuple[jws.CompactSignature, _Header]:
    try:
        token = jws.extract_compact(text.encode("ascii"), registry=_SIGNATURES)
        _SIGNATURES.check_header(token.headers())
        return token, msgspec.convert(token.headers(), _Header)
    except Exception:  # joserfc lets TypeError, RecursionError and more escape on odd headers
        raise Unauthenticated(_MALFORMED) from None


def _signer(token: jws.CompactSignature, keys: list[TrustedKey]) -> TrustedKey | None:
    for key in keys:
        with suppress(JoseError, ValueError):
            if jws.validate_compact(token, key.key, registry=_SIGNATURES):
                return key
    return None
