"""Turns an address, such as `temporal://localhost:7233/default`, into a source's table.

No message quotes an address, which may hold a password.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, get_origin
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

import msgspec

from ...core.errors import Misconfigured
from .patterns import namespace_for, with_valid_characters
from .registry import engine_module

_FORM = re.compile(r"([a-z][a-z_-]*)(?:\+([\w+]+))?://([^#]*)(?:#(.*))?", re.IGNORECASE | re.DOTALL)
_NOT_TEXT = re.compile("[\ud800-\udfff]")  # an argument's bytes that are not UTF-8
_WEB_PORTS = {"airflow": 8080, "dagster": 3000, "prefect": 4200}
_TEMPORAL_PORT = 7233
_ESCAPE = "Percent-encode any of # / ? @ in a password or a value."


def tables_of(addresses: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Each is named after its namespace, so that it resumes however the addresses are ordered."""
    tables: dict[str, dict[str, Any]] = {}
    for table in map(_table, addresses):
        name = re.sub(r"[^a-z0-9_-]", "-", table["namespace"])[:64].strip("-") or table["kind"]
        if tables.setdefault(name, table) is not table:
            raise Misconfigured("Two addresses have the same namespace. End one with #namespace=NAME.")
    return tables


def _table(address: str) -> dict[str, Any]:
    if (parts := _FORM.fullmatch(address.strip())) is None or _NOT_TEXT.search(address):
        raise Misconfigured("--follow takes an address such as temporal://localhost:7233/default.")
    kind, scheme, rest, options = parts.groups("")
    kind, scheme = kind.lower().replace("_", "-"), scheme.lower()
    if kind in ("http", "https", "postgres", "postgresql", "mysql", "sqlite"):
        raise Misconfigured(
            f"Name the engine first, as in {'prefect' if 'http' in kind else 'dbos'}+{kind}://…"
        )
    shape = engine_module(kind, "--follow").FOLLOWER.settings_type
    if "@" in options:  # the rest of a password
        raise Misconfigured(f"The {kind} address has an @ after its #. {_ESCAPE}")
    table: dict[str, Any]
    if kind == "temporal":
        table = _temporal(scheme, rest)
    elif kind in _WEB_PORTS:
        table = _web(kind, scheme, rest)
    elif scheme:
        table = {"url": f"{scheme}://{rest}"}
    elif not rest and options:  # they name a variable or a file with the URL
        table = {}
    else:
        raise Misconfigured(f"Give the engine's database, as in {kind}+postgresql://USER@HOST/NAME.")
    types = {field.name: field.type for field in msgspec.structs.fields(shape)}
    given = {
        key: _typed(text, types.get(key, str)) for key, text in parse_qsl(options, keep_blank_values=True)
    }
    # Nobody chose the default namespace, so a second server of the engine would get it too.
    return {"namespace": kind, "pin_address": "namespace" not in given} | table | given | {"kind": kind}


def _typed(text: str, kind: Any) -> object:
    """Text that fits no type is left for the source's own check to refuse."""
    for value in (text, text.split(",")) if get_origin(kind) else (text,):
        with suppress(msgspec.ValidationError):
            return msgspec.convert(value, kind, strict=False)
    return text


def _split(kind: str, rest: str) -> SplitResult:
    with suppress(ValueError):
        parts = urlsplit(f"//{rest}")
        if parts.hostname and parts.port != 0 and not parts.query and "@" not in parts.path:
            return parts
    raise Misconfigured(
        f"The {kind} address needs a host and a valid port, and takes options after #. {_ESCAPE}"
    )


def _temporal(scheme: str, rest: str) -> dict[str, Any]:
    if scheme or "@" in rest:
        raise Misconfigured(
            "Write temporal://HOST:PORT/NAMESPACE, and add any #tls=true or #api_key_env=VARIABLE."
        )
    parts = _split("temporal", rest)
    theirs = unquote(parts.path.strip("/")) or "default"
    before, star, _ = theirs.partition("*")
    return {
        "address": parts.netloc if parts.port else f"{parts.netloc}:{_TEMPORAL_PORT}",
        "source_namespace": theirs,
        "namespace": f"{with_valid_characters(before)}*" if star else namespace_for(theirs),
    }


def _web(kind: str, scheme: str, rest: str) -> dict[str, Any]:
    parts = _split(kind, rest)
    host = parts.netloc.rpartition("@")[2] + ("" if parts.port or scheme else f":{_WEB_PORTS[kind]}")
    account = {"username": parts.username, "password": parts.password}
    url = f"{scheme or 'http'}://{host}{parts.path}"
    return {"url": url} | {key: unquote(value) for key, value in account.items() if value}
