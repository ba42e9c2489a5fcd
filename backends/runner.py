"""The one statement runner. Work that outlives its deadline or its caller is stopped in the database."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import AsyncExitStack, suppress
from typing import Any, TypeVar

from sqlalchemy.exc import DataError, DBAPIError, IntegrityError, ProgrammingError
from sqlalchemy.ext.asyncio import AsyncConnection

from ..core.errors import RunglassError, Unavailable
from .allowance import Allowance
from .dialects import Dialect
from .transaction import Transaction

log = logging.getLogger(__name__)

Result = TypeVar("Result")

# The database's own limit is a backstop, so it is set a little after ours.
_BACKSTOP_MS = 250
_CLOSING_SECONDS = 5


Work = Callable[[Transaction], Awaitable[Result]]
Gate = asyncio.Lock | asyncio.Semaphore


class Runner:
    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self._tasks: set[asyncio.Task[Any]] = set()

    async def run(
        self, work: Work[Result], allowance: Allowance, gates: Sequence[Gate] = (), *, writing: bool = False
    ) -> Result:
        """Passes the gates, then runs the work in one transaction, committed before this returns."""
        transaction = Transaction(self.dialect, allowance)
        # In a task of its own, so that a caller's cancellation cannot interrupt the clean-up.
        task = self._start(self._transact(transaction, work, gates, writing))
        allowance.track(task)
        try:
            await asyncio.wait(
                [task, allowance.closed], timeout=allowance.seconds_left, return_when=asyncio.FIRST_COMPLETED
            )
        finally:
            if not task.done():
                transaction.caller_left = True
                self._start(self._stop(transaction, task))
        if transaction.caller_left:
            raise transaction.why_stopped()
        return task.result()

    async def close(self) -> None:
        with suppress(TimeoutError):  # a frozen database must not keep the process alive
            async with asyncio.timeout(_CLOSING_SECONDS):
                while self._tasks:
                    await asyncio.wait(self._tasks)
                await self.dialect.close()

    def _start(self, coroutine: Coroutine[Any, Any, Result]) -> asyncio.Task[Result]:
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()  # a stopped transaction fails with nobody left to tell

    async def _stop(self, transaction: Transaction, task: asyncio.Task[Any]) -> None:
        if transaction.connection is None:
            task.cancel()
        else:
            await self.dialect.stop(transaction.connection, task)

    async def _transact(
        self, transaction: Transaction, work: Work[Result], gates: Sequence[Gate], writing: bool
    ) -> Result:
        async with AsyncExitStack() as passed:
            for gate in gates:
                await passed.enter_async_context(gate)
            try:
                connection = await self._begin(transaction, writing)
                return await self._finish(transaction, connection, work)
            except (RunglassError, DataError, IntegrityError, ProgrammingError):
                raise
            except (DBAPIError, OSError) as error:
                if transaction.should_stop():
                    raise transaction.why_stopped() from None
                raise _unavailable(error) from None

    async def _begin(self, transaction: Transaction, writing: bool, retry: bool = True) -> AsyncConnection:
        try:
            connection = transaction.connection = await self.dialect.engine.connect()
        except Exception as error:  # the drivers raise classes of their own here
            raise _unavailable(error) from None
        try:
            limit = transaction.allowance.meter.budget.max_time_ms + _BACKSTOP_MS
            if connection.info.get("limit") != limit:
                await self.dialect.limit_statements(connection, limit)
                connection.info["limit"] = limit
            await self.dialect.begin(connection, writing, transaction)
        except BaseException as error:
            await _release(transaction, connection, reusable=False)
            # The server may have closed a pooled connection while it was idle.
            if retry and isinstance(error, DBAPIError | OSError) and not transaction.should_stop():
                return await self._begin(transaction, writing, retry=False)
            raise
        return connection

    async def _finish(
        self, transaction: Transaction, connection: AsyncConnection, work: Work[Result]
    ) -> Result:
        ended = False
        try:
            try:
                result = await work(transaction)
            except RunglassError:
                await transaction.live_connection().exec_driver_sql("ROLLBACK")
                ended = True
                raise
            await transaction.live_connection().exec_driver_sql("COMMIT")
            ended = True
            return result
        finally:
            await _release(transaction, connection, reusable=ended and not transaction.caller_left)


async def _release(transaction: Transaction, connection: AsyncConnection, reusable: bool) -> None:
    transaction.connection = None
    if not reusable:
        await connection.invalidate()
    await connection.close()


class DatabaseUnavailable(Unavailable):
    """`reason` is the driver's own account, which is for the operator and not for callers."""

    def __init__(self, reason: str) -> None:
        super().__init__("The database is unavailable. Try again shortly.")
        self.reason = reason


def _unavailable(error: Exception) -> DatabaseUnavailable:
    cause = error.orig if isinstance(error, DBAPIError) else error
    reason = str(cause) or type(cause).__name__
    log.warning("The database is unavailable: %r", reason)
    return DatabaseUnavailable(reason)
