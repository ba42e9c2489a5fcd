"""One database, and transactions on its namespaces."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar
from weakref import WeakValueDictionary

import sqlalchemy as sa

from .allowance import Allowance
from .dialects import dialect_for
from .namespaces import Directory, Namespace
from .runner import Runner, Transaction
from .tables import attribute_definitions, namespaces

Result = TypeVar("Result")
NamespaceWork = Callable[[Transaction, Namespace], Awaitable[Result]]


class Backend:
    def __init__(self, name: str, url: str, pool_size: int = 16, write_timeout_ms: int = 60_000) -> None:
        self.name = name
        self.runner = Runner(dialect_for(url, pool_size))
        self.write_timeout_ms = write_timeout_ms
        self._directory = Directory()
        self._write_turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def read(self, name: str, work: NamespaceWork[Result], allowance: Allowance) -> Result:
        async def opened(transaction: Transaction) -> Result:
            return await work(transaction, await self._directory.open(transaction, name))

        return await self.runner.run(opened, allowance)

    async def write(self, name: str, work: NamespaceWork[Result], *, create: bool = False) -> Result:
        """The work runs with the namespace's row locked."""

        async def locked(transaction: Transaction) -> Result:
            if create:
                return await work(transaction, await self._directory.open_or_create(transaction, name))
            return await work(transaction, await self._directory.open(transaction, name, lock=True))

        # Writers of this process queue here, where they hold no connection that a reader could use.
        turn = self._write_turns.setdefault(name if self.runner.dialect.has_row_locks else "", asyncio.Lock())
        return await self.runner.run(locked, Allowance(self.write_timeout_ms, turn), writing=True)

    async def namespace_names(self, allowance: Allowance) -> list[str]:
        names = sa.select(namespaces.c.name).order_by(namespaces.c.name)
        return [
            row.name for row in await self.runner.run(lambda transaction: transaction.fetch(names), allowance)
        ]

    async def unfinished_reprojections(self) -> list[tuple[str, str]]:
        """Pairs of a namespace and a key."""
        unfinished = (
            sa.select(namespaces.c.name, attribute_definitions.c.attribute_key)
            .join(attribute_definitions, attribute_definitions.c.namespace_id == namespaces.c.id)
            .where(attribute_definitions.c.reprojecting)
        )
        allowance = Allowance(self.write_timeout_ms)
        rows = await self.runner.run(lambda transaction: transaction.fetch(unfinished), allowance)
        return [(row.name, row.attribute_key) for row in rows]
