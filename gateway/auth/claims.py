"""Builds a grant from a verified token's claims, using the claim names in the settings."""

import re
from collections.abc import Mapping
from typing import cast

import msgspec

from ...core.access import Grant, Permission, is_namespace_name, is_namespace_pattern
from ...core.errors import Unauthenticated
from ...core.values import text_fault
from ..settings import AuthSettings, listed

MAX_SUBJECT_BYTES = 255
SUBJECT_RULE = f"1 to {MAX_SUBJECT_BYTES} bytes of Unicode text with no NUL"

_PERMISSIONS = {permission.value: permission for permission in Permission} | {
    "operator": Permission.READ,
    "hopskip-acl-admin": Permission.ADMIN,
}


def grant_from(claims: Mapping[str, object], settings: AuthSettings) -> Grant:
    subject = _find(claims, settings.subject_claim)
    if not isinstance(subject, str) or not is_storable_subject(subject):
        raise Unauthenticated(f"The token's '{settings.subject_claim}' claim must be {SUBJECT_RULE}.")
    default_namespace = _find(claims, settings.default_namespace_claim)
    if not isinstance(default_namespace, str | None):
        raise Unauthenticated(f"The token's '{settings.default_namespace_claim}' claim must be a string.")
    # A provider lists groups and roles that are meant for other services too.
    namespaces = _names(claims, settings.namespaces_claim, settings.namespace_prefix)
    scopes = _names(claims, settings.scope_claim, settings.scope_prefix)
    return Grant(
        subject,
        frozenset(filter(_is_grantable, namespaces)),
        frozenset(_PERMISSIONS[scope] for scope in scopes if scope in _PERMISSIONS),
        default_namespace or None,
        cast("float | None", claims.get("exp")),
    )


def is_storable_subject(subject: str) -> bool:
    return bool(subject) and not text_fault(subject, MAX_SUBJECT_BYTES)


def _is_grantable(namespace: str) -> bool:
    return bool(is_namespace_name(namespace) or is_namespace_pattern(namespace))


def _names(claims: Mapping[str, object], sources: str | tuple[str, ...], prefix: str) -> list[str]:
    names = [name for claim in listed(sources) for name in _entries(claims, claim)]
    return [name.removeprefix(prefix) for name in names if name.startswith(prefix)]


def _entries(claims: Mapping[str, object], claim: str) -> list[str]:
    try:
        value = msgspec.convert(_find(claims, claim), str | list[str] | None)
    except msgspec.ValidationError:
        raise Unauthenticated(f"The token's '{claim}' claim must be a string or a list of strings.") from None
    return value.split(" ") if isinstance(value, str) else value or []


def _find(claims: Mapping[str, object], path: str) -> object:
    """A dot may be part of a name (Auth0's URLs) or a step into an object (Keycloak's roles)."""
    if path in claims:
        return claims[path]
    for dot in re.finditer(r"\.", path):
        inner = claims.get(path[: dot.start()])
        if isinstance(inner, dict):
            found = _find(cast("dict[str, object]", inner), path[dot.end() :])
            if found is not None:
                return found
    return None
