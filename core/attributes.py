"""Records write search attributes, and a definition says how to read what was written."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import lru_cache
from itertools import chain

import msgspec

from .errors import InvalidQuery, quoted
from .limits import MAX_KEY_BYTES
from .values import AttributeType, Raw, Value, suggest_type, text_fault

# Temporal's attributes are declared as one of these, and are filtered by Temporal's rules.
TEMPORAL_CUSTOM = "temporal"
TEMPORAL_SYSTEM = "temporal system"


class AttributeState(StrEnum):
    VALID = "valid"
    UNREGISTERED = "unregistered"
    UNPARSEABLE = "unparseable"
    STALE = "stale"


class Write(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """One attribute as one event or snapshot left it. Its JSON is part of the stored format."""

    key: str
    text: str | None  # None unsets the attribute
    is_json: bool
    sequence: int

    @property
    def raw(self) -> Raw | None:
        return None if self.text is None else Raw(self.text, self.is_json)


@dataclass(frozen=True, slots=True)
class Definition:
    key: str
    type: AttributeType
    version: int
    actor: str
    registered_at: int
    slot: int  # where the store keeps the typed values
    epoch: int  # an execution last projected before this epoch of the registry is stale
    reprojecting: bool
    declaration: str | None = None  # one of Temporal's two, or else `declared_as`

    @property
    def is_from_temporal(self) -> bool:
        return self.declaration in (TEMPORAL_CUSTOM, TEMPORAL_SYSTEM)

    @property
    def declared_as(self) -> str | None:
        """Returns the name that its type was given, where a route has two for one type."""
        return None if self.is_from_temporal else self.declaration


@dataclass(frozen=True, slots=True)
class Registry:
    """A namespace's definitions at one epoch. Every change to them raises the epoch."""

    epoch: int = 0
    definitions: Mapping[str, Definition] = field(default_factory=dict[str, Definition])
    digest: int = 0  # equal on shards that have the same definitions
    # In a query over several namespaces, the refusal for each key whose types differ among them.
    conflicts: Mapping[str, str] = field(default_factory=dict[str, str])

    def find(self, key: str) -> Definition | None:
        """Returns the definition of a key that a query uses."""
        if key in self.conflicts:
            raise InvalidQuery(self.conflicts[key], field="namespaces")
        return self.definitions.get(key)

    def interpret(self, key: str, raw: Raw, projected_at: int) -> tuple[AttributeState, Value | None]:
        """Reads a raw value of an execution that was last projected at the given epoch."""
        definition = self.definitions.get(key)
        if definition is None:
            return AttributeState.UNREGISTERED, None
        if projected_at < definition.epoch:
            return AttributeState.STALE, None
        content = raw.read_as(definition.type)
        if content is None:
            return AttributeState.UNPARSEABLE, None
        return AttributeState.VALID, Value(definition.type, content)


@dataclass(frozen=True, slots=True)
class KeyReport:
    """A key that is registered or held by some execution, with counts of executions."""

    key: str
    definition: Definition | None
    value_count: int
    stale_count: int
    unparseable_count: int
    natural_types: frozenset[AttributeType]

    @property
    def suggested_type(self) -> AttributeType:
        return suggest_type(self.natural_types)


def merge_reports(reports: Iterable[KeyReport]) -> list[KeyReport]:
    """Adds up the reports that several stores give for each key."""
    merged: dict[str, KeyReport] = {}
    for report in reports:
        if other := merged.get(report.key):
            report = KeyReport(
                report.key,
                other.definition,
                other.value_count + report.value_count,
                other.stale_count + report.stale_count,
                other.unparseable_count + report.unparseable_count,
                other.natural_types | report.natural_types,
            )
        merged[report.key] = report
    return list(merged.values())


@dataclass(frozen=True, slots=True)
class RegistryChange:
    number: int  # counts the namespace's changes from 1
    key: str
    type: AttributeType | None  # None when the key was unregistered
    version: int
    actor: str
    at: int
    declared_as: str | None = None


def key_fault(key: str) -> str | None:
    return text_fault(key, MAX_KEY_BYTES) if key else "is empty"


def check_key(key: str) -> str:
    if fault := key_fault(key):
        raise InvalidQuery(f"The attribute key {quoted(key)} {fault}.", field="key")
    return key


_encoder = msgspec.json.Encoder()
_decoder = msgspec.json.Decoder(Write)
_MOST_SEARCHED = 8  # for more keys, decoding every write is quicker than searching for each


def pack_writes(writes: Iterable[Write]) -> str:
    """Writes each as a JSON array on a line of its own, after a newline.

    JSON escapes the newlines inside strings, so the markers below match only at the start of a write.
    Any database can then test a raw value with a plain substring search.
    """
    return "\n" + _encoder.encode_lines(writes).decode()


def unpack_writes(packed: str) -> list[Write]:
    return _decoder.decode_lines(packed)


def values_in(packed: Sequence[str], keys: frozenset[str] | None) -> tuple[list[Write], list[int]]:
    """Returns the writes that give these keys a value, and how many of them each text has."""
    if keys is None or len(keys) > _MOST_SEARCHED:
        every = map(unpack_writes, packed)
        held = [
            [one for one in each if one.text is not None and (keys is None or one.key in keys)]
            for each in every
        ]
        return list(chain.from_iterable(held)), list(map(len, held))
    # A long pattern is slow to compile.
    storable = frozenset(key for key in keys if len(key) <= MAX_KEY_BYTES)
    lines = list(map(_lines_of(storable).findall, packed))
    return unpack_writes("".join(chain.from_iterable(lines))), list(map(len, lines))


@lru_cache(maxsize=256)
def _lines_of(keys: frozenset[str]) -> re.Pattern[str]:
    return re.compile(f"(?:{'|'.join(re.escape(value_marker(key)) for key in keys) or '(?!)'}).*")


def write_marker(key: str) -> str:
    """This text is found in packed writes that set or unset the key."""
    return f"\n[{_encoder.encode(key).decode()},"


def value_marker(key: str, text: str | None = None) -> str:
    """This text is found in packed writes that give the key this raw text, or any."""
    return write_marker(key) + ('"' if text is None else _encoder.encode(text).decode())
