"""Hands columns to DuckDB as Arrow, which it reads hundreds of times as fast as rows."""

from typing import Any

import sqlalchemy as sa
from arro3.core import Array, DataType, Table

from .sparse import ColumnsByName

_TYPES: dict[type, tuple[str, DataType]] = {
    str: ("VARCHAR", DataType.string()),
    int: ("BIGINT", DataType.int64()),
    float: ("DOUBLE", DataType.float64()),
    bool: ("BOOLEAN", DataType.bool()),
    bytes: ("BLOB", DataType.binary()),
}


def declared(column: sa.Column[Any]) -> str:
    return f'"{column.name}" {_TYPES[column.type.python_type][0]}'


class ArrowRows:
    """It can be emptied, because DuckDB holds on to whatever was registered until the transaction ends."""

    def __init__(self, columns: ColumnsByName) -> None:
        """Leaves out the columns that are all null, as most are."""
        self.arrays = {
            str(column.name): Array(values, _TYPES[column.type.python_type][1])
            for column, values in columns.items()
            if values and (values[0] is not None or values.count(None) < len(values))
        }

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        table = Table.from_pydict(dict(self.arrays))  # pyright: ignore[reportUnknownMemberType]
        return table.__arrow_c_stream__(requested_schema)
