"""Gives each attribute of the side table a column of its own.

The values are read again from the runs' raw attributes, which is several times quicker than looking them up.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import sqlalchemy as sa

from ...core.attributes import Definition, Registry, unpack_writes
from ...core.values import AttributeType, Raw, Scalar
from ..tables import attribute_values, executions
from ..tables.slots import SEPARATOR, column_name, in_pool, wide_name
from .sparse import ColumnsByName


def wide_columns(registry: Registry, runs: ColumnsByName) -> ColumnsByName:
    """A column that would be all null is empty."""
    attributes = [each for each in registry.definitions.values() if not in_pool(each)]
    packed, epochs = runs[executions.c.packed_attributes], runs[executions.c.registry_epoch]
    found = defaultdict[str, list[Scalar | None]](lambda: [None] * len(packed))
    readers = {each.key: (each.epoch, cache(partial(_value, each))) for each in attributes}
    for row, writes in enumerate(map(unpack_writes, packed) if attributes else ()):
        for write in writes:
            if write.key in readers and write.text is not None:
                since, read = readers[write.key]
                if epochs[row] >= since:  # otherwise it is stale, until reprojection changes the run
                    found[write.key][row] = read(write.text, write.is_json)
    wide: ColumnsByName = {}
    for each in attributes:
        name, type = wide_name(each), attribute_values.c[column_name(each)].type
        values = wide[sa.Column(name, type)] = found.get(each.key, ())
        if each.type in (AttributeType.KEYWORD, AttributeType.TEXT):
            wide[sa.Column(f"{name}_folded", type)] = _folded(values)
    return wide


def _value(attribute: Definition, text: str, is_json: bool) -> Scalar | None:
    match content := Raw(text, is_json).read_as(attribute.type):
        case tuple():
            return SEPARATOR.join(sorted(set(content))) if content else SEPARATOR
        case bool():
            return int(content)
        case _:
            return content


def _folded(texts: Sequence[Any]) -> list[str | None]:
    """As in the store, it is null where folding changes nothing."""
    folded = {text: text.casefold() for text in set(texts) if text and text.casefold() != text}
    return list(map(folded.get, texts)) if folded else []
