"""Keeps a bounded set of open connections.

SQLAlchemy's own pool takes about 100 µs to hand out and take back an async connection, which is a quarter
of all that a page of executions may cost.
"""

import asyncio
from functools import cached_property
from typing import Any

from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine

# In session mode, a pooler keeps one of its few server connections for each of ours, even an idle one.
SURPLUS_SECONDS = 5


class _Connection(AsyncConnection):
    @cached_property
    def info(self) -> dict[Any, Any]:  # pyright: ignore[reportIncompatibleMethodOverride]
        """Each statement reads this, and SQLAlchemy would go through five properties every time."""
        return super().info


class Pool:
    def __init__(self, engine: AsyncEngine, size: int) -> None:
        self.size = size
        self.in_use = 0
        self._engine = engine
        self._capacity = asyncio.Semaphore(size)
        self._idle: list[AsyncConnection] = []
        self._least_idle = 0  # since the last trim
        self._trimming: asyncio.Task[None] | None = None

    @property
    def idle(self) -> int:
        return len(self._idle)

    async def take(self, is_writer: bool = False) -> AsyncConnection:
        """Writers and readers use opposite ends, as another connection's write empties SQLite's cache."""
        await self._capacity.acquire()
        try:
            connection = self._idle.pop(0 if is_writer else -1) if self._idle else await self._connect()
        except BaseException:
            self._capacity.release()
            raise
        self.in_use += 1
        self._least_idle = min(self._least_idle, len(self._idle))
        return connection

    def give_back(self, connection: AsyncConnection, is_writer: bool = False) -> None:
        self._idle.insert(0 if is_writer else len(self._idle), connection)
        self._release()

    def trim_later(self) -> None:
        """Closes the connections that go unused for a while, all but one."""
        if self._trimming is None and len(self._idle) > 1:
            self._trimming = asyncio.create_task(self._trim())

    async def close(self) -> None:
        if self._trimming is not None:
            self._trimming.cancel()
            await asyncio.wait([self._trimming])
        await self.drop_idle()

    async def discard(self, connection: AsyncConnection) -> None:
        try:
            await _drop(connection)
        finally:
            self._release()

    async def drop_idle(self) -> None:
        while self._idle:
            await _drop(self._idle.pop())

    async def _trim(self) -> None:
        try:
            while len(self._idle) > 1:
                self._least_idle = len(self._idle)
                await asyncio.sleep(SURPLUS_SECONDS)
                while self._least_idle > 0 and len(self._idle) > 1:
                    self._least_idle -= 1
                    await _drop(self._idle.pop(0))
        finally:
            self._trimming = None

    def _release(self) -> None:
        self.in_use -= 1
        self._capacity.release()

    async def _connect(self) -> AsyncConnection:
        connection = await _Connection(self._engine)
        connection.info["driver"] = (await connection.get_raw_connection()).driver_connection
        return connection


async def _drop(connection: AsyncConnection) -> None:
    await connection.invalidate()
    await connection.close()
