"""Mints tokens that a verifier with the same settings accepts."""

import time
from collections.abc import Iterable, Mapping
from typing import Any

from joserfc import jwt

from ...core.access import Permission, check_namespace_name, is_namespace_pattern, matches
from ...core.errors import BadRequest, Misconfigured, quoted
from ..settings import AuthSettings, listed, setting_name
from .claims import BY_NAMESPACE_CLAIM, SUBJECT_RULE, is_storable_subject
from .keys import signing_key


def mint_token(
    settings: AuthSettings,
    *,
    namespaces: Iterable[str],
    permissions: Iterable[Permission | str],
    subject: str,
    ttl_seconds: int,
    default_namespace: str | None = None,
    by_namespace: Mapping[str, list[str]] | None = None,
) -> str:
    """`by_namespace` grants further namespaces, each with scopes of its own."""
    granted = list(dict.fromkeys(namespaces))
    _check_namespaces([*granted, *(by_namespace or ())], default_namespace)
    if not is_storable_subject(subject):
        raise BadRequest(f"The subject must be {SUBJECT_RULE}.", field="subject")
    key = signing_key(settings)
    if key is None:
        raise Misconfigured(
            "These settings hold only public keys, which cannot sign. Get a token from your identity "
            f"provider, or set {setting_name('auth.secret')} here and on the server."
        )
    now = int(time.time())
    namespaces_claim, scope_claim = listed(settings.namespaces_claim)[0], listed(settings.scope_claim)[0]
    claims: dict[str, Any] = {
        "sub": subject,
        settings.subject_claim: subject,
        settings.audience_claim: listed(settings.audience)[0],
        "iat": now,
        "exp": now + ttl_seconds,
        namespaces_claim: [settings.namespace_prefix + name for name in granted],
    }
    scopes = [settings.scope_prefix + Permission(name) for name in dict.fromkeys(permissions)]
    if scope_claim == namespaces_claim:
        claims[scope_claim] += scopes
    else:
        claims[scope_claim] = scopes if " " in settings.scope_prefix else " ".join(scopes)
    if by_namespace:
        claims[BY_NAMESPACE_CLAIM] = by_namespace
    if default_namespace is not None:
        claims[settings.default_namespace_claim] = default_namespace
    if settings.expected_issuer:
        claims["iss"] = settings.expected_issuer
    return jwt.encode({"alg": "HS256"}, claims, key)


def _check_namespaces(granted: list[str], default: str | None) -> None:
    for name in granted:
        if "*" not in name:
            check_namespace_name(name)
        elif not is_namespace_pattern(name):
            raise BadRequest(
                f"{quoted(name)} is not a pattern: write the start of a namespace name and then one '*', "
                "such as 'prod-*'.",
                field="namespace",
            )
    if default is None:
        return
    check_namespace_name(default)
    if not any(matches(each, default) for each in granted):
        raise BadRequest(
            f"The default namespace {quoted(default)} must be one that the token grants.",
            field="default_namespace",
        )
