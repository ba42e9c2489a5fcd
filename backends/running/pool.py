"""A bounded set of open connections.

SQLAlchemy's own pool takes about 100 µs to hand out and take back an async connection, which is a quarter
of all that a page of executions may cost.
"""

import asyncio

from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine


class Pool:
    def __init__(self, engine: AsyncEngine, size: int) -> None:
        self.size = size
        self.in_use = 0
        self._engine = engine
        self._places = asyncio.Semaphore(size)
        self._idle: list[AsyncConnection] = []

    @property
    def idle(self) -> int:
        return len(self._idle)

    async def take(self) -> AsyncConnection:
        await self._places.acquire()
        try:
            connection = self._idle.pop() if self._idle else await self._connect()
        except BaseException:
            self._places.release()
            raise
        self.in_use += 1
        return connection

    def give_back(self, connection: AsyncConnection) -> None:
        self._idle.append(connection)
        self._free_place()

    async def discard(self, connection: AsyncConnection) -> None:
        try:
            await _drop(connection)
        finally:
            self._free_place()

    async def drop_idle(self) -> None:
        while self._idle:
            await _drop(self._idle.pop())

    def _free_place(self) -> None:
        self.in_use -= 1
        self._places.release()

    async def _connect(self) -> AsyncConnection:
        connection = await self._engine.connect()
        connection.info["driver"] = (await connection.get_raw_connection()).driver_connection
        return connection


async def _drop(connection: AsyncConnection) -> None:
    await connection.invalidate()
    await connection.close()
