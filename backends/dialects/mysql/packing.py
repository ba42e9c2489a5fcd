"""Joins a row's numbers and short texts into one field, because the driver parses each field in Python."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import mysql

from ..sql import Columns, Select

# UTF-8 has neither of these bytes.
_SEPARATOR, _NULL = b"\xfe", b"\xff"
# Long text stays apart, since a joined field that passed max_allowed_packet would be null.
_READERS: dict[str, Callable[[bytes], object]] = {"BIGINT": int, "INTEGER": int, "VARBINARY": bytes.decode}


def packed(rows: Select) -> Select:
    joined = [column for column in rows.selected_columns if _reader_of(column)]
    if not joined:
        return rows
    fields = (sa.func.ifnull(sa.cast(column, sa.BINARY), _literal(_NULL)) for column in joined)
    apart = (column for column in rows.selected_columns if not _reader_of(column))
    return rows.with_only_columns(sa.func.concat_ws(_literal(_SEPARATOR), *fields), *apart)


def unpacked(rows: Select, columns: Columns) -> Columns:
    readers = list(map(_reader_of, rows.selected_columns))
    if not any(readers):
        return columns
    if not columns[0]:
        return [()] * len(readers)
    fields, apart = zip(*(row.split(_SEPARATOR) for row in columns[0]), strict=True), iter(columns[1:])
    return [
        [None if field == _NULL else read(field) for field in next(fields)] if read else next(apart)
        for read in readers
    ]


def _literal(value: bytes) -> sa.ColumnElement[Any]:
    return sa.literal_column(f"x'{value.hex()}'")


def _reader_of(column: sa.ColumnElement[Any]) -> Callable[[bytes], object] | None:
    return _READERS.get(_type_name(column)) if isinstance(column, sa.Column) else None


@lru_cache(maxsize=256)
def _type_name(column: sa.Column[Any]) -> str:
    return column.type.compile(mysql.dialect()).partition("(")[0]
