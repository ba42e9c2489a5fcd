"""Remembers the console sessions that were ended early, so that a copy of one's cookie is of no use.

Each is a lease that belongs to no namespace and lasts until the session would have ended. Every backend that
is up gets it, and any one of those can tell.
"""

import asyncio
from dataclasses import replace

import sqlalchemy as sa

from ...core import instants
from ...core.errors import RunglassError
from ..connections.bulk import upsert
from ..connections.request_budget import RequestBudget
from ..connections.snapshot import Mode
from ..connections.transaction import Transaction
from ..sharding.backend import Backend
from ..sharding.cluster import Cluster
from ..tables.saved import leases

_NO_NAMESPACE = -1
_OURS = leases.c.namespace_id == _NO_NAMESPACE


class SignedOutSessions:
    """Each method fails only if every backend does."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    async def add(self, session_id: str, ends_at: int) -> None:
        async def work(transaction: Transaction) -> None:
            await transaction.execute(leases.delete().where(_OURS, leases.c.leased_until < instants.now()))
            row = {"namespace_id": _NO_NAMESPACE, "name": session_id, "leased_until": ends_at}
            await upsert(transaction, leases, [row | {"leased_to": "signed out"}])

        async def failure_of(backend: Backend) -> RunglassError | None:
            budget = RequestBudget(replace(backend.own_budget, max_time_ms=self._cluster.shard_timeout_ms))
            try:
                return await backend.query(work, budget, Mode.WRITE)
            except RunglassError as error:
                return error

        failures = await asyncio.gather(*map(failure_of, self._cluster.backends.values()))
        if failures[0] and all(failures):
            raise failures[0]

    async def has(self, session_id: str) -> bool:
        held = sa.select(leases.c.name).where(_OURS, leases.c.name == session_id)
        found, failures = await self._cluster.ask_backends(
            "", self._cluster.backends, lambda each, _: each.fetch(held), self._cluster.internal_budget()
        )
        if not found:
            raise next(iter(failures.values()))
        return any(found.values())
