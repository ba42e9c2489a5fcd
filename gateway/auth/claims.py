"""Builds a grant from a verified token's claims, using the claim names and the rules in the settings."""

import re
from collections.abc import Iterable, Mapping
from itertools import chain, product
from typing import cast

import msgspec

from ...core.access import Grant, Permission, is_namespace_name, is_namespace_pattern
from ...core.errors import Unauthenticated
from ...core.values import text_fault
from ..settings import AuthSettings, listed

MAX_SUBJECT_BYTES = 255
SUBJECT_RULE = f"1 to {MAX_SUBJECT_BYTES} bytes of Unicode text with no NUL"
BY_NAMESPACE_CLAIM = "runglass_scopes"

_Part = tuple[frozenset[str], frozenset[Permission]]  # each permission holds in each namespace
_PERMISSIONS = {permission.value: permission for permission in Permission} | {
    "operator": Permission.READ,
    "hopskip-acl-admin": Permission.ADMIN,
}


def grant_from(claims: Mapping[str, object], settings: AuthSettings, *, is_from_provider: bool) -> Grant:
    subject = _find(claims, settings.subject_claim)
    if not isinstance(subject, str) or not is_storable_subject(subject):
        raise Unauthenticated(f"The token's '{settings.subject_claim}' claim must be {SUBJECT_RULE}.")
    default_namespace = _find(claims, settings.default_namespace_claim)
    if not isinstance(default_namespace, str | None):
        raise Unauthenticated(f"The token's '{settings.default_namespace_claim}' claim must be a string.")
    # A provider lists groups and roles that are meant for other services too.
    own = _part(
        _names(claims, settings.namespaces_claim, settings.namespace_prefix),
        _names(claims, settings.scope_claim, settings.scope_prefix),
    )
    # Our own tokens hold all that they grant: one minted for reading must not gain its subject's rules.
    further = _ruled(claims, subject, settings) if is_from_provider else _listed_by_namespace(claims)
    expires_at = cast("float | None", claims.get("exp"))
    if not further:
        return Grant(subject, *own, default_namespace or None, expires_at)
    pairs = frozenset(pair for part in (own, *further) for pair in product(*part))
    namespaces, permissions = frozenset(n for n, _ in pairs), frozenset(p for _, p in pairs)
    return Grant(subject, namespaces, permissions, default_namespace or None, expires_at, pairs)


def scopes_by_namespace(grant: Grant) -> dict[str, list[str]]:
    """Returns the value of `BY_NAMESPACE_CLAIM` that grants the same."""
    scopes: dict[str, list[str]] = {}
    for name, permission in sorted(grant.by_namespace or product(grant.namespaces, grant.permissions)):
        scopes.setdefault(name, []).append(permission.value)
    return scopes


def deciding_claims(claims: Mapping[str, object], settings: AuthSettings) -> dict[str, object]:
    """Returns, by path, what `grant_from` needs of a provider's claims, without other services' entries."""
    ruled = {name for rule in settings.rules for name in (*listed(rule.groups), *listed(rule.roles))}

    def is_ours(path: str, entry: str) -> bool:
        is_namespace = path in listed(settings.namespaces_claim) and entry.startswith(
            settings.namespace_prefix
        )
        return is_namespace or path in listed(settings.scope_claim) or entry in ruled

    lists = (settings.groups_claim, settings.roles_claim, settings.namespaces_claim, settings.scope_claim)
    paths = [settings.subject_claim, settings.default_namespace_claim, "email", "email_verified"]
    found = {path: _find(claims, path) for path in chain(paths, *map(listed, lists))}
    return {
        path: [each for each in _texts(found[path]) if is_ours(path, each)]
        if isinstance(value, list)
        else value
        for path, value in found.items()
        if value is not None
    }


def _part(namespaces: Iterable[str], scopes: Iterable[str]) -> _Part:
    permissions = frozenset(_PERMISSIONS[scope] for scope in scopes if scope in _PERMISSIONS)
    return frozenset(filter(_is_grantable, namespaces)), permissions


def _ruled(claims: Mapping[str, object], subject: str, settings: AuthSettings) -> list[_Part]:
    def holds(wanted: str | tuple[str, ...], sources: str | tuple[str, ...]) -> bool:
        # A string is one name: "Site Admins" is not the group "Admins".
        held = (name for claim in listed(sources) for name in _texts(_find(claims, claim)))
        return bool(wanted) and not set(listed(wanted)).isdisjoint(held)

    # Some providers let a user enter any address. Cognito gives the flag as text.
    is_unverified = subject == claims.get("email") and claims.get("email_verified") in (False, "false")
    is_unverified &= subject != claims.get("sub")
    return [
        _part(listed(rule.namespaces), listed(rule.scopes))
        for rule in settings.rules
        if "*" in listed(rule.subjects)
        or (subject in listed(rule.subjects) and not is_unverified)
        or holds(rule.groups, settings.groups_claim)
        or holds(rule.roles, settings.roles_claim)
    ]


def _listed_by_namespace(claims: Mapping[str, object]) -> list[_Part]:
    try:
        scopes = msgspec.convert(claims.get(BY_NAMESPACE_CLAIM, {}), dict[str, list[str]])
    except msgspec.ValidationError:
        raise Unauthenticated(f"The token's '{BY_NAMESPACE_CLAIM}' claim is not valid.") from None
    return [_part([name], held) for name, held in scopes.items()]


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
    if isinstance(value, str):
        return value.split(" ")
    return value or []


def _texts(value: object) -> list[str]:
    """Another application's odd entry among the groups must not lock a user out."""
    entries = cast(list[object], value) if isinstance(value, list) else [value]
    return [each for each in entries if isinstance(each, str)]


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
