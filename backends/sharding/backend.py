"""Runs transactions on the shards that one database holds."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar
from weakref import WeakValueDictionary

from cachetools import FIFOCache
from msgspec.structs import replace

from ...core.budget import Budget
from ...core.errors import InvalidQuery, Misconfigured, Unavailable
from ..connections import versions
from ..connections.activity import Activity
from ..connections.request_budget import RequestBudget
from ..connections.runner import DatabaseUnavailable, Lock, Runner, Work
from ..connections.snapshot import Mode
from ..connections.transaction import NeedsSnapshot, Transaction
from ..dialects import dialect_for
from .stored_shard import ShardLoader, StoredShard

Result = TypeVar("Result")
ShardWork = Callable[[Transaction, StoredShard], Awaitable[Result]]


class Backend:
    def __init__(self, name: str, url: str, pool_size: int = 16, write_timeout_ms: int = 60_000) -> None:
        self.name = name
        self.url = url  # it may hold a password
        self.runner = Runner(dialect_for(url), pool_size)
        self.own_budget = Budget(max_time_ms=write_timeout_ms)  # for work that is no tenant's query
        self.after_next_commit: dict[str, Callable[[], None]] = {}  # by namespace; each is called once
        self._is_verified = False
        self._loader = ShardLoader()
        self._last_seen = FIFOCache[str, StoredShard](1_024)
        self._most_per_tenant = max(1, pool_size // 2)
        self._tenant_limits: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()
        self._write_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._writers = Activity()

    @property
    def has_competing_writers(self) -> bool:
        """Whether several namespaces have lately written under the one lock of the whole database."""
        return not self.runner.dialect.has_row_locks and self._writers.has_several_tenants

    async def verify(self) -> None:
        """Raises `Misconfigured` unless the schema is this release's."""
        await versions.require_current(self.runner, self.name)
        self._is_verified = True

    async def migrate(self) -> str | None:
        """Returns the revision reached, or None when there was nothing to do."""
        try:
            return await versions.migrate(self.runner, self.name)
        except DatabaseUnavailable as error:
            raise versions.unusable(self.name, error.reason) from None

    async def read(
        self,
        name: str,
        work: ShardWork[Result],
        request_budget: RequestBudget,
        epoch: int | None = None,
        single_statement: bool = False,
    ) -> Result:
        """With `single_statement`, the work is first tried on the shard as last seen, in one round trip."""
        registry_token = 0

        async def opened(transaction: Transaction) -> Result:
            nonlocal registry_token
            stored = await self._loader.open(transaction, name, False, epoch)
            registry_token = stored.registry_token
            if single_statement and stored.id:
                self._last_seen[name] = replace(stored)  # the work leaves its own notes on it
            return await work(transaction, stored)

        async def has_same_registry(transaction: Transaction) -> bool:
            return (await self._loader.open(transaction, name, False, epoch)).registry_token == registry_token

        has_snapshot = not self.runner.dialect.is_distributed
        if single_statement and has_snapshot and (seen := self._last_seen.get(name)):
            try:
                return await self.query(
                    lambda each: work(each, replace(seen)), request_budget, Mode.SINGLE_STATEMENT
                )
            except DatabaseUnavailable:
                raise
            except (NeedsSnapshot, InvalidQuery, Unavailable):
                pass  # a refusal may only mean that the cached shard is out of date
        while True:
            result = await self.query(opened, request_budget)
            # With no snapshot, rows may be newer than the registry, so a change to it means reading again.
            if has_snapshot or await self.query(has_same_registry, request_budget):
                return result

    async def query(
        self, work: Work[Result], request_budget: RequestBudget, mode: Mode = Mode.READ
    ) -> Result:
        # However slow a tenant's queries are, half of the connections are left for the others.
        tenant, own_lock = request_budget.tenant, request_budget.backend_locks[self.name]
        if (limit := self._tenant_limits.get(tenant)) is None:
            limit = self._tenant_limits[tenant] = asyncio.Semaphore(self._most_per_tenant)
        return await self._run(work, request_budget, [own_lock, limit], mode)

    async def write(self, name: str, work: ShardWork[Result], epoch: int | None = None) -> Result:
        """The work runs with the namespace's row locked."""

        async def locked(transaction: Transaction) -> Result:
            return await work(transaction, await self._loader.open(transaction, name, True, epoch))

        self._writers.note(name)
        # Writers of this process queue here, where they hold no connection that a reader could use.
        lock = self._write_locks.setdefault(name if self.runner.dialect.has_row_locks else "", asyncio.Lock())
        result = await self._run(locked, RequestBudget(self.own_budget), [lock], Mode.WRITE)
        if listener := self.after_next_commit.pop(name, None):
            listener()
        return result

    async def _run(
        self, work: Work[Result], request_budget: RequestBudget, locks: list[Lock], mode: Mode
    ) -> Result:
        if not self._is_verified:  # it was down at start-up
            try:
                async with asyncio.timeout(request_budget.seconds_left):
                    await self.verify()
            except TimeoutError:
                raise request_budget.meter.overdue() from None
            except Misconfigured as error:
                raise DatabaseUnavailable(error.message) from None
        return await self.runner.run(work, request_budget, locks, mode)
