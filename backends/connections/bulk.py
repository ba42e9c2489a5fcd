"""Writes many rows at once, with no work by SQLAlchemy for each of them."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import lru_cache
from itertools import repeat
from operator import itemgetter
from typing import Any, TypeVar, cast

import sqlalchemy as sa

from ...core.slices import in_slices
from ..dialects.base import Insert
from .transaction import Transaction

Item = TypeVar("Item")
Rows = Sequence[dict[str, Any]]

# Well inside every database's limit on the parameters of one statement.
_MOST_IN_A_LIST = 5_000
# A writer builds this many rows in a few milliseconds, and then hands them to the database.
ROWS_AT_ONCE = 200


async def insert(transaction: Transaction, table: sa.Table, rows: Rows) -> None:
    """A column that a row leaves out is null."""
    await Inserts(transaction, table).add(rows)


class Inserts:
    """Inserts rows a part at a time. Each names the columns of those before, so that they can go together."""

    def __init__(self, transaction: Transaction, table: sa.Table) -> None:
        self._transaction = transaction
        self._table = table
        self._given = frozenset[str]()  # most rows leave most columns out, and each costs the driver time

    async def add(self, rows: Rows) -> None:
        if rows:
            self._given = self._given.union(*rows)
            await _write(self._transaction, _statement(self._table, self._given), rows)


async def upsert(
    transaction: Transaction,
    table: sa.Table,
    rows: Rows,
    updating: Collection[str] | None = None,
    key: tuple[str, ...] = (),
) -> None:
    """Overwrites a row with the same `key`, by default the primary one, or only its `updating` columns."""
    if rows:
        updated = frozenset(table.columns.keys() if updating is None else updating)
        required = (name for name in _required(table) if name in rows[0])
        key = key or tuple(table.primary_key.columns.keys())
        await _write(transaction, _statement(table, updated.union(required), key, updated), rows)


async def _write(transaction: Transaction, statement: Insert, rows: Rows) -> None:
    names = statement.names
    try:
        values = list(map(cast(Callable[[Any], tuple[Any, ...]], itemgetter(*names)), rows))
    except KeyError:
        columns = (map(dict[str, Any].get, rows, repeat(name)) for name in names)
        values = list(zip(*columns, strict=True))
    await transaction.insert(statement, values)


@lru_cache(maxsize=512)
def _statement(
    table: sa.Table, given: frozenset[str], key: tuple[str, ...] = (), updated: frozenset[str] = frozenset()
) -> Insert:
    names = tuple(str(column.name) for column in table.columns if column.name in given)
    return Insert(table, names, key, tuple(name for name in names if name in updated and name not in key))


@lru_cache
def _required(table: sa.Table) -> list[str]:
    return [column.name for column in table.columns if not column.nullable]


def in_lists(items: Sequence[Item]) -> Iterator[Sequence[Item]]:
    """Yields pieces that are small enough for an IN list."""
    return in_slices(items, _MOST_IN_A_LIST)
