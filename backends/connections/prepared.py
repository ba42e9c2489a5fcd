"""Statements that every write or catch-up runs. Each is compiled once, and goes straight to the driver."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import msgspec
import sqlalchemy as sa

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
        compiled = sql.cached_statement(self, lambda: Compiled(sql, self._statement))
        return await transaction.look_up(compiled, values)


class ByKeys:
    """A statement on those rows of a shard whose `key` is in a list of any length."""

    def __init__(self, key: sa.Column[Any], build: Callable[[sa.ColumnElement[bool]], Statement]) -> None:
        """`build` is given the condition that picks the rows."""
        self._key = key
        self._build = build

    async def run(
        self, transaction: Transaction, shard_id: int, keys: Sequence[object], *values: object
    ) -> list[Sequence[Any]]:
        """Returns the result by columns."""
        parts: list[list[Sequence[Any]]] = []
        for start in range(0, len(keys), _KEYS_A_STATEMENT):
            some = list(keys[start : start + _KEYS_A_STATEMENT])
            size = 1 << (len(some) - 1).bit_length()  # so that few statements are compiled
            padded = [*values, shard_id, *some, *some[-1:] * (size - len(some))]
            parts.append(await transaction.look_up(self._compiled(transaction, len(values), size), padded))
        if not parts:
            return self._compiled(transaction, len(values), 1).columns(())
        if len(parts) == 1:
            return parts[0]
        return [list(chain.from_iterable(pieces)) for pieces in zip(*parts, strict=True)]

    def _compiled(self, transaction: Transaction, start: int, size: int) -> Compiled:
        def compile() -> Compiled:
            owner = self._key.table.c.namespace_id
            chosen = (owner == slot(start, owner)) & self._key.in_(slot_list(self._key, start + 1, size))
            return Compiled(transaction.sql, self._build(chosen))

        return transaction.sql.cached_statement((self, size), compile)
