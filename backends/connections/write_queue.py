"""Holds the statements that a writer does not wait for, so that it builds more rows meanwhile."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

from ..dialects.base import Insert

Rows = list[tuple[Any, ...]]
Send = Callable[[], Awaitable[object]]


class _Inserts(NamedTuple):
    statement: Insert
    rows: Rows


class WriteQueue:
    """It sends them in order. Rows that wait for the same insert share one statement."""

    def __init__(self, insert: Callable[[Insert, Rows], Awaitable[None]]) -> None:
        self._insert = insert
        self._waiting = deque[Send | _Inserts]()
        self._sending: asyncio.Task[None] | None = None

    async def add(self, send: Send | _Inserts) -> None:
        self._waiting.append(send)
        await self._keep_sending()

    async def add_rows(self, statement: Insert, rows: Sequence[tuple[Any, ...]]) -> None:
        last = self._waiting[-1] if self._waiting else None
        if isinstance(last, _Inserts) and last.statement == statement:
            last.rows.extend(rows)
            await self._keep_sending()
        else:
            await self.add(_Inserts(statement, list(rows)))

    async def finish(self) -> None:
        """Raises the error of a statement that failed. Those after it are never sent."""
        if self._sending:
            await self._sending

    async def abandon(self) -> bool:
        """Returns whether it had to stop a statement."""
        if self._sending is None or self._sending.done():
            return bool(self._sending and (self._sending.cancelled() or self._sending.exception()))
        self._sending.cancel()
        await asyncio.gather(self._sending, return_exceptions=True)
        return True

    async def _keep_sending(self) -> None:
        if self._sending is None or self._sending.done():
            await self.finish()
            self._sending = asyncio.create_task(self._send())
        await asyncio.sleep(0)  # the next statement can start only while the writer yields

    async def _send(self) -> None:
        while self._waiting:
            each = self._waiting.popleft()
            await (self._insert(*each) if isinstance(each, _Inserts) else each())
