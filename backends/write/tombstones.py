"""A purged execution leaves a tombstone, which keeps its own records out and lets a later run's in."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from ...core import instants
from ...core.attributes import unpack_writes
from ...core.model import OPEN_STATUSES
from ..connections.bulk import upsert
from ..connections.prepared import ByKeys
from ..connections.transaction import Transaction
from ..sharding.stored_shard import StoredShard
from ..tables import events, executions, tombstones
from ..tables.declarations import OnPurge, tables_declared
from .derived.key_counts import KeyCounts
from .fold import Tombstone

_TOMBSTONES = ByKeys(
    tombstones.c.execution_key, sa.select(*tombstones.c["execution_key", "closed_at", "is_unfinished"]).where
)


async def load_tombstones(
    transaction: Transaction, shard: StoredShard, keys: Sequence[bytes]
) -> dict[bytes, Tombstone]:
    columns = await _TOMBSTONES.run(transaction, shard.id, keys if shard.purged_count else ())
    return {key: Tombstone(*rest) for key, *rest in zip(*columns, strict=True)}


async def write_tombstones(transaction: Transaction, shard: StoredShard, keys: Sequence[bytes]) -> int:
    """Begins to purge these executions. Returns the number whose purge had not begun already."""
    earlier = await load_tombstones(transaction, shard, keys)
    keys = [key for key in keys if key not in earlier or not earlier[key].is_unfinished]
    # An event may be dated after its run closed, and a replay must not bring that one back either.
    # A time in the future is a mistake, which must not keep later runs out.
    now = instants.now()
    last_event_at = sa.select(sa.func.max(events.c.at)).where(
        transaction.dialect.same_execution(events, executions), events.c.at <= now
    )
    columns = executions.c["execution_key", "status", "closed_at", "started_at"]
    runs = sa.select(*columns, last_event_at.scalar_subquery()).where(shard.owns_executions(executions, keys))
    rows: list[dict[str, Any]] = []
    for key, status, closed_at, *times in await transaction.fetch(runs):
        past = [time for time in times if time is not None and time <= now]
        latest = max([now if closed_at is None else closed_at, *past])
        row = {"closed_at": None if status in OPEN_STATUSES else latest, "is_unfinished": True}
        rows.append(shard.owner_columns(key) | row)
    await upsert(transaction, tombstones, rows)
    return len(rows)


async def finish_purge(transaction: Transaction, shard: StoredShard, keys: Sequence[bytes]) -> None:
    """Deletes whatever is left of these executions."""
    attributes = sa.select(*executions.c["packed_attributes", "registry_epoch"])
    counts = KeyCounts(shard)
    for packed, epoch in await transaction.fetch(attributes.where(shard.owns_executions(executions, keys))):
        counts.subtract(unpack_writes(packed), epoch)
    await counts.save(transaction)
    for table in tables_declared(OnPurge.DELETE, OnPurge.DELETE_IN_BATCHES):
        await transaction.execute(table.delete().where(shard.owns_executions(table, keys)))
    shard.last_position += 1
    await transaction.execute(shard.update(last_position=shard.last_position))
    finished = tombstones.update().where(shard.owns_executions(tombstones, keys))
    await transaction.execute(finished.values(is_unfinished=False, position=shard.last_position))
