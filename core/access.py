"""Who may do what, and where. A store opens only for a `Scope`, and only a `Grant` makes one."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from enum import StrEnum

from .errors import Forbidden, InvalidQuery, quoted

EVERY_NAMESPACE = "*"
is_namespace_name = re.compile(r"[a-z0-9._-]{1,128}").fullmatch
is_namespace_pattern = re.compile(r"[a-z0-9._-]{0,127}\*").fullmatch  # `*`, or a prefix such as `prod-*`


class Permission(StrEnum):
    READ = "read"
    INGEST = "ingest"
    EDIT = "edit"
    ADMIN = "admin"
    TIER_VALUES = "tiers:values"


_PART_OF_ADMIN = (Permission.READ, Permission.EDIT)


def matches(name_or_pattern: str, namespace: str) -> bool:
    is_pattern = name_or_pattern.endswith("*")
    return namespace.startswith(name_or_pattern[:-1]) if is_pattern else namespace == name_or_pattern


def check_namespace_name(name: str) -> str:
    if not is_namespace_name(name):
        raise InvalidQuery(
            f"{quoted(name)} is not a namespace name: use 1 to 128 lower-case letters, digits, "
            "'.', '_' or '-'.",
            field="namespace",
        )
    return name


@dataclass(frozen=True, slots=True)
class Grant:
    """What a verified token allows."""

    subject: str
    namespaces: frozenset[str]  # names and patterns
    permissions: frozenset[Permission]
    default_namespace: str | None = None
    expires_at: float | None = field(default=None, compare=False)  # in seconds since the epoch
    # If namespaces differ in their permissions: each name or pattern, with each permission that holds there.
    by_namespace: frozenset[tuple[str, Permission]] = frozenset()

    @classmethod
    def for_operator(cls, subject: str) -> "Grant":
        """Whoever runs a local command can already open the database, so they may do anything."""
        return cls(subject, frozenset({EVERY_NAMESPACE}), frozenset(Permission))

    def covers(self, namespace: str) -> bool:
        return namespace in self.namespaces or any(matches(each, namespace) for each in self.namespaces)

    def can_read(self, namespace: str) -> bool:
        return self.covers(namespace) and self._within(namespace)._has(Permission.READ)

    def require(self, permission: Permission) -> None:
        if not self._has(permission):
            raise Forbidden(f"This needs a token with the scope '{permission}'.", scope=permission.value)

    def scope(self, namespace: str | None, permission: Permission = Permission.READ) -> "Scope":
        """Only the token is consulted, so a refusal does not reveal whether the namespace exists."""
        self.require(permission)
        name = self._implied_namespace() if namespace is None else namespace
        if not self.covers(name):
            raise Forbidden("The token does not grant this namespace.", field="namespace")
        there = self._within(name)
        there.require(permission)
        return Scope(check_namespace_name(name), there)

    def _has(self, permission: Permission) -> bool:
        implied = permission in _PART_OF_ADMIN and Permission.ADMIN in self.permissions
        return implied or permission in self.permissions

    def _within(self, namespace: str) -> "Grant":
        if not self.by_namespace:
            return self
        held = frozenset(permission for each, permission in self.by_namespace if matches(each, namespace))
        return replace(self, permissions=held)

    def check_pattern(self, pattern: str) -> str:
        """Refuses a pattern that can match nothing that the token grants."""
        if not any(matches(pattern, each.rstrip("*")) or matches(each, pattern) for each in self.namespaces):
            raise Forbidden("The token grants no namespace that matches this pattern.", field="namespaces")
        return pattern

    def expand(self, names: Collection[str], known: Collection[str]) -> list[str]:
        """Replaces each pattern with its matches among the `known` namespaces and those granted by name."""
        granted = sorted(filter(self.can_read, filter(is_namespace_name, {*known, *self.namespaces})))
        patterns = list(filter(is_namespace_pattern, names))
        found = [name for name in names if name not in patterns]
        found += (each for each in granted if any(matches(pattern, each) for pattern in patterns))
        if patterns and not found:  # a name that is granted and that nobody has written to reads as empty
            prefixes = (each.rstrip("*") or "none" for each in (*patterns, *self.namespaces))
            return [name for name in prefixes if self.can_read(name) and matches(patterns[0], name)][:1]
        return found

    def _implied_namespace(self) -> str:
        if self.default_namespace is not None:
            return self.default_namespace
        if not self.namespaces:
            raise Forbidden("The token grants no namespace.", field="namespace")
        if len(self.namespaces) > 1 or any(map(is_namespace_pattern, self.namespaces)):
            raise InvalidQuery(
                "Give a namespace: the token grants several and names no default.",
                field="namespace",
                missing="namespace",
            )
        return next(iter(self.namespaces))


@dataclass(frozen=True, slots=True)
class Scope:
    """One namespace that a caller is authorised to use."""

    namespace: str
    grant: Grant
