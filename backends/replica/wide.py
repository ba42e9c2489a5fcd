"""Turns the side table's rows into columns of the executions, one for each attribute."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from ...core.attributes import Definition
from ...core.values import AttributeType
from ..tables import attribute_values
from ..tables.slots import SEPARATOR, column_name, wide_name
from .sparse import ColumnsByName


def widened(rows: ColumnsByName, keys: Sequence[bytes], attributes: Iterable[Definition]) -> ColumnsByName:
    """Each column has a value for each of the keys."""
    owners, of_slot = rows[attribute_values.c.execution_key], defaultdict[int, list[int]](list)
    for index, slot in enumerate(rows[attribute_values.c.slot]):
        of_slot[slot].append(index)
    wide: ColumnsByName = {}
    for attribute in attributes:
        for column, source in _columns(attribute):
            values = rows.get(source) or [None] * len(owners)
            held = ((owners[index], values[index]) for index in of_slot[attribute.slot])
            by_key = _joined(held) if attribute.type is AttributeType.KEYWORD_LIST else dict(held)
            wide[column] = list(map(by_key.get, keys))
    return wide


def _columns(attribute: Definition) -> Iterator[tuple[sa.Column[Any], sa.Column[Any]]]:
    """Each wide column, with the side table's column that it comes from."""
    name = column_name(attribute)
    is_folded = name == "text_value" and attribute.type is not AttributeType.KEYWORD_LIST
    for suffix in ("", "_folded") if is_folded else ("",):
        source = attribute_values.c[name + suffix]
        yield sa.Column(wide_name(attribute) + suffix, source.type), source


def _joined(members: Iterable[tuple[bytes, str | None]]) -> dict[bytes, str]:
    """An empty list has one row, with no member."""
    lists: dict[bytes, str] = {}
    for key, member in members:
        text = SEPARATOR if member is None else member
        lists[key] = lists[key] + SEPARATOR + text if key in lists else text
    return lists
