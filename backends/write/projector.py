"""Applies a batch to a shard whose row is locked. The fold and the diff use no database and no clock."""

from collections.abc import Sequence

from ...core import instants
from ...core.identity import execution_key
from ...core.records import Record
from ...core.slices import in_slices
from ..connections.bulk import ROWS_AT_ONCE, Inserts, upsert
from ..connections.transaction import Transaction
from ..sharding.commits import record_commit
from ..sharding.stored_shard import StoredShard
from ..tables import events
from .fold import Batch, Outcome, fold, new_batch
from .load import load
from .pending import PendingExecution
from .write import write


async def project(
    transaction: Transaction, shard: StoredShard, records: Sequence[Record], caps_keys: bool = False
) -> list[Outcome]:
    """Returns an outcome for each record, in order."""
    ids = [(record.workflow_id, record.execution_id) for record in records]
    keys = {each: execution_key(*each) for each in set(ids)}
    keyed = list(zip(map(keys.__getitem__, ids), records, strict=True))
    now = instants.now()
    loaded = await load(transaction, shard, keyed, caps_keys)
    batch = new_batch(shard, loaded, keyed, now)
    async with transaction.overlapping():
        new_events = Inserts(transaction, events)
        for some in in_slices(keyed, ROWS_AT_ONCE):
            await new_events.add(fold(shard, loaded, batch, some))
        await upsert(transaction, events, list(batch.filled_in_events.values()), ["extra_fields"])
        await write(transaction, shard, batch)
        if batch.changed:
            counters = {"last_position": batch.last_position, "last_minted_id": batch.last_minted_id}
            await record_commit(transaction, shard, projected_at=now, **counters)
    return batch.outcomes


async def rewrite(
    transaction: Transaction, shard: StoredShard, executions: Sequence[PendingExecution], **columns: object
) -> None:
    """Writes executions at new positions, under the present registry. `columns` go to the shard's row."""
    batch = Batch(shard.last_position, shard.last_minted_id)
    for pending in executions:
        batch.note_change(pending)
    async with transaction.overlapping():
        await write(transaction, shard, batch)
    await record_commit(transaction, shard, last_position=batch.last_position, **columns)
