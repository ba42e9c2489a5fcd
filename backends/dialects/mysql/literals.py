"""Writes rows as SQL, several times as fast as the driver does."""

from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sa
from pymysql.converters import escape_float, escape_string

from ..base import Insert

_LONGEST_AS_HEX = 65_536  # hex needs no escaping, but takes twice the room
MOST_CHARACTERS = 1_000_000  # as the driver does, to stay well under `max_allowed_packet`


def value_lists(statement: Insert, rows: Sequence[tuple[Any, ...]]) -> Iterator[str]:
    """Yields what follows VALUES, in as many pieces as there must be statements."""
    types = [statement.table.c[name].type for name in statement.names]
    columns = map(_literals, types, zip(*rows, strict=True))
    piece: list[str] = []
    size = 0
    for row in map(",".join, zip(*columns, strict=True)):
        if piece and size + len(row) > MOST_CHARACTERS:
            yield f"({'),('.join(piece)})"
            piece, size = [], 0
        piece.append(row)
        size += len(row) + len("),(")
    yield f"({'),('.join(piece)})"


def _literals(type: sa.types.TypeEngine[Any], values: Sequence[Any]) -> Iterator[str]:
    match type:
        case sa.Text():
            return ("NULL" if each is None else _text(each) for each in values)
        case sa.LargeBinary():
            return ("NULL" if each is None else f"x'{each.hex()}'" for each in values)
        case sa.Double():
            return ("NULL" if each is None else escape_float(each) for each in values)
        case _:
            return ("NULL" if each is None else f"{each:d}" for each in values)


def _text(text: str) -> str:
    return f"x'{text.encode().hex()}'" if len(text) <= _LONGEST_AS_HEX else f"_binary'{escape_string(text)}'"
