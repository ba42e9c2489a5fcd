"""Finds each configured source's engine by its kind, and checks the source's settings."""

import os
import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from importlib import import_module
from itertools import combinations
from types import ModuleType
from typing import Any

import msgspec

from ...core.access import check_namespace_name, is_namespace_pattern, matches
from ...core.errors import InvalidQuery, Misconfigured, quoted
from ...core.secrets import point_at_secrets, with_secrets
from ...core.section_names import check_section_name
from .follower import Follower, SourceSettings
from .group import Group

_ENGINES = "runglass.sources.engines"


@dataclass(frozen=True, slots=True)
class Source:
    name: str
    engine: type[Follower[Any, Any]]
    settings: SourceSettings
    table: Mapping[str, Any] = field(repr=False)
    # For a source whose namespace is a pattern: what finds its members, and the namespaces of other sources.
    group_type: type[Group[Any]] | None = None
    excluded: frozenset[str] = frozenset()
    group: Group[Any] | None = None  # for such a member

    @property
    def label(self) -> str:
        return f"{self.name}/{self.settings.namespace}" if self.group else self.name

    def fills(self, namespace: str) -> bool:
        return matches(self.settings.namespace, namespace) and namespace not in self.excluded

    def fresh_settings(self) -> SourceSettings:
        """Reads the files again, so that a renewed key or certificate needs no restart."""
        return _settings(self.name, self.engine, self.table)

    def member(self, group: Group[Any], source_namespace: str, namespace: str) -> "Source":
        table = {**self.table, "source_namespace": source_namespace, "namespace": namespace}
        return Source(self.name, self.engine, _settings(self.name, self.engine, table), table, group=group)


def configured_sources(tables: Mapping[str, Mapping[str, Any]]) -> list[Source]:
    sources = [_source(name, table) for name, table in tables.items()]
    for one, other in combinations(sources, 2):
        # Each source would close the other's open runs as vanished.
        ours, theirs = sorted((one.settings.namespace, other.settings.namespace), key=len)
        if ours == theirs or (one.group_type and other.group_type and matches(ours, theirs)):
            raise Misconfigured(
                f"sources.{one.name} and sources.{other.name} have the same namespace. Give each its own: "
                "one query can still cover both, with `namespaces`."
            )
    named = frozenset(source.settings.namespace for source in sources if not source.group_type)
    return [replace(source, excluded=named) if source.group_type else source for source in sources]


def engine_module(kind: str, place: str) -> ModuleType:
    modules = pkgutil.iter_modules(import_module(_ENGINES).__path__)
    known = {module.name.replace("_", "-"): module.name for module in modules}
    if kind not in known:
        raise Misconfigured(
            f"{place}: Unknown source kind {quoted(kind)}. Expected one of: {', '.join(sorted(known))}."
        )
    try:
        return import_module(f"{_ENGINES}.{known[kind]}")
    except ModuleNotFoundError as error:
        raise Misconfigured(
            f"{place.removesuffix('.kind')} needs the package {error.name}. "
            f"Install Runglass with its `{kind}` extra."
        ) from None


def _source(name: str, table: Mapping[str, Any]) -> Source:
    check_section_name("source", name)
    module = engine_module(str(table.get("kind", "")), f"sources.{name}.kind")
    settings = _settings(name, module.FOLLOWER, table)
    group_type = getattr(module, "GROUP", None)
    stars = str(table.get("source_namespace", "")).count("*") if group_type else 0
    if not stars and not (group_type and "*" in settings.namespace):
        try:
            check_namespace_name(settings.namespace)
        except InvalidQuery as error:
            raise Misconfigured(f"sources.{name} is not valid. {error.message}") from None
        return Source(name, module.FOLLOWER, settings, table)
    if stars != 1 or not is_namespace_pattern(settings.namespace):
        raise Misconfigured(
            f"sources.{name} is not valid. To follow many namespaces, put one * in source_namespace and "
            'end namespace with one, as in "prod-*".'
        )
    return Source(name, module.FOLLOWER, settings, table, group_type)


def _settings(name: str, engine: type[Follower[Any, Any]], table: Mapping[str, Any]) -> SourceSettings:
    values = dict(table)
    shape: type[SourceSettings] = engine.settings_type
    point_at_secrets(values, shape.SECRETS, f"sources.{name}")
    try:
        return msgspec.convert(with_secrets(values, os.environ), shape)
    except msgspec.ValidationError as error:  # msgspec names keys and types, never values
        raise Misconfigured(f"sources.{name} is not valid. {str(error).rstrip('.')}.") from None
