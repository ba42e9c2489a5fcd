"""One transaction, as the work inside it sees it."""

from collections.abc import Callable, Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection

from ..core.errors import RunglassError
from .allowance import Allowance
from .dialects import Dialect

Row = sa.Row[*tuple[Any, ...]]

_STREAMED_AT_ONCE = 2_000


class Transaction:
    def __init__(self, dialect: Dialect, allowance: Allowance) -> None:
        self.dialect = dialect
        self.allowance = allowance
        self.connection: AsyncConnection | None = None  # set only while a statement may be running
        self.caller_left = False
        self._is_first_report = True

    @property
    def step_budget(self) -> int:
        return self.allowance.meter.budget.max_vm_steps

    def should_stop(self, steps: int = 0) -> bool:
        """A database that counts its steps reports them here, from its own thread."""
        meter = self.allowance.meter
        if steps:
            # A statement's first report includes steps left over from its earlier runs.
            meter.vm_steps += 0 if self._is_first_report else steps
            self._is_first_report = False
        return self.caller_left or self.allowance.seconds_left <= 0 or meter.vm_steps > self.step_budget

    def why_stopped(self) -> RunglassError:
        meter = self.allowance.meter
        return meter.exhausted("max_vm_steps") if meter.vm_steps > self.step_budget else meter.overdue()

    def live_connection(self) -> AsyncConnection:
        if self.connection is None or self.should_stop():
            raise self.why_stopped()
        self._is_first_report = True
        return self.connection

    async def fetch(self, statement: sa.Executable) -> Sequence[Row]:
        return (await self.live_connection().execute(statement)).all()

    async def scan(self, statement: sa.Executable, *, unfiltered: bool = False) -> Sequence[Row]:
        """A fetch that does a query's work. No database tells how many rows a filter passed over."""
        self.allowance.meter.unobserved_attempts += not (unfiltered and self.dialect.counts_steps)
        return await self.fetch(statement)

    async def stream(self, statement: sa.Executable, take: Callable[[Sequence[Row]], None]) -> None:
        """A scan whose rows may be too many to hold at once."""
        self.allowance.meter.unobserved_attempts += 1
        async with self.live_connection().stream(statement) as result:
            async for rows in result.partitions(_STREAMED_AT_ONCE):
                take(rows)
                self.live_connection()

    async def scalar(self, statement: sa.Executable) -> Any:
        return await self.live_connection().scalar(statement)

    async def execute(self, statement: sa.Executable) -> None:
        await self.live_connection().execute(statement)

    async def execute_many(self, sql: str, rows: Sequence[tuple[Any, ...]]) -> None:
        await self.live_connection().exec_driver_sql(sql, list(rows))
