"""Finds the evaluations and deliveries that are due, and stores the lease under which each one runs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple

import sqlalchemy as sa

from ..connections.bulk import upsert
from ..connections.request_budget import RequestBudget
from ..connections.transaction import Transaction
from ..sharding.backend import Backend
from ..sharding.stored_shard import State, StoredShard
from ..tables import namespaces
from ..tables.saved import leases, monitors, notices
from .first_shard import FirstShard, named


class JobKind(StrEnum):
    EVALUATE = "monitor"
    DELIVER = "channel"


class Job(NamedTuple):
    namespace: str
    kind: JobKind
    name: str  # of the monitor or the channel


async def jobs_due(backend: Backend, by: int) -> dict[Job, int]:
    """Returns each with its time. A namespace that is being moved has none."""

    async def work(transaction: Transaction) -> dict[Job, int]:
        due: dict[Job, int] = {}
        for kind, name in ((JobKind.EVALUATE, monitors.c.name), (JobKind.DELIVER, notices.c.channel)):
            table = name.table
            rows = await transaction.fetch(
                sa.select(namespaces.c.name, name, sa.func.min(table.c.due_at))
                .join_from(table, namespaces, namespaces.c.id == table.c.namespace_id)
                .where(table.c.due_at <= by, namespaces.c.state == State.ACTIVE.value)
                .group_by(namespaces.c.name, name)
            )
            due |= {Job(namespace, kind, own): at for namespace, own, at in rows}
        return due

    return await backend.query(work, RequestBudget(backend.own_budget))


@dataclass
class LeaseState:
    leased_to: str | None = None
    leased_until: int = 0


class LeaseRow:
    def __init__(self, shard: FirstShard, name: str) -> None:
        self._shard = shard
        self._name = name

    async def change(self, edit: Callable[[LeaseState], None]) -> LeaseState:
        async def work(transaction: Transaction, stored: StoredShard) -> LeaseState:
            own = named(stored, leases, self._name)
            rows = await transaction.fetch(sa.select(*leases.c["leased_to", "leased_until"]).where(own))
            held = LeaseState(*rows[0]) if rows else LeaseState()
            state = replace(held)
            edit(state)
            if state.leased_to is None:
                await transaction.execute(leases.delete().where(own))
            elif state != held:
                await upsert(
                    transaction, leases, [{"namespace_id": stored.id, "name": self._name, **vars(state)}]
                )
            return state

        return await self._shard.write(work)
