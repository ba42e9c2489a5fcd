"""Reads the event record format: one JSON object, checked member by member."""

import re
from collections.abc import Callable, Mapping
from decimal import Decimal, InvalidOperation
from typing import Any, NamedTuple, cast

import msgspec

from ..core import instants, limits
from ..core.attributes import Write, key_fault
from ..core.errors import InvalidRecord, did_you_mean, quoted
from ..core.fields import RECORD_FIELDS, Field
from ..core.model import TERMINAL_STATUSES, Status
from ..core.records import EventRecord, class_name
from ..core.statuses import status_named
from ..core.values import NUMBER, AttributeType, text_fault, to_int64
from .files.entries import SAVE_AS_UTF8

# Decimals keep every digit, so that a number is never rounded before we know what it is for.
_decoder = msgspec.json.Decoder(float_hook=Decimal)
_encoder = msgspec.json.Encoder(decimal_format="number")
_NOT_FINITE = re.compile(rb"[:,\[] ?(?:NaN|-?Infinity)[,\]}]")
REQUIRED_MEMBERS = ("workflow_id", "sequence", "event_type")
_MOST_SPELLINGS_TRIED = 30
_SHORT_NAME = limits.MAX_NAME_BYTES // 4  # so many characters fit, whatever they are


class ParsedEvent(NamedTuple):
    namespace: str | None
    event: EventRecord
    ignored_members: list[str]


def parse_line(line: bytes) -> ParsedEvent:
    return parse_event(decode_record(line))


def decode_record(text: bytes) -> dict[str, object]:
    try:
        members: object = _decoder.decode(text)
    except UnicodeDecodeError:
        raise InvalidRecord(f"The record is not UTF-8 text. {SAVE_AS_UTF8}") from None
    except (RecursionError, InvalidOperation):
        raise InvalidRecord("The record nests too deeply, or has a number out of all range.") from None
    except msgspec.DecodeError as error:
        raise InvalidRecord(f"{error}. {_advice_for(text)}") from None
    if not isinstance(members, dict):
        advice = " For a JSON array of records, give the format as json." * isinstance(members, list)
        raise InvalidRecord(f"The record is not a JSON object.{advice}")
    return cast("dict[str, object]", members)


def _advice_for(malformed: bytes) -> str:
    if b"\0" in malformed:
        return SAVE_AS_UTF8
    if _NOT_FINITE.search(malformed):  # Python's json module writes these
        return "JSON has no NaN or Infinity: write null."
    return (
        "Write one JSON object on each line, or give the format as json or csv (--format, or Content-Type)."
    )


def parse_event(members: Mapping[str, object]) -> ParsedEvent:
    values: dict[str, Any] = {}
    ignored: list[str] = []
    for spelled, value in members.items():
        name = spelled if spelled in _READERS else spelled.strip().lower()
        if name not in _READERS:
            ignored.append(spelled)
        elif name in values:
            raise InvalidRecord(f"{name} is given twice, in different spellings.")
        elif value is not None and (value != "" or name in _MAY_BE_EMPTY):
            try:
                values[name] = _READERS[name](value)
            except ValueError as error:
                raise InvalidRecord(f"{name} {error}") from None
    for name in REQUIRED_MEMBERS:
        if name not in values:
            near = did_you_mean(name, ignored[:_MOST_SPELLINGS_TRIED]).replace(
                "Did you mean", "Is it misspelt as"
            )
            raise InvalidRecord(f"{name} is missing or empty.{near or _advice_for_wrapper(members, values)}")

    take = values.pop
    namespace, workflow_id, sequence = take("namespace", None), take("workflow_id"), take("sequence")
    attempt, error_type = take("attempt", None), take("error_type", None)
    if "node_name" in values:
        values["current_node"] = take("node_name")
    if "run_attempt" in values:
        values["attempt"] = take("run_attempt")
    if error_type is not None:
        names_step = "node_id" in values or bool(values.get("current_node"))
        ends_run = values.get("status") in TERMINAL_STATUSES
        # The rest of the event is still good, and a refusal would lose the failure itself.
        if not (error_type := class_name(error_type)) or not (names_step or ends_run):
            ignored.append("error_type")
        elif ends_run:
            values["error_type"] = error_type
        error_type = error_type if names_step else None
    event = EventRecord(
        workflow_id=workflow_id,
        execution_id=take("execution_id", workflow_id),
        sequence=sequence,
        type=take("event_type"),
        at=take("at", None),
        event_id=take("event_id", None),
        node_status=take("node_status", None),
        attributes=attribute_writes(take("attributes"), sequence) if "attributes" in values else (),
        node_id=take("node_id", None),
        node_kind=take("node_kind", None),
        attempt=attempt,
        error_type=error_type,
        fields=values,
    )
    return ParsedEvent(namespace, event, ignored)


def _advice_for_wrapper(members: Mapping[str, object], values: Mapping[str, object]) -> str:
    for name, value in () if values.keys() & REQUIRED_MEMBERS else members.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            return f" If the records are in {quoted(name)}, give that array alone."
    return ""


def attribute_writes(attributes: Mapping[str, object], sequence: int) -> tuple[Write, ...]:
    """Nested objects become dotted keys."""
    writes: dict[str, Write] = {}
    pending = [("", attributes)]
    while pending:
        prefix, members = pending.pop()
        for name, value in members.items():
            key = prefix + name
            if fault := key_fault(key):
                raise InvalidRecord(f"The attribute key {quoted(key)} {fault}.")
            if isinstance(value, dict):
                pending.append((key + ".", cast("dict[str, object]", value)))
            elif key in writes:
                raise InvalidRecord(f"The attribute {quoted(key)} is given twice: nested, and with a dot.")
            elif len(writes) == limits.MAX_ATTRIBUTES_PER_RECORD:
                raise InvalidRecord(f"The record has more than {len(writes):,} attributes.")
            else:
                writes[key] = _write(key, value, sequence)
    return tuple(writes.values())


def _write(key: str, value: object, sequence: int) -> Write:
    if value is None:
        return Write(key, None, False, sequence)
    try:
        text = value if isinstance(value, str) else _json_text(value)
    except RecursionError:
        raise InvalidRecord(f"A value of the attribute {quoted(key)} nests too deeply.") from None
    if isinstance(value, list):
        members = (member for member in cast("list[object]", value) if isinstance(member, str))
        faults = (text_fault(member, limits.MAX_VALUE_BYTES) for member in members)
        fault = text_fault(text, limits.MAX_LIST_BYTES) or next(filter(None, faults), None)
    else:
        fault = text_fault(text, limits.MAX_VALUE_BYTES)
    if fault:
        raise InvalidRecord(f"A value of the attribute {quoted(key)} {fault}.")
    return Write(key, text, not isinstance(value, str), sequence)


def _json_text(value: object) -> str:
    # 120.50 and 1.205e2 are one value, so they get one spelling; digits that a double would lose are kept.
    if isinstance(value, Decimal) and Decimal(shortest := repr(float(value))) == value:
        return shortest
    return _encoder.encode(value).decode()


def _number(value: object) -> int | Decimal | None:
    if isinstance(value, str):
        return Decimal(value) if NUMBER.fullmatch(value.strip()) else None
    return value if isinstance(value, int | Decimal) and not isinstance(value, bool) else None


def _shown(value: object) -> str:
    """A list or an object is never shown: it may be a payload in the wrong place."""
    if isinstance(value, list | dict):
        return "a list" if isinstance(value, list) else "an object"
    return quoted(value if isinstance(value, str) else _encoder.encode(value).decode())


def _name(value: object) -> str:
    if type(value) is str and len(value) <= _SHORT_NAME and value.isprintable():
        return value  # nearly every name is like this, and can have no fault
    if type(value) is int:  # some engines' ids are numbers
        value = str(value)
    if not isinstance(value, str):
        raise ValueError(f"is {_shown(value)}; give text.")
    if fault := text_fault(value, limits.MAX_NAME_BYTES):
        raise ValueError(f"{fault}.")
    return value


def _integer(value: object) -> int:
    if type(value) is int and limits.MIN_INT64 <= value <= limits.MAX_INT64:
        return value
    try:
        if (number := _number(value)) is None:
            raise ValueError("give a whole number")
        return to_int64(number)
    except ValueError as error:
        raise ValueError(f"is {_shown(value)}: {error}.") from None


def _count(value: object) -> int:
    if (number := _integer(value)) < 0:
        raise ValueError(f"is {number}; it cannot be negative.")
    return number


def _attempt(value: object) -> int:
    if (number := _count(value)) > limits.MAX_ATTEMPT:
        raise ValueError(f"is {number}; it can be at most {limits.MAX_ATTEMPT:,}.")
    return number


def _time(value: object) -> int:
    try:
        if (number := value if type(value) is int else _number(value)) is None:
            return instants.parse_instant(value if isinstance(value, str) else "")
        return instants.parse_epoch_ms(number, value.strip() if isinstance(value, str) else None)
    except ValueError as error:
        raise ValueError(f"is {_shown(value)}: {error}.") from None


def _status(value: object) -> Status:
    if not (status := status_named(value if isinstance(value, str) else "")):
        raise ValueError(f"is {_shown(value)}; give one of {', '.join(Status)}.")
    return status


def _object(value: object) -> object:
    if not isinstance(value, dict):
        raise ValueError("is not a JSON object.")
    return cast(object, value)


_MAY_BE_EMPTY = ("node_name", "node_status", "workflow_type", "task_queue", "business_key", "build_id")
_BY_TYPE = {AttributeType.KEYWORD: _name, AttributeType.INT: _count, AttributeType.DATETIME: _time}
_READERS: dict[str, Callable[[object], object]] = {
    **dict.fromkeys(("namespace", "workflow_id", "execution_id", "event_type"), _name),
    **dict.fromkeys(("node_name", "node_status", "node_id", "node_kind"), _name),
    # A record sets the current node with `node_name`. Its `attempt` is the step's.
    **{field.column: _BY_TYPE[field.type] for field in RECORD_FIELDS if field is not Field.CURRENT_NODE},
    **dict.fromkeys(("attempt", "run_attempt"), _attempt),
    "error_type": lambda value: str(value) if type(value) is int else value,  # `parse_event` checks it
    "at": _time,
    "sequence": _count,
    "event_id": _integer,
    "status": _status,
    "attributes": _object,
}
MEMBERS = tuple(_READERS)
