"""Turns an engine's tags and labels, which declare no types, into typed attributes."""

import math
from datetime import datetime
from typing import cast

from ...core import instants
from ...core.attributes import Write
from ...core.limits import MAX_INT64, MIN_INT64
from ...core.values import AttributeType
from .sanitize import attribute_write


def typed_write(key: str, value: object, sequence: int) -> tuple[Write, AttributeType] | None:
    """Returns None for a value that no attribute can hold, such as an object.

    Text is a keyword even if it looks like a number, or the versions 1.1 and 1.10 would be equal.
    """
    match value:
        case bool():
            type = AttributeType.BOOL
        case int() if MIN_INT64 <= value <= MAX_INT64:
            type = AttributeType.INT
        case float() if math.isfinite(value):
            type = AttributeType.DOUBLE
        case str() | int():
            type, value = AttributeType.KEYWORD, str(value)
        case datetime():
            type, value = AttributeType.DATETIME, instants.format_instant(instants.from_datetime(value))
        case list():
            members = cast(list[object], value)
            if not members or not all(isinstance(member, str | int | float) for member in members):
                return None
            type, value = AttributeType.KEYWORD_LIST, [str(member) for member in members]
        case _:
            return None
    return attribute_write(key, value, sequence), type
