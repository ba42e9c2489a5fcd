"""Reads and writes files of monitors. Each monitor comes as GraphQL's `MonitorInput`, with every member."""

import json
import re
import tomllib
from collections import Counter
from collections.abc import Sequence
from typing import Any, BinaryIO, NamedTuple, cast

import msgspec

from ...core.errors import did_you_mean, inert, quoted
from ...core.monitors.definition import MonitorDefinition
from .client import Json
from .failures import Mistake

_MAX_FILE_BYTES = 4 * 1024 * 1024
_FIELDS = msgspec.structs.fields(MonitorDefinition)
# Each key of a file, and its name in GraphQL.
MEMBERS = {each.name: re.sub(r"_(.)", lambda letter: letter[1].upper(), each.name) for each in _FIELDS}
_KEYS = {spelling: key for key, member in MEMBERS.items() for spelling in (member, key)}


class MonitorFile(NamedTuple):
    namespace: str | None
    monitors: list[Json]


class _Top(msgspec.Struct, forbid_unknown_fields=True):
    monitors: list[Json] | dict[str, Json]
    namespace: str | None = None


def read_monitors(file: BinaryIO) -> MonitorFile:
    name = inert(getattr(file, "name", "-"))
    if len(content := file.read(_MAX_FILE_BYTES + 1)) > _MAX_FILE_BYTES:
        raise Mistake(f"{name} is larger than {_MAX_FILE_BYTES:,} bytes.")
    try:
        parsed = _parse(content.decode("utf-8-sig"), name.lower())
        top = msgspec.convert({"monitors": parsed} if isinstance(parsed, list) else parsed, _Top)
    except UnicodeDecodeError:
        raise Mistake(f"{name} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise Mistake(f"{name} is not a file of monitors: {inert(' '.join(str(error).split()))}.") from None
    tables = top.monitors
    if isinstance(tables, dict):
        tables = [{"name": key} | table for key, table in tables.items()]
    monitors = [_monitor(table, f"{name}, monitor {number}") for number, table in enumerate(tables, 1)]
    for repeated, count in Counter(each["name"] for each in monitors).items():
        if count > 1:
            raise Mistake(f"{name} has {count} monitors named {quoted(repeated)}.")
    return MonitorFile(top.namespace, monitors)


def _parse(text: str, name: str) -> object:
    if name.endswith((".yaml", ".yml")):
        return msgspec.yaml.decode(text)
    return json.loads(text) if name.endswith(".json") else tomllib.loads(text)


def _monitor(table: Json, place: str) -> Json:
    for key in table.keys() - _KEYS.keys():
        hint = did_you_mean(key, MEMBERS) or f" The keys are {', '.join(MEMBERS)}."
        raise Mistake(f"{place} has an unknown key, {quoted(key)}.{hint}")
    given = {_KEYS[key]: value for key, value in table.items() if value is not None}
    given |= {key: [given[key]] for key in ("group_by", "channels") if isinstance(given.get(key), str)}
    if isinstance(subject := given.get("subject"), str):
        given["subject"] = subject.lower()
    try:
        definition = msgspec.convert(given, MonitorDefinition)
        plain = cast(dict[str, Any], json.loads(msgspec.json.encode(definition)))
    except msgspec.ValidationError as error:
        raise Mistake(f"{place} is not valid: {inert(error)}.") from None
    except UnicodeEncodeError:  # JSON and YAML can write half of a surrogate pair
        raise Mistake(f"{place} holds text that is not valid Unicode.") from None
    return {member: plain[key] for key, member in MEMBERS.items()} | {"subject": definition.subject.name}


def as_toml(monitors: Sequence[Json]) -> str:
    """Leaves out the members that have their defaults."""
    tables: list[str] = []
    for monitor in monitors:
        values = {key: monitor[member] for key, member in MEMBERS.items()} | {
            "subject": monitor["subject"].lower()
        }
        given = [each.name for each in _FIELDS if values[each.name] not in (each.default, [])]
        tables.append("".join(["[[monitors]]\n", *(f"{key} = {_toml(values[key])}\n" for key in given)]))
    return "\n".join(tables) or "monitors = []\n"


def _toml(value: object) -> str:
    """JSON's strings, numbers and lists are TOML too. What a terminal would act on is escaped."""
    text = json.dumps(value, ensure_ascii=False)
    return "".join(each if each.isprintable() else f"\\U{ord(each):08X}" for each in text)
