"""What the routes of one server process share."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass, field

from starlette.requests import HTTPConnection

from ..backends.maintenance.background import run_maintenance
from ..backends.store import Store, open_store
from ..core.access import Grant
from ..core.budget import Budget
from ..schema.operation_cache import OperationCache
from ..schema.persisted_queries import PersistedQueries
from ..sources.following.registry import Source, configured_sources
from ..sources.following.runner import following
from .auth import TokenVerifier
from .quotas.admission import Quotas
from .quotas.policy import read_quota_file
from .settings import Settings
from .settings.deployment import cluster_of, replica_of


@dataclass(frozen=True, slots=True)
class Services:
    settings: Settings
    store: Store
    verifier: TokenVerifier
    quotas: Quotas
    sources: list[Source]
    persisted_queries: PersistedQueries = field(default_factory=PersistedQueries)
    operations: OperationCache = field(default_factory=OperationCache)

    async def authenticate(self, request: HTTPConnection) -> Grant:
        return await self.verifier.verify(request.headers.get("authorization"))


def services_of(request: HTTPConnection) -> Services:
    return request.scope["state"]["services"]


@asynccontextmanager
async def start_services(settings: Settings) -> AsyncGenerator[Services]:
    policy = read_quota_file(settings.server.quota_file) if settings.server.quota_file else settings.quotas
    quotas = Quotas(policy, Budget(max_time_ms=settings.server.query_timeout_ms))
    sources = configured_sources(settings.sources)
    cluster = cluster_of(settings)
    replica = replica_of(settings, cluster)
    channels = {name: channel.namespaces for name, channel in settings.channels.items()}
    async with (
        aclosing(TokenVerifier(settings.auth)) as verifier,
        open_store(cluster, replica, channels) as store,
    ):
        upkeep = asyncio.create_task(run_maintenance(cluster, replica))
        try:
            async with following(store, sources):
                yield Services(settings, store, verifier, quotas, sources)
        finally:
            upkeep.cancel()
            with suppress(asyncio.CancelledError):
                await upkeep
            if replica:
                await replica.close()
