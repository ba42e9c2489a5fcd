"""Writes tests in the full dialect, which read back as the same subject and the same value."""

import json
import re
from collections.abc import Container

from ..fields import BuiltIn, Field, StepField, capitalised
from ..query import Key
from ..values import AttributeType, Value
from .names import RESERVED_NAMES

_BARE_KEY = re.compile(r"(?!(?i:and|or|not)\Z)[A-Za-z_][A-Za-z0-9_]*")
_UNITS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1_000}


def name_of(subject: BuiltIn | Key, registered: Container[str]) -> str:
    """`registered` are the keys of attributes, which hide some of the fields' names."""
    label = subject.label
    if isinstance(subject, Key):
        is_bare = _BARE_KEY.fullmatch(label) and label not in RESERVED_NAMES
        return label if is_bare else "`" + label.replace("`", "``") + "`"
    is_hidden = isinstance(subject, Field) and capitalised(label) in registered and label not in registered
    return label if is_hidden else capitalised(label)


def literal(subject: BuiltIn | Key, value: Value) -> str:
    match value.content:
        case str(text) if subject not in (Field.STATUS, StepField.STATUS):
            return json.dumps(text, ensure_ascii=False)
        case int(length) if isinstance(subject, BuiltIn) and subject.label.endswith("Ms") and length > 0:
            whole = (f"{length // size}{unit}" for unit, size in _UNITS.items() if length % size == 0)
            return next(whole, f"{length}ms")
        case _ if value.type is AttributeType.DATETIME:
            return value.text.replace(".000000", "")
        case _:
            return value.text


def equality(name: str, subject: BuiltIn | Key, value: Value | None) -> str:
    if value is None:
        return f"{name} IS NULL"
    # On Temporal's text attributes, = is a search for words.
    return f"{name} {'==' if value.type is AttributeType.TEXT else '='} {literal(subject, value)}"
