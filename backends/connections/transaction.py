"""Work sends its statements through a transaction, which checks the deadline before each one."""

import time
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection

from ...core.errors import DeadlineExceeded, RunglassError
from ..dialects import Dialect
from ..dialects.base import Insert
from .request_budget import RequestBudget
from .snapshot import STREAMED_AT_ONCE, Mode, Rows, Snapshot
from .statements import Compiled
from .write_queue import WriteQueue

Row = sa.Row[*tuple[Any, ...]]


class NeedsSnapshot(Exception):
    """The work needs more than a single statement, and must be done again in a transaction."""


class Transaction(Snapshot):
    def __init__(self, dialect: Dialect, request_budget: RequestBudget, mode: Mode) -> None:
        super().__init__(dialect, request_budget, mode)
        self.began_at = time.monotonic()  # its snapshot is no older than this
        self.has_begin = False  # through a pooler, even a single statement has one
        self.is_cleaning_up = False
        self.dialect = dialect
        self.connection: AsyncConnection | None = None  # set only while a statement may be running
        self.caller_left = False
        self._is_first_report = True
        self._has_statement_failed = False
        self._queue: WriteQueue | None = None

    @property
    def step_budget(self) -> int:
        return self.request_budget.meter.budget.max_vm_steps

    def should_stop(self, steps: int = 0) -> bool:
        """A database that counts its steps reports them here, from its own thread."""
        meter = self.request_budget.meter
        if steps:
            # A statement's first report includes steps left over from its earlier runs.
            meter.vm_steps += 0 if self._is_first_report else steps
            self._is_first_report = False
        return self.caller_left or self.request_budget.seconds_left <= 0 or meter.vm_steps > self.step_budget

    def why_stopped(self) -> RunglassError:
        """Work whose caller has left is not at fault, and must not name a bound in the request's cost."""
        return DeadlineExceeded("The work was stopped.") if self.caller_left else self.overrun()

    def overrun(self) -> RunglassError:
        meter = self.request_budget.meter
        return meter.exhausted("max_vm_steps") if meter.vm_steps > self.step_budget else meter.overdue()

    def live_connection(self) -> AsyncConnection:
        if self.mode is Mode.SINGLE_STATEMENT:
            raise NeedsSnapshot
        return self._connection_in_time()

    async def end(self, commit: bool) -> bool:
        """Tells whether the connection can be used again."""
        if self._has_statement_failed or not self.has_begin:
            return not self._has_statement_failed
        if commit:
            await self.dialect.commit(self._connection_in_time(), self.mode is Mode.WRITE)
        else:
            await self._connection_in_time().exec_driver_sql("ROLLBACK")
        return True

    async def look_up(self, statement: Compiled, values: Sequence[Any]) -> list[Sequence[Any]]:
        if self.mode is Mode.SINGLE_STATEMENT:
            connection = self._connection_in_time()
            sql, parameters, keeps_plan = statement.for_best_plan(values)
            try:
                if parameters:
                    await self.dialect.reuse_plans(connection, keeps_plan)
                rows = await self.dialect.fetch(connection.info["driver"], sql, parameters)
            except Exception:  # if the fault is lasting, SQLAlchemy will meet it and say of what kind it is
                self._has_statement_failed = True
                raise (self.why_stopped() if self.should_stop() else NeedsSnapshot) from None
        elif self._queue and not statement.gives_rows:
            await self._queue.add(partial(self._run, statement, values))
            return []
        else:
            await self._finish_queue()
            rows = await self._run(statement, values)
        return statement.columns(rows)

    async def _run(self, statement: Compiled, values: Sequence[Any]) -> Rows:
        connection = await self._planned_connection(statement.has_one_plan)
        return await self.dialect.run(connection, statement.sql, statement.parameters(values))

    def _connection_in_time(self) -> AsyncConnection:
        if self.connection is None or self.should_stop():
            raise self.why_stopped()
        self._is_first_report = True
        return self.connection

    async def _free_connection(self) -> AsyncConnection:
        await self._finish_queue()
        return await self._planned_connection(is_by_key=False)

    async def _planned_connection(self, is_by_key: bool) -> AsyncConnection:
        connection = self.live_connection()
        if self.mode is Mode.WRITE:
            await self.dialect.plan_by_key(connection, is_by_key)
        return connection

    async def fetch(self, statement: sa.Executable) -> Sequence[Row]:
        return (await (await self._free_connection()).execute(statement)).all()

    async def scan(self, statement: sa.Executable, *, unfiltered: bool = False) -> Sequence[Row]:
        """Fetches rows as part of a query's work, which counts in its cost."""
        self.count_scan(unfiltered)
        return await self.fetch(statement)

    async def stream(self, statement: sa.Select[*tuple[Any, ...]], take: Callable[[Rows], None]) -> None:
        self.count_scan(unfiltered=False)
        async with (await self._free_connection()).stream(statement) as result:
            async for rows in result.partitions(STREAMED_AT_ONCE):
                take(rows)
                self.live_connection()

    async def scalar(self, statement: sa.Executable) -> Any:
        return await (await self._free_connection()).scalar(statement)

    async def execute(self, statement: sa.Executable) -> None:
        await (await self._free_connection()).execute(statement)

    async def insert(self, statement: Insert, rows: Sequence[tuple[Any, ...]]) -> None:
        await (self._queue.add_rows if self._queue else self._insert)(statement, rows)

    @asynccontextmanager
    async def overlapping(self) -> AsyncGenerator[None]:
        """Inside, an insert or a compiled statement that gives no rows is queued, and the caller goes on.

        Any other statement, and the end of the block, waits for the queue and raises its error.
        """
        queue = self._queue = WriteQueue(self._insert)
        try:
            yield
            await queue.finish()
        finally:
            self._queue = None
            if await queue.abandon():
                self._has_statement_failed = True

    async def _insert(self, statement: Insert, rows: Sequence[tuple[Any, ...]]) -> None:
        driver = (await self._planned_connection(is_by_key=True)).info["driver"]
        try:
            await self.dialect.insert(driver, statement, rows)
        except self.dialect.driver_errors as error:
            raise self.dialect.wrapped(error) from None

    async def _finish_queue(self) -> None:
        if self._queue:
            await self._queue.finish()
