"""The way in to the data. Everything but the list of namespaces needs a scope."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import asynccontextmanager

from ..core.access import Grant, Permission, Scope
from ..core.attributes import KeyReport, check_key
from ..core.errors import InvalidQuery, RunglassError, did_you_mean, quoted
from ..core.records import Record
from ..core.values import AttributeType
from . import registry, versions
from .allowance import Allowance
from .backend import Backend
from .namespaces import Namespace
from .projector import Outcome, project
from .reader import Reader
from .runner import Transaction

log = logging.getLogger(__name__)

# SQLite's lock has no queue: a writer in another process gets in only if it finds the lock free.
_PAUSE_BETWEEN_BATCHES = 0.01
_RESUME_EVERY_SECONDS = 2.0
_REPROJECT_INLINE_SECONDS = 3.0


class Store:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    async def namespaces(self, grant: Grant, allowance: Allowance) -> list[str]:
        """Those that the grant covers and that have been written to."""
        grant.require(Permission.READ)
        return [name for name in await self._backend.namespace_names(allowance) if grant.covers(name)]

    def reader(self, scope: Scope, allowance: Allowance) -> Reader:
        scope.grant.require(Permission.READ)
        return Reader(self._backend, scope.namespace, allowance)

    async def project(self, scope: Scope, records: Sequence[Record]) -> list[Outcome]:
        """All or nothing. When this returns, the batch is durable and visible."""
        scope.grant.require(Permission.INGEST)
        return await self._backend.write(
            scope.namespace,
            lambda transaction, namespace: project(transaction, namespace, records),
            create=True,
        )

    async def register(self, scope: Scope, key: str, type: AttributeType) -> None:
        """Commits the definition. Values already held are stale until they are reprojected."""

        async def work(transaction: Transaction, namespace: Namespace) -> None:
            await registry.register(transaction, namespace, key, type, scope.grant.subject)

        scope.grant.require(Permission.ADMIN)
        check_key(key)
        await self._backend.write(scope.namespace, work, create=True)

    async def unregister(self, scope: Scope, key: str) -> bool:
        async def work(transaction: Transaction, namespace: Namespace) -> bool:
            return await registry.unregister(transaction, namespace, key, scope.grant.subject)

        scope.grant.require(Permission.ADMIN)
        check_key(key)
        return await self._backend.write(scope.namespace, work)

    async def reprojection(self, scope: Scope, key: str) -> AsyncIterator[float]:
        """Reprojects a batch at a time, and yields the share that is done after each."""

        async def first_batch(transaction: Transaction, namespace: Namespace) -> float:
            if key not in (known := namespace.registry.definitions):
                raise InvalidQuery(
                    f"The attribute {quoted(key)} is not registered.{did_you_mean(key, known)}", field="key"
                )
            return await registry.reproject_batch(transaction, namespace, key)

        scope.grant.require(Permission.ADMIN)
        check_key(key)
        done = await self._backend.write(scope.namespace, first_batch)
        yield done
        while done < 1:
            done = await self._reproject_more(scope.namespace, key)
            yield done

    async def reproject(self, scope: Scope, key: str) -> KeyReport:
        """Works for as long as a caller can be kept waiting. `resume_reprojections` does the rest."""
        give_up_at = time.monotonic() + _REPROJECT_INLINE_SECONDS
        async for _ in self.reprojection(scope, key):
            if time.monotonic() >= give_up_at:
                break
        return await self.reader(scope, Allowance(self._backend.write_timeout_ms)).key_report(key)

    async def resume_reprojections(self) -> None:
        """Runs until cancelled, finishing whatever reprojection any process has begun."""
        while True:
            unfinished: list[tuple[str, str]] = []
            try:
                unfinished = await self._backend.unfinished_reprojections()
                for namespace, key in unfinished:
                    await self._reproject_more(namespace, key)
            except Exception as error:
                log.warning("Reprojection will be tried again", exc_info=not isinstance(error, RunglassError))
                unfinished = []
            if not unfinished:
                await asyncio.sleep(_RESUME_EVERY_SECONDS)

    async def _reproject_more(self, name: str, key: str) -> float:
        await asyncio.sleep(_PAUSE_BETWEEN_BATCHES)
        return await self._backend.write(
            name, lambda transaction, namespace: registry.reproject_batch(transaction, namespace, key)
        )


@asynccontextmanager
async def open_store(backend: Backend) -> AsyncGenerator[Store]:
    """Refuses a database whose schema is not this release's."""
    try:
        await versions.require_current(backend.runner, backend.name)
        yield Store(backend)
    finally:
        await backend.runner.close()
