"""One database, and transactions on its shares of namespaces."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar
from weakref import WeakValueDictionary

from ..core.budget import Budget
from ..core.errors import Misconfigured
from . import versions
from .allowance import Allowance
from .dialects import dialect_for
from .namespaces import Directory, Namespace
from .runner import DatabaseUnavailable, Gate, Runner, Work
from .transaction import Transaction

Result = TypeVar("Result")
NamespaceWork = Callable[[Transaction, Namespace], Awaitable[Result]]


class Backend:
    def __init__(self, name: str, url: str, pool_size: int = 16, write_timeout_ms: int = 60_000) -> None:
        self.name = name
        self.runner = Runner(dialect_for(url, pool_size))
        self.own_budget = Budget(max_time_ms=write_timeout_ms)  # for work that is no tenant's query
        self._is_verified = False
        self._directory = Directory()
        self._tenant_share = max(1, pool_size // 2)
        self._tenant_gates: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()
        self._write_gates: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def verify(self) -> None:
        """Raises `Misconfigured` unless the schema is this release's."""
        await versions.require_current(self.runner, self.name)
        self._is_verified = True

    async def migrate(self) -> str | None:
        """The revision reached, or None when there was nothing to do."""
        try:
            return await versions.migrate(self.runner, self.name)
        except DatabaseUnavailable as error:
            raise versions.unusable(self.name, error.reason) from None

    async def read(
        self, name: str, work: NamespaceWork[Result], allowance: Allowance, epoch: int | None = None
    ) -> Result:
        async def opened(transaction: Transaction) -> Result:
            return await work(transaction, await self._directory.open(transaction, name, False, epoch))

        return await self.query(opened, allowance)

    async def query(self, work: Work[Result], allowance: Allowance) -> Result:
        # However slow a tenant's queries are, half of the connections are left for the others.
        share = self._tenant_gates.setdefault(allowance.tenant, asyncio.Semaphore(self._tenant_share))
        return await self._run(work, allowance, [allowance.turns[self.name], share], writing=False)

    async def write(self, name: str, work: NamespaceWork[Result], epoch: int | None = None) -> Result:
        """The work runs with the namespace's row locked."""

        async def locked(transaction: Transaction) -> Result:
            return await work(transaction, await self._directory.open(transaction, name, True, epoch))

        # Writers of this process queue here, where they hold no connection that a reader could use.
        turn = self._write_gates.setdefault(name if self.runner.dialect.has_row_locks else "", asyncio.Lock())
        return await self._run(locked, Allowance(self.own_budget), [turn], writing=True)

    async def _run(
        self, work: Work[Result], allowance: Allowance, gates: list[Gate], writing: bool
    ) -> Result:
        if not self._is_verified:  # it was down at start-up
            try:
                await self.verify()
            except Misconfigured as error:
                raise DatabaseUnavailable(error.message) from None
        return await self.runner.run(work, allowance, gates, writing=writing)
