"""Refreshes a planner's statistics when a namespace has doubled.

A planner takes a namespace that its statistics lack to have one row, and joins its tables in quadratic time.
The database would wait until a tenth of a whole table had changed, which a small tenant never brings about.
"""

import time
from functools import partial

import sqlalchemy as sa

from ..connections.request_budget import RequestBudget
from ..connections.transaction import Transaction
from ..sharding.backend import Backend
from ..tables import attribute_values, events, executions, namespaces, steps

_SIZES = sa.select(*namespaces.c["id", "last_position"])
_TABLES = (executions, steps, attribute_values, events)
_FEW_RECORDS = 256  # any plan is quick for these
LEAST_SECONDS_APART = 60


class Statistics:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._sizes: dict[int, int] | None = None  # as of the last refresh
        self._next_at = 0.0

    async def refresh(self) -> None:
        backend = self._backend
        if not backend.runner.dialect.analyze or time.monotonic() < self._next_at:
            return
        rows = await backend.query(lambda each: each.fetch(_SIZES), RequestBudget(backend.own_budget))
        if self._sizes is None:
            # So that a start need not refresh them, each namespace is taken to have had all the changes.
            changes = await backend.query(_changes, RequestBudget(backend.own_budget))
            self._sizes = {} if changes is None else {id: size - changes for id, size in rows}
        if any(size > max(_FEW_RECORDS, 2 * self._sizes.get(id, 0)) for id, size in rows):
            self._next_at = time.monotonic() + LEAST_SECONDS_APART
            for table in _TABLES:
                await backend.query(partial(_analyze, table), RequestBudget(backend.own_budget))
            self._sizes = {row.id: row.last_position for row in rows}


async def _changes(transaction: Transaction) -> int | None:
    names = [table.name for table in _TABLES]
    return await transaction.dialect.changes_since_analyze(transaction.live_connection(), names)


async def _analyze(table: sa.Table, transaction: Transaction) -> None:
    await transaction.execute(sa.text(f"{transaction.dialect.analyze} {table.name}"))
