"""Removes executions for good, when an operator asks or once they outlive a namespace's retention."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Self

import sqlalchemy as sa

from ...core import instants
from ...core.access import EVERY_NAMESPACE
from ...core.errors import RunglassError
from ...core.identity import hash_of_workflow
from ...core.instants import DAY, HOUR
from ...core.model import OPEN_STATUSES, TERMINAL_STATUSES
from ...core.placement import Shard
from ...core.values import AttributeType, Value
from ..attributes.registry import delete_unused_keys
from ..connections.pacing import PAUSE_BETWEEN_BATCHES
from ..connections.transaction import Row, Transaction
from ..plan.compiler import Condition
from ..saved.alerts import purge_alerts
from ..sharding.backend import ShardWork
from ..sharding.cluster import Cluster
from ..sharding.commits import record_commit
from ..sharding.stored_shard import StoredShard
from ..tables import executions
from ..tables.declarations import OnPurge, tables_declared
from ..tables.saved import alerts
from ..write.tombstones import finish_purge, write_tombstones
from .batches import DELETED_AT_ONCE, delete_some

log = logging.getLogger(__name__)

_EXECUTIONS_AT_ONCE = 200
_MICROSECONDS = {"h": HOUR, "d": DAY}


def cutoff_of(window: str) -> int:
    """Returns the instant that lies a window such as "30d" or "12h" ago."""
    return instants.now() - int(window[:-1]) * _MICROSECONDS[window[-1]]


@dataclass(frozen=True, slots=True)
class Extent:
    executions: int
    open_executions: int
    events: int


@dataclass(frozen=True, slots=True)
class Purge:
    cluster: Cluster
    shards: Sequence[Shard]
    condition: Condition
    indexed_by: str  # the order in which an index yields what matches
    alert_shards: Sequence[Shard]  # a namespace keeps its alerts on its first shard
    remove_alerts: ShardWork[None]

    @classmethod
    def of_workflow(cls, cluster: Cluster, namespace: str, workflow_id: str) -> Self:
        """Takes every execution of the workflow, open or closed."""
        shards = [shard for shard in cluster.shards(namespace) if shard.owns(hash_of_workflow(workflow_id))]
        named = Value(AttributeType.KEYWORD, workflow_id)
        of_alerts = partial(purge_alerts, among=sa.true(), goes=lambda alert: named in alert.keys)
        condition, first = executions.c.workflow_id == workflow_id, cluster.shards(namespace)[:1]
        return cls(cluster, shards, condition, "start_order", first, of_alerts)

    @classmethod
    def of_closed_before(cls, cluster: Cluster, shards: Sequence[Shard], cutoff: int) -> Self:
        # A run that was reopened may still have a time of closing.
        is_closed = executions.c.status.in_([status.value for status in TERMINAL_STATUSES])
        of_alerts = partial(
            purge_alerts,
            among=alerts.c.number < cutoff,  # numbers follow the clock
            goes=lambda alert: (alert.resolved_at or cutoff) < cutoff,
        )
        first = [shard for shard in shards if shard == cluster.shards(shard.namespace)[0]]
        return cls(
            cluster, shards, is_closed & (executions.c.closed_at < cutoff), "closed_at", first, of_alerts
        )

    async def extent(self) -> Extent:
        """Counts what the purge would remove."""
        is_open = executions.c.status.in_([status.value for status in OPEN_STATUSES])
        totals = sa.select(
            sa.func.count(), sa.func.count(sa.case((is_open, 1))), sa.func.sum(executions.c.event_count)
        )

        async def count(transaction: Transaction, stored: StoredShard) -> Sequence[Row]:
            return await transaction.fetch(totals.where(stored.owns(executions), self.condition))

        answers = await self.cluster.read(self.shards, count, self.cluster.internal_budget())
        return Extent(*(sum(int(rows[0][at] or 0) for rows in answers.complete()) for at in range(3)))

    async def batches(self) -> AsyncIterator[int]:
        """Yields how many executions each batch removed."""
        for shard in self.alert_shards:
            await self.cluster.write(shard, self.remove_alerts)
        for shard in self.shards:
            while (removed := await self.cluster.write(shard, self.remove_some)) is not None:
                yield removed
                await asyncio.sleep(PAUSE_BETWEEN_BATCHES)

    async def remove_some(self, transaction: Transaction, stored: StoredShard) -> int | None:
        """Returns how many executions it removed, or None when none was left."""
        matching = sa.select(*executions.c["execution_key", "event_count"]).where(
            stored.owns(executions), self.condition
        )
        rows = await transaction.fetch(
            matching.order_by(executions.c[self.indexed_by]).limit(_EXECUTIONS_AT_ONCE + 1)
        )
        if not rows:
            return None
        fitting = sum(total <= DELETED_AT_ONCE for total in accumulate(row.event_count for row in rows))
        keys = [row.execution_key for row in rows[: min(max(fitting, 1), _EXECUTIONS_AT_ONCE)]]

        # A long history takes several batches. Its tombstone comes first, so nothing is added meanwhile.
        begun = await write_tombstones(transaction, stored, keys)
        await record_commit(transaction, stored, purged_count=stored.purged_count + begun)
        for table in tables_declared(OnPurge.DELETE_IN_BATCHES):
            if await delete_some(transaction, table, stored.owns_executions(table, keys)):
                return 0
        await finish_purge(transaction, stored, keys)
        if len(keys) == len(rows):  # this reads every key, so it waits for the last batch
            await delete_unused_keys(transaction, stored)
        return len(keys)


async def expire(cluster: Cluster, backend: str) -> None:
    """Applies retention to one backend."""
    windows = cluster.retention
    names = windows.keys() - {EVERY_NAMESPACE}
    if windows.get(EVERY_NAMESPACE) and backend in cluster.default_placement:
        names |= await cluster.unlisted_namespaces(cluster.internal_budget())
    for name in sorted(names):
        if window := windows.get(name, windows.get(EVERY_NAMESPACE)):
            try:
                purge = Purge.of_closed_before(cluster, cluster.shards_on(backend, name), cutoff_of(window))
                if removed := sum([count async for count in purge.batches()]):
                    log.info("Retention removed %d executions of %s from %s", removed, name, backend)
            except RunglassError as error:  # one namespace's trouble must not hold up the rest
                log.warning("Retention in %s will be tried again: %s", name, error.message)
