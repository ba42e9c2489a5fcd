"""Runs every transaction. Work that outlives its deadline or its caller is stopped in the database."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from sqlalchemy.exc import DataError, DBAPIError, IntegrityError, ProgrammingError
from sqlalchemy.ext.asyncio import AsyncConnection

from ...core.errors import RunglassError, Unavailable
from ..dialects import Dialect
from ..dialects.hosts import reason_of
from .pool import Pool
from .request_budget import RequestBudget
from .snapshot import Mode
from .transaction import NeedsSnapshot, Transaction

log = logging.getLogger(__name__)

Result = TypeVar("Result")
Work = Callable[[Transaction], Awaitable[Result]]
Lock = asyncio.Lock | asyncio.Semaphore

# The database's own limit is a backstop, so it is set a little after ours.
_BACKSTOP_MS = 250
_CLOSING_SECONDS = 5


class DatabaseUnavailable(Unavailable):
    """`reason` is the driver's own account, which is for the operator and not for callers."""

    def __init__(self, reason: str) -> None:
        super().__init__("The database is unavailable. Try again shortly.")
        self.reason = reason


class Runner:
    def __init__(self, dialect: Dialect, pool_size: int) -> None:
        self.dialect = dialect
        self.pool = Pool(dialect.engine, pool_size)
        self._tasks: set[asyncio.Task[Any]] = set()

    async def run(
        self,
        work: Work[Result],
        request_budget: RequestBudget,
        locks: Sequence[Lock] = (),
        mode: Mode = Mode.READ,
    ) -> Result:
        """Takes the locks, then runs the work in one transaction, committed before this returns."""
        transaction = Transaction(self.dialect, request_budget, mode)
        # It runs in a task of its own, so that a caller's cancellation cannot interrupt the clean-up.
        self._tasks.add(task := asyncio.Task(self._transact(transaction, work, locks)))
        try:
            await request_budget.wait_for(task)
        finally:
            if task.done():
                self._forget(task)
            else:
                transaction.caller_left = True
                self._tasks.add(stopping := asyncio.create_task(self._stop(transaction, task)))
                for each in task, stopping:
                    each.add_done_callback(self._forget)
        if transaction.caller_left:
            raise transaction.overrun()
        return task.result()

    async def close(self) -> None:
        with suppress(TimeoutError):  # a frozen database must not keep the process alive
            async with asyncio.timeout(_CLOSING_SECONDS):
                while self._tasks:
                    await asyncio.wait(self._tasks)
                await self.pool.close()

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()  # a stopped transaction fails with nobody left to tell

    async def _stop(self, transaction: Transaction, task: asyncio.Task[Any]) -> None:
        if transaction.connection is not None:
            await self.dialect.stop(transaction.connection, task)
        elif not transaction.is_cleaning_up:
            task.cancel()

    async def _transact(self, transaction: Transaction, work: Work[Result], locks: Sequence[Lock]) -> Result:
        held: list[Lock] = []
        try:
            for lock in locks:
                await lock.acquire()
                held.append(lock)
            return await self._finish(transaction, await self._begin(transaction), work)
        except (DataError, IntegrityError, ProgrammingError):
            raise
        except (DBAPIError, OSError) as error:
            raise (transaction.why_stopped() if transaction.should_stop() else _unavailable(error)) from None
        finally:
            for lock in held:
                lock.release()

    async def _begin(self, transaction: Transaction, retry: bool = True) -> AsyncConnection:
        transaction.is_cleaning_up = False
        try:
            connection = transaction.connection = await self.pool.take(transaction.mode is Mode.WRITE)
        except Exception as error:  # the drivers raise classes of their own here
            raise _unavailable(error) from None
        try:
            limit_ms = transaction.request_budget.meter.budget.max_time_ms + _BACKSTOP_MS
            await self.dialect.limit(connection, limit_ms, transaction)
            transaction.has_begin = transaction.mode is not Mode.SINGLE_STATEMENT or self.dialect.is_pooled(
                connection
            )
            if transaction.has_begin:
                await self.dialect.begin(connection, transaction.mode is Mode.WRITE, transaction)
        except BaseException as error:
            await self._discard(transaction, connection)
            # A server that closed this connection while it was idle has probably closed the others.
            if retry and isinstance(error, DBAPIError | OSError) and not transaction.should_stop():
                await self.pool.drop_idle()
                return await self._begin(transaction, retry=False)
            raise
        return connection

    async def _finish(
        self, transaction: Transaction, connection: AsyncConnection, work: Work[Result]
    ) -> Result:
        is_reusable = False
        try:
            try:
                result = await work(transaction)
            except (RunglassError, NeedsSnapshot):
                is_reusable = await transaction.end(commit=False)
                raise
            is_reusable = await transaction.end(commit=True)
            return result
        finally:
            if is_reusable and not transaction.caller_left:
                transaction.connection = None
                self.pool.give_back(connection, transaction.mode is Mode.WRITE)
                if self.dialect.is_pooled(connection):
                    self.pool.trim_later()
            else:
                await self._discard(transaction, connection)

    async def _discard(self, transaction: Transaction, connection: AsyncConnection) -> None:
        transaction.connection, transaction.is_cleaning_up = None, True
        await self.pool.discard(connection)


def _unavailable(error: Exception) -> DatabaseUnavailable:
    reason = reason_of((error.orig if isinstance(error, DBAPIError) else None) or error)
    log.warning("The database is unavailable: %r", reason)
    return DatabaseUnavailable(reason)
