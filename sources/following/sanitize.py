"""Truncates and cleans an engine's text. No record is refused, because nobody could correct it."""

import re
from hashlib import blake2b
from typing import Any, cast

import msgspec

from ...core import limits
from ...core.attributes import Write
from ...core.records import EventRecord, Record, StepChange, StepSnapshot
from ...core.values import text_fault

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_DIGEST_SUFFIX = re.compile(r"…[0-9a-f]{16}\Z")


def sanitize(text: str, most_bytes: int = limits.MAX_NAME_BYTES) -> str:
    """Text that had to change ends in a digest of the original, so that different texts stay different."""
    if not text_fault(text, most_bytes):
        return text
    mark = "…" + blake2b(text.encode(errors="surrogatepass"), digest_size=8).hexdigest()
    kept = _UNSTORABLE.sub("\ufffd", text).encode()[: most_bytes - len(mark.encode())]
    return kept.decode(errors="ignore") + mark


def may_be_truncated(text: str) -> bool:
    return _DIGEST_SUFFIX.search(text) is not None


def sanitize_key(key: str) -> str:
    return sanitize(key or "\0", limits.MAX_KEY_BYTES)


def attribute_write(key: str, value: object, sequence: int) -> Write:
    """The value is text, a number, a boolean, a list of those, or None to unset the attribute."""
    key = sanitize_key(key)
    if value is None:
        return Write(key, None, False, sequence)
    if isinstance(value, str):
        return Write(key, sanitize(value, limits.MAX_VALUE_BYTES), False, sequence)
    most_bytes = limits.MAX_VALUE_BYTES
    if isinstance(value, list):
        members = cast(list[object], value)
        value = [sanitize(member, most_bytes) if isinstance(member, str) else member for member in members]
        most_bytes = limits.MAX_LIST_BYTES
    text = msgspec.json.encode(value).decode()
    if text_fault(text, most_bytes):
        return Write(key, sanitize(text, limits.MAX_VALUE_BYTES), False, sequence)
    return Write(key, text, True, sequence)


def sanitize_record(record: Record) -> Record:
    fields = {
        name: sanitize(value) if type(value) is str and name != "url" else value
        for name, value in record.fields.items()
    }
    changes: dict[str, Any] = {
        "workflow_id": sanitize(record.workflow_id),
        "execution_id": sanitize(record.execution_id),
        "fields": {name: value for name, value in fields.items() if value is not None},
        "attributes": record.attributes[: limits.MAX_ATTRIBUTES_PER_RECORD],
    }
    if isinstance(record, EventRecord):
        changes |= {
            "type": sanitize(record.type),
            "node_status": record.node_status and sanitize(record.node_status),
        }
        if (change := record.step_change) and change.name:
            changes["step_change"] = StepChange(change.status, sanitize(change.name))
    else:
        changes["steps"] = tuple(map(_sanitize_step, record.steps))
    return msgspec.structs.replace(record, **changes)


def _sanitize_step(step: StepSnapshot) -> StepSnapshot:
    kind = step.kind and sanitize(step.kind)
    return msgspec.structs.replace(step, node_id=sanitize(step.node_id), name=sanitize(step.name), kind=kind)
