"""On PostgreSQL, a statement can give one array for each column, which is quicker to decode than its rows."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import sqlalchemy as sa

from .sql import Select


def as_arrays(rows: sa.FromClause) -> Select:
    """An aggregate keeps the order of a subquery, as long as nothing is joined to it."""
    return sa.select(*(sa.func.array_agg(column).label(column.name) for column in rows.c))


def from_arrays(columns: Iterable[Sequence[Any]]) -> list[Sequence[Any]]:
    """Joins the arrays in each column of a result. The array of no rows is null."""
    return [list(chain.from_iterable(filter(None, arrays))) for arrays in columns]
