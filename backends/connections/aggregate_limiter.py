"""Limits how many aggregates a tenant runs at once, because each can keep a core busy. The rest wait."""

import asyncio
import os
from collections.abc import AsyncGenerator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from weakref import WeakValueDictionary

from .activity import Activity
from .request_budget import RequestBudget
from .runner import Runner

_CONNECTIONS_FOR_EACH = 8


class AggregateLimiter:
    """While other tenants are active, one tenant's aggregates use at most half of a local database's cores.

    On two cores, two aggregates make another tenant's slowest pages five times slower, and one a quarter.
    """

    def __init__(self, runners: Sequence[Runner], activity: Activity) -> None:
        self._most = max(1, min(runner.pool.size for runner in runners) // _CONNECTIONS_FOR_EACH)
        shares_cores = any(runner.dialect.is_on_this_machine for runner in runners)
        self._most_if_shared = max(1, (os.cpu_count() or 1) // 2) if shares_cores else self._most
        self._semaphores: WeakValueDictionary[tuple[str, int], asyncio.Semaphore] = WeakValueDictionary()
        self._activity = activity

    @asynccontextmanager
    async def acquire(self, request_budget: RequestBudget) -> AsyncGenerator[None]:
        async with AsyncExitStack() as held:
            await self._enter(held, request_budget, self._most)
            if self._most_if_shared < self._most and self._activity.has_several_tenants:
                await self._enter(held, request_budget, self._most_if_shared)
            yield

    async def _enter(self, held: AsyncExitStack, request_budget: RequestBudget, most: int) -> None:
        semaphore = self._semaphores.setdefault((request_budget.tenant, most), asyncio.Semaphore(most))
        try:
            async with asyncio.timeout(request_budget.seconds_left):
                await held.enter_async_context(semaphore)
        except TimeoutError:
            raise request_budget.meter.overdue() from None
