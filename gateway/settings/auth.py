"""Declares the settings of tokens, and validates them."""

import re
from typing import Annotated

import msgspec

from ...core.errors import Misconfigured
from .section import Seconds, Section, Text, Texts, is_safe_for_keys
from .variables import setting_name

MIN_SECRET_BYTES = 32  # RFC 7518, section 3.2
# PEM, OpenSSH, JWK, and bare base64 by its RSA, EC or Edwards identifier (as Keycloak shows a key).
_KEY_PAIR_TEXT = re.compile(
    r'---- ?BEGIN |ssh-(rsa|dss|ed25519) |ecdsa-sha2-|"kty"'
    r"|BgkqhkiG9w0BAQ|CSqGSIb3DQEB|HKoZIzj0CAQ|ByqGSM49AgE|BQYDK2V"
)


class AuthSettings(Section, frozen=True):
    SECRETS = ("secret",)

    secret: str | None = None
    public_key: Text | None = None
    public_key_file: Text | None = None
    generated_key_file: Text | None = None
    oidc_issuer: Text | None = None
    jwks_url: Text | None = None
    jwks_refresh_seconds: Seconds = 300
    jwks_cooldown_seconds: Seconds = 10
    audience: Texts = "runglass"
    audience_claim: Text = "aud"
    accept_id_tokens: bool = False
    issuer: Text | None = None
    leeway_seconds: Annotated[int, msgspec.Meta(ge=0, le=300)] = 30
    subject_claim: Text = "sub"
    namespaces_claim: Texts = "namespaces"
    default_namespace_claim: Text = "default_namespace"
    scope_claim: Texts = "scope"
    namespace_prefix: str = ""
    scope_prefix: str = ""

    def __post_init__(self) -> None:
        if self.secret is not None:
            _check_secret(self.secret)
        for one, other in (("public_key", "public_key_file"), ("oidc_issuer", "jwks_url")):
            if getattr(self, one) and getattr(self, other):
                raise Misconfigured(
                    f"Set {setting_name(f'auth.{one}')} or {setting_name(f'auth.{other}')}, not both."
                )
        for key, url in (("auth.oidc_issuer", self.oidc_issuer), ("auth.jwks_url", self.jwks_url)):
            if url is not None and not is_safe_for_keys(url):
                raise Misconfigured(
                    f"{setting_name(key)} must be an https:// URL with no user name or password. "
                    "Plain http:// is allowed on loopback only."
                )
        if self.jwks_url and not self.issuer:
            raise Misconfigured(
                f"{setting_name('auth.jwks_url')} needs {setting_name('auth.issuer')}, as a provider may "
                "sign for all of its customers with the same keys."
            )
        if self.issuer and self.uses_generated_key:
            raise Misconfigured(
                f"{setting_name('auth.issuer')} is set, but no key to verify its tokens with. To discover "
                f"the keys, set {setting_name('auth.oidc_issuer')} instead."
            )

    @property
    def uses_generated_key(self) -> bool:
        return not any((self.secret, self.public_key, self.public_key_file, self.oidc_issuer, self.jwks_url))

    @property
    def expected_issuer(self) -> str | None:
        return self.issuer or self.oidc_issuer


def _check_secret(secret: str) -> None:
    name = setting_name("auth.secret")
    if _KEY_PAIR_TEXT.search(secret):
        raise Misconfigured(
            f"{name} holds one half of a key pair, not a shared secret. "
            f"Give a public key as {setting_name('auth.public_key')}."
        )
    check_length(secret, name)


def check_length(secret: str, name: str) -> None:
    if len(secret.encode(errors="replace")) < MIN_SECRET_BYTES:
        raise Misconfigured(
            f"{name} must be at least {MIN_SECRET_BYTES} bytes long. Make one with: openssl rand -hex 32"
        )
