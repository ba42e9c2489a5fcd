"""Keeps what executions were before their latest changes, so that the feed can tell what left a filter."""

from typing import Any

import sqlalchemy as sa
from msgspec.structs import asdict

from ....core.attributes import Write, pack_writes
from ...connections.bulk import insert
from ...connections.prepared import ByKeys, Prepared, slot
from ...connections.transaction import Transaction
from ...sharding.stored_shard import StoredShard
from ...tables import executions, past_executions
from ..diff import FOLDABLE, Diff
from ..typed_values import fill_typed_columns, fold_case

# This counts positions, so that the table's size is bounded however fast a namespace changes.
REMEMBERED = 100_000
# Up to this length, packed attributes take about as much room as the rest of a row, and are copied whole.
_MOST_COPIED = 512

_owner, _replaced_at = past_executions.c["namespace_id", "replaced_at"]
_KEPT = [column.name for column in executions.columns if column.name in past_executions.columns]
_COPIED = sa.select(*executions.c[*_KEPT], slot(0, _replaced_at))
_COPY = ByKeys(
    executions.c.execution_key,
    lambda chosen: past_executions.insert().from_select([*_KEPT, "replaced_at"], _COPIED.where(chosen)),
)
_EXPIRE = Prepared(
    past_executions.delete().where(_owner == slot(0, _owner), _replaced_at <= slot(1, _replaced_at))
)


async def update(transaction: Transaction, shard: StoredShard, diff: Diff) -> None:
    replaced_at = shard.last_position + 1
    copied: list[bytes] = []
    partial: list[dict[str, Any]] = []
    for change in diff.changes:
        old, attributes = change.pending.old_row, change.pending.old_attributes
        if old and len(old.packed_attributes) <= _MOST_COPIED:
            copied.append(change.pending.key)
        elif old:
            replaced = [attributes.get(key) or Write(key, None, False, 0) for key in change.changed_keys]
            row = asdict(old)
            row.update(packed_attributes=pack_writes(replaced), replaced_at=replaced_at, is_partial=True)
            fill_typed_columns(shard.registry, row, replaced)
            fold_case(row, FOLDABLE)
            partial.append(row)
    await _COPY.run(transaction, shard.id, copied, replaced_at)
    await insert(transaction, past_executions, partial)
    step = max(1, REMEMBERED // 100)  # most small batches are spared a statement
    if shard.last_position > REMEMBERED and shard.last_position // step != diff.batch.last_position // step:
        await _EXPIRE.run(transaction, shard.id, shard.last_position - REMEMBERED)


def is_remembered(shard: StoredShard, since: int) -> bool:
    return since >= shard.last_position - REMEMBERED
