"""Reads only the columns that have held a value. Most never do,
and each costs the driver time on every row."""

from collections.abc import Awaitable, Callable, Sequence
from functools import cache, lru_cache
from typing import Any

import sqlalchemy as sa

from ..dialects.sql import Columns, Select

ColumnsByName = dict[sa.Column[Any], Sequence[Any]]


class SparseColumns:
    def __init__(self, columns: Sequence[sa.Column[Any]]) -> None:
        self._all = tuple(columns)
        self._use({column for column in columns if not column.nullable})

    async def read(self, run: Callable[[Select], Awaitable[Columns]]) -> ColumnsByName:
        """`run` narrows the statement and runs it. A column that the result lacks is null in every row."""
        used = self._used
        *found, has_others = await run(self._select)
        if not any(has_others):
            return dict(zip(used, found, strict=True))
        whole = dict(zip(self._all, await run(self._whole), strict=True))
        self._use({*used, *(column for column, values in whole.items() if values.count(None) < len(values))})
        return whole

    def _use(self, wanted: set[sa.Column[Any]]) -> None:
        self._used = [column for column in self._all if column in wanted]
        self._select, self._whole = _selecting(self._all, *self._used), _selecting_all(self._all)


# Compiled statements are cached by these objects. If each new file made its own, it would fill those caches.
@lru_cache(maxsize=256)
def _selecting(columns: tuple[sa.Column[Any], ...], *used: sa.Column[Any]) -> Select:
    wanted = set(used)
    has_others = sa.or_(sa.false(), *(column.is_not(None) for column in columns if column not in wanted))
    return sa.select(*used, sa.case((has_others, sa.literal_column("1", sa.Integer))).label("has_others"))


@cache
def _selecting_all(columns: tuple[sa.Column[Any], ...]) -> Select:
    return sa.select(*columns)
