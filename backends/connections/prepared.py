"""Statements that every write or catch-up runs. Each is compiled once, and goes straight to the driver."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import msgspec
import sqlalchemy as sa

from ...core.slices import in_slices
from .snapshot import Mode
from .statements import Compiled, Slot, Statement, parameter, slot_list
from .transaction import Transaction

_KEYS_A_STATEMENT = 1_024


def slot(index: int, like: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
    """Stands for the value at this index among those given to `run`."""
    return parameter(Slot(index), like)


def row_class(select: sa.Select[*tuple[Any, ...]]) -> Callable[..., Any]:
    """Returns a class with a member for each selected column, to `map` over the result."""
    return msgspec.defstruct("Row", list(map(str, select.selected_columns.keys())), gc=False)


class Prepared:
    def __init__(self, statement: Statement) -> None:
        self._statement = statement

    async def run(self, transaction: Transaction, *values: object) -> list[Sequence[Any]]:
        """Returns the result by columns."""
        sql = transaction.sql
        compiled = sql.cached_statement(self, lambda: Compiled(sql, self._statement, has_one_plan=True))
        return await transaction.look_up(compiled, values)


class ByKeys:
    """A statement on those rows of a shard whose `key` is in a list of any length."""

    def __init__(
        self,
        key: sa.Column[Any],
        build: Callable[[sa.ColumnElement[bool]], Statement],
        *conditions: sa.ColumnElement[bool],
        index: sa.Index | None = None,
    ) -> None:
        """`build` is given the condition that picks the rows. The default index is the primary key."""
        self._key = key
        self._build = build
        self._conditions = conditions
        self._index = list((index or key.table.primary_key).columns)

    async def run(
        self, transaction: Transaction, shard_id: int, keys: Sequence[object], *values: object
    ) -> list[Sequence[Any]]:
        """Returns the result by columns."""
        if not keys:
            return self._compiled(transaction, len(values), 1).columns(())
        if transaction.mode is Mode.WRITE and transaction.dialect.has_lateral_arrays:
            statement = self._compiled(transaction, len(values), None)
            return await transaction.look_up(statement, [*values, shard_id, keys])
        parts: list[list[Sequence[Any]]] = []
        for some in map(list, in_slices(keys, _KEYS_A_STATEMENT)):
            size = 1 << (len(some) - 1).bit_length()  # so that few statements are compiled
            padded = [*values, shard_id, *some, *some[-1:] * (size - len(some))]
            parts.append(await transaction.look_up(self._compiled(transaction, len(values), size), padded))
        if len(parts) == 1:
            return parts[0]
        return [list(chain.from_iterable(pieces)) for pieces in zip(*parts, strict=True)]

    def _compiled(self, transaction: Transaction, start: int, size: int | None) -> Compiled:
        """With no size, the keys are one array."""

        def compile() -> Compiled:
            key, owner = self._key, self._key.table.c.namespace_id
            where = sa.and_(owner == slot(start, owner), *self._conditions)
            if size is None:
                keys = sa.literal(Slot(start + 1), sa.ARRAY(key.type))
                chosen = transaction.dialect.seeking(key, keys, where, self._index)
            else:
                chosen = where & key.in_(slot_list(key, start + 1, size))
            return Compiled(transaction.sql, self._build(chosen), has_one_plan=size is None)

        return transaction.sql.cached_statement((self, size), compile)
