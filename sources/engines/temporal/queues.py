"""Runs to describe, drawn from the store a page at a time."""

import time
from collections.abc import AsyncIterator
from itertools import takewhile

from ....core.state import ExecutionState
from ...following import Identity
from ...following.snapshots import VANISHED
from .runs import AT_ONCE, Runs

_MOST_IN_A_WRITE = 128


class Queue:
    def __init__(self, pages: AsyncIterator[list[ExecutionState]]) -> None:
        self.is_done = False
        self.began = time.monotonic()
        self._pages = pages
        self._waiting: list[Identity] = []

    async def take(self) -> list[Identity]:
        while not self._waiting and not self.is_done:
            self.is_done = await self._draw() is None
        return self._first(AT_ONCE)

    async def _draw(self) -> list[ExecutionState] | None:
        if (page := await anext(self._pages, None)) is None:
            return None
        runs = [run for run in page if VANISHED not in run.attributes]
        self._waiting += ((run.workflow_id, run.id) for run in runs)
        return runs

    def _first(self, count: int) -> list[Identity]:
        taken, self._waiting = self._waiting[:count], self._waiting[count:]
        return taken


class Backlog(Queue):
    """Runs that lack their histories. The next `ahead` of them are read before they are taken."""

    def __init__(self, pages: AsyncIterator[list[ExecutionState]], runs: Runs, ahead: int) -> None:
        super().__init__(pages)
        self._runs, self._ahead = runs, ahead

    async def take(self) -> list[Identity]:
        while len(self._waiting) <= self._ahead and (page := await self._draw()) is not None:
            self._runs.read_ahead(page)
        self.is_done = not self._waiting
        ready = takewhile(self._runs.ahead.is_ready, self._waiting[:_MOST_IN_A_WRITE])
        return self._first(max(AT_ONCE, len(list(ready))))
