"""An attribute's typed values live in a column of the pool, or under a number in the side table."""

from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa

from ...core.attributes import Definition
from ...core.values import STORED_CLASS, AttributeType

# Each column costs MySQL an index entry on every row, used or not, so the pool is small.
POOL = (
    *(f"text_{number}" for number in range(7)),
    *(f"integer_{number}" for number in range(6)),
    *(f"double_{number}" for number in range(3)),
)
EMPTY_SLOT = 2**62  # a slot of the side table that no attribute is ever given
# The replica holds a list as one text, since DuckDB reads and groups that several times as fast. No value has
# this character, and no list has a member twice, so the separator alone can stand for an empty list.
SEPARATOR = "\0"
_PREFIXES: dict[type, str] = {str: "text", int: "integer", float: "double"}
_TYPES: dict[str, Any] = {"text": sa.Text, "integer": sa.BigInteger, "double": sa.Double}
_STORED_AS = {type: _PREFIXES[stored_class] for type, stored_class in STORED_CLASS.items()}
_SEPARATOR = sa.literal_column(f"chr({ord(SEPARATOR)})", sa.Text)


def in_pool(definition: Definition) -> bool:
    return definition.slot < len(POOL)


def column_name(definition: Definition) -> str:
    return POOL[definition.slot] if in_pool(definition) else f"{_STORED_AS[definition.type]}_value"


def wide_name(definition: Definition) -> str:
    """In the replica, each attribute of the side table has a column of its own."""
    return f"slot_{definition.slot}"


def wide_column(table: sa.FromClause, definition: Definition, suffix: str = "") -> sa.ColumnElement[Any]:
    """A list has the type of an array, but must go through `members_of`."""
    is_list = definition.type is AttributeType.KEYWORD_LIST
    type = sa.ARRAY(sa.Text) if is_list else _TYPES[_STORED_AS[definition.type]]
    if definition.slot == EMPTY_SLOT:
        return sa.literal_column("CAST(NULL AS TEXT)", type) if is_list else sa.cast(sa.null(), type)
    return sa.literal_column(f"{table.description}.{wide_name(definition)}{suffix}", type)


def members_of(listed: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
    """An empty list gets one null member, as it has in the side table."""
    return sa.case(
        (is_empty_list(listed), sa.literal_column("[NULL]", sa.Text)),
        else_=sa.func.string_split(listed, _SEPARATOR),
    )


def is_empty_list(listed: sa.ColumnElement[Any]) -> sa.ColumnElement[bool]:
    return sa.type_coerce(listed, sa.Text) == _SEPARATOR


def choose_slot(type: AttributeType, others: Iterable[Definition], epoch: int) -> int:
    """A pool column may still hold an old attribute's values; reads skip them until reprojection ends."""
    taken = {definition.slot for definition in others}
    if type is not AttributeType.KEYWORD_LIST:
        for slot, name in enumerate(POOL):
            if slot not in taken and name.startswith(_STORED_AS[type]):
                return slot
    return len(POOL) + epoch
