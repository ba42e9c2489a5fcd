"""Declares the settings of tokens, and validates them."""

import re
from typing import Annotated, cast
from urllib.parse import parse_qsl

import msgspec

from ...core.access import Permission, is_namespace_name, is_namespace_pattern
from ...core.errors import Misconfigured, quoted
from .section import Seconds, Section, Text, Texts, is_safe_for_keys, listed
from .variables import setting_name

MIN_SECRET_BYTES = 32  # RFC 7518, section 3.2
# PEM, OpenSSH, JWK, and bare base64 by its RSA, EC or Edwards identifier (as Keycloak shows a key).
_KEY_PAIR_TEXT = re.compile(
    r'---- ?BEGIN |ssh-(rsa|dss|ed25519) |ecdsa-sha2-|"kty"'
    r"|BgkqhkiG9w0BAQ|CSqGSIb3DQEB|HKoZIzj0CAQ|ByqGSM49AgE|BQYDK2V"
)
_OUR_PARAMETERS = re.compile(r"client_id|code_\w+|nonce|redirect_uri|response_\w+|scope|state|url")


class GrantRule(Section, frozen=True):
    """An `[[auth.grants]]` table. It applies to whoever has any one of its groups, roles or subjects."""

    namespaces: Texts
    scopes: Texts = "read"
    groups: Text | tuple[Text, ...] = ()
    roles: Text | tuple[Text, ...] = ()
    subjects: Text | tuple[Text, ...] = ()

    def __post_init__(self) -> None:
        if not (self.groups or self.roles or self.subjects):
            raise ValueError("A grant needs groups, roles or subjects")
        for name in listed(self.namespaces):
            if not (is_namespace_name(name) or is_namespace_pattern(name)):
                raise ValueError(f"{quoted(name)} is not a namespace name, a prefix such as prod-*, or *")
        for name in listed(self.scopes):
            if name not in list(Permission):
                raise ValueError(f"Unknown scope {quoted(name)}. Expected one of: {', '.join(Permission)}")


class AuthSettings(Section, frozen=True):
    SECRETS = ("secret", "client_secret")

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
    groups_claim: Texts = "groups"
    roles_claim: Texts = "roles"
    grants: tuple[GrantRule, ...] | str = ()  # a variable gives them as JSON
    client_id: Text | None = None
    client_secret: Text | None = None
    sign_in_scope: Text | None = None
    sign_in_parameters: str = ""
    session_hours: Annotated[float, msgspec.Meta(gt=0, le=720)] = 12

    def __post_init__(self) -> None:
        self._check_grants()
        self._check_sign_in()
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
        if self.issuer and self.uses_generated_key and not self.oidc_issuer:
            raise Misconfigured(
                f"{setting_name('auth.issuer')} is set, but no key to verify its tokens with. To discover "
                f"the keys, set {setting_name('auth.oidc_issuer')} instead."
            )

    def _check_grants(self) -> None:
        name = setting_name("auth.grants")
        if isinstance(self.grants, str):
            try:
                rules = msgspec.json.decode(self.grants, type=tuple[GrantRule, ...])
            except (msgspec.DecodeError, ValueError) as error:
                raise Misconfigured(f"{name} is not valid. {error}.") from None
            msgspec.structs.force_setattr(self, "grants", rules)
        if self.grants and not (self.oidc_issuer or self.jwks_url or self.public_key or self.public_key_file):
            raise Misconfigured(
                f"{name} applies to an identity provider's tokens. Set {setting_name('auth.oidc_issuer')}."
            )

    def _check_sign_in(self) -> None:
        for key, needed in (("client_id", "oidc_issuer"), ("client_secret", "client_id")):
            if getattr(self, key) and not getattr(self, needed):
                raise Misconfigured(f"{setting_name(f'auth.{key}')} needs {setting_name(f'auth.{needed}')}.")
        if self.sign_in_scope and "openid" not in self.sign_in_scope.split():
            raise Misconfigured(f"{setting_name('auth.sign_in_scope')} must include openid.")
        names = [name for name, _ in parse_qsl(self.sign_in_parameters)]
        if (self.sign_in_parameters and not names) or any(map(_OUR_PARAMETERS.fullmatch, names)):
            raise Misconfigured(
                f"Write {setting_name('auth.sign_in_parameters')} like prompt=consent&access_type=offline, "
                "without the parameters that Runglass sets, such as scope and redirect_uri."
            )

    @property
    def rules(self) -> tuple[GrantRule, ...]:
        return cast("tuple[GrantRule, ...]", self.grants)

    @property
    def uses_generated_key(self) -> bool:
        if self.client_id:  # whoever signs in gets tokens of our own
            return not self.secret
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
