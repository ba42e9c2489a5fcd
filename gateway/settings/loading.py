"""Gathers settings from the TOML file and the environment."""

import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

import msgspec

from ...core.errors import Misconfigured, did_you_mean, quoted
from ...core.secrets import Pointer, point_at_secrets, spellings, with_secrets
from ..quotas.policy import QuotaPolicy
from .auth import AuthSettings
from .folders import (
    default_database_file,
    default_database_url,
    default_key_file,
    default_replica_folder,
    make_private_folder,
    url_path,
)
from .section import Section
from .sections import (
    BackendSettings,
    ChannelSettings,
    MonitorSettings,
    NamespaceSettings,
    OperationsSettings,
    ReplicaSettings,
    ServerSettings,
    Settings,
)
from .variables import CONFIG_VARIABLE, DATA_DIR_VARIABLE, TOKEN_VARIABLE, URL_VARIABLE, VARIABLES

_T = TypeVar("_T")

# An empty secret or URL is a failed shell substitution, and an empty list of origins closes CORS.
_MEANINGFUL_WHEN_EMPTY = {"auth.secret", "backends.main.url", "server.cors_origins"}
_ONE_OR_SEVERAL = {
    "auth.audience",
    "auth.namespaces_claim",
    "auth.scope_claim",
    "auth.groups_claim",
    "auth.roles_claim",
}
_RELATIVE_SQLITE_URL = re.compile(r"(sqlite(?:\+\w+)?:///)(?!/|[A-Za-z]:[/\\]|:memory:|file:|\?)(.+)")
_SECTIONS: dict[str, type[Section]] = {
    "backends": BackendSettings,
    "namespaces": NamespaceSettings,
    "server": ServerSettings,
    "auth": AuthSettings,
    "operations": OperationsSettings,
    "replica": ReplicaSettings,
    "monitors": MonitorSettings,
    "channels": ChannelSettings,
}
_NAMED_SECTIONS = ("backends", "namespaces", "channels")
_WHOLE_SECTIONS: dict[str, Any] = {"quotas": QuotaPolicy, "sources": dict[str, dict[str, Any]]}


def load_settings(environ: Mapping[str, str] = os.environ) -> Settings:
    tables = _gather(environ)
    for _, _, table in _tables_in(tables):
        table.update(with_secrets(table, environ))
    for name, channel in tables.get("channels", {}).items():
        if missing := [key for key in ("url", "namespaces") if key not in channel]:
            raise Misconfigured(f"The channel {quoted(name)} needs {' and '.join(missing)}.")
    backends: dict[str, dict[str, Any]] = tables.get("backends") or {"main": {}}
    for name, backend in backends.items():
        if "url" not in backend:
            # Beside other backends, a new file would more likely hide a URL that was left out.
            file = default_database_file(environ)
            if name != "main" or (len(backends) > 1 and not file.exists()):
                raise Misconfigured(f"The backend {quoted(name)} needs a url.")
            make_private_folder(file.parent)
            backend["url"] = default_database_url(environ)
    tables.setdefault("replica", {}).setdefault("folder", str(default_replica_folder(environ)))
    return msgspec.convert(tables | {"backends": backends}, Settings)


def load_auth_settings(environ: Mapping[str, str] = os.environ) -> AuthSettings:
    """Loads only the auth section, so that no folder is made for a database."""
    return msgspec.convert(with_secrets(_gather(environ)["auth"], environ), AuthSettings)


def _gather(environ: Mapping[str, str]) -> dict[str, Any]:
    """Returns the file's tables with the environment's overrides. An error names a bad value's origin."""
    file = environ.get(CONFIG_VARIABLE)
    tables = _read_file(Path(os.path.expanduser(file))) if file else {}
    _refuse_unknown_variables(environ, tables)
    for place, section, table in _tables_in(tables):
        point_at_secrets(table, section.SECRETS, place)
    for variable, key in VARIABLES.items():
        if (value := _variable(environ, variable, key)) is not None:
            *path, name = key.split(".")
            table = tables
            for step in path:
                table = table.setdefault(step, {})
            table[name] = value
    tables.setdefault("auth", {}).setdefault("generated_key_file", default_key_file(environ))
    return tables


def _refuse_unknown_variables(environ: Mapping[str, str], tables: dict[str, Any]) -> None:
    """A mistyped variable would leave a default in force, such as a local database or no issuer check."""
    known = {CONFIG_VARIABLE, DATA_DIR_VARIABLE, TOKEN_VARIABLE, URL_VARIABLE, *VARIABLES}
    for variable, key in VARIABLES.items():
        section, *_, name = key.split(".")
        if name in _SECTIONS[section].SECRETS:
            known.add(f"{variable}_FILE")
    named = [value for table in _every_table(tables) for key, value in table.items() if key.endswith("_env")]
    # Kubernetes gives a pod such variables for each service, and one is likely to be named after us.
    services = [name.removesuffix("SERVICE_HOST") for name in environ if name.endswith("_SERVICE_HOST")]
    foreign = ("RUNGLASS_TEST_", *(service + part for service in services for part in ("SERVICE_", "PORT")))
    for variable in sorted(environ.keys() - known):
        if variable.startswith("RUNGLASS_") and not variable.startswith(foreign) and variable not in named:
            hint = did_you_mean(variable, known) or " Unset it."
            raise Misconfigured(f"The variable {quoted(variable)} is not a setting.{hint}")


def _variable(environ: Mapping[str, str], variable: str, key: str) -> object:
    path = key.split(".")
    section, name = _SECTIONS[path[0]], path[-1]
    text = environ.get(variable)
    if name in section.SECRETS and (file := environ.get(f"{variable}_FILE")):
        if text:
            raise Misconfigured(f"Set {variable} or {variable}_FILE, not both.")
        return Pointer(f"{variable}_FILE", os.path.expanduser(file), is_file=True)
    if text is None or (not text and key not in _MEANINGFUL_WHEN_EMPTY):
        return None
    value = text.replace(",", " ").split() if name == "cors_origins" else text
    if key in _ONE_OR_SEVERAL and "," in text:
        value = [part.strip() for part in text.split(",")]
    return _checked(value, _key_types(section)[name], variable, strict=False)


def _read_file(file: Path) -> dict[str, Any]:
    try:
        tables = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise Misconfigured(
            f"Cannot read the file that {CONFIG_VARIABLE} names, {_shown(file)}: {error.strerror}."
        ) from None
    except UnicodeDecodeError:
        raise Misconfigured(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise Misconfigured(f"{file} is not valid TOML: {error}.") from None
    _check_tables(tables, file)
    for source in tables.get("sources", {}).values():
        if isinstance(source.get("kind"), str):
            source["kind"] = source["kind"].strip().lower().replace("_", "-")
    _anchor_paths(tables, file.absolute().parent)
    return tables


def _tables_in(tables: dict[str, Any]) -> Iterator[tuple[str, type[Section], dict[str, Any]]]:
    for name, section in _SECTIONS.items():
        if name in _NAMED_SECTIONS:
            yield from ((f"{name}.{key}", section, table) for key, table in tables.get(name, {}).items())
        elif name in tables:
            yield name, section, tables[name]


def _every_table(tables: dict[str, Any]) -> list[dict[str, Any]]:
    return [*(table for _, _, table in _tables_in(tables)), *tables.get("sources", {}).values()]


def _shown(file: Path) -> str:
    # A database URL or the file's text, put here by mistake, may hold a password.
    return "which should be a path" if re.search("[@=]", str(file)) else str(file)


def _check_tables(tables: dict[str, Any], file: Path) -> None:
    """Checks every key and value, and normalises the spelling of each value."""
    for name, value in tables.items():
        if name not in _SECTIONS | _WHOLE_SECTIONS:
            raise _unknown_key(name, "", _SECTIONS | _WHOLE_SECTIONS, file)
        _checked(value, _WHOLE_SECTIONS.get(name, dict[str, Any]), f"{name} in {file}")
    for path, section, table in _tables_in(tables):
        types = _key_types(section)
        for name, value in _checked(table, dict[str, Any], f"{path} in {file}").items():
            if name not in types:
                raise _unknown_key(name, f"{path}.", types, file)
            table[name] = _checked(value, types[name], f"{path}.{name} in {file}")


def _unknown_key(name: str, prefix: str, known: Mapping[str, object], file: Path) -> Misconfigured:
    hint = did_you_mean(name, known) or f" Known here: {', '.join(known)}."
    return Misconfigured(f"{file} has an unknown key, {quoted(prefix + name)}.{hint}")


def _checked(value: object, kind: type[_T], where: str, *, strict: bool = True) -> _T:
    if get_origin(kind) is Literal:
        value = value.strip().lower() if isinstance(value, str) else value
        if value not in get_args(kind):
            raise Misconfigured(f"{where} is not valid. Expected one of: {', '.join(get_args(kind))}.")
    try:
        return msgspec.convert(value, kind, strict=strict)
    except msgspec.ValidationError as error:
        if kind is bool:
            raise Misconfigured(f"{where} is not valid. Expected one of: true, false.") from None
        # msgspec names types and bounds, never the value.
        problem = str(error).replace("`object`", "a table").replace(" | null", "")
        raise Misconfigured(f"{where} is not valid. {problem}.") from None


def _key_types(section: type[Section]) -> dict[str, Any]:
    pointers = {spelling: str for key in section.SECRETS for spelling in spellings(key)[1:]}
    return {field.name: field.type for field in msgspec.structs.fields(section)} | pointers


def _anchor_paths(tables: dict[str, Any], folder: Path) -> None:
    """Resolves relative paths against the settings file's folder, and not the working directory."""
    for table in _every_table(tables):
        if relative := _RELATIVE_SQLITE_URL.fullmatch(str(table.get("url"))):
            scheme, path = relative.groups()
            base, path = (Path.home(), path[2:]) if path.startswith("~/") else (folder, path)
            table["url"] = f"{scheme}{url_path(base)}/{path}"
        for name in [name for name in table if name.endswith("_file") or name == "folder"]:
            table[name] = str(folder / os.path.expanduser(str(table[name])))
