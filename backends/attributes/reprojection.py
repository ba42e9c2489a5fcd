"""Reads an attribute's stored values again under its new type, a batch at a time."""

import sqlalchemy as sa

from ..connections.transaction import Transaction
from ..plan.compiler import Compiler
from ..sharding.stored_shard import StoredShard
from ..tables import attribute_definitions, executions
from ..tables.slots import column_name, in_pool
from ..write.load import load_executions
from ..write.pending import STATES
from ..write.projector import rewrite
from .registry import of_key

# Writers wait while a batch holds the namespace's lock, so a batch is kept to tens of milliseconds.
BATCH_SIZE = 500


async def reproject_batch(transaction: Transaction, shard: StoredShard, key: str) -> float:
    """Takes the walk over the executions one batch further, and returns the fraction of it that is done.

    Progress is committed with the batch, so any process can carry on from it.
    """
    definition = shard.registry.definitions.get(key)
    if definition is None or not definition.reprojecting:
        return 1.0
    this_definition = of_key(attribute_definitions, shard, key)
    start = await transaction.scalar(
        sa.select(attribute_definitions.c.reprojected_through).where(this_definition)
    )
    by_key = executions.c.execution_key
    ahead = sa.true() if start is None else by_key > start
    keys = sa.select(by_key).where(shard.owns(executions), ahead).order_by(by_key)
    end: bytes | None = await transaction.scalar(keys.offset(BATCH_SIZE - 1).limit(1))

    concerned = Compiler(transaction.dialect, shard, executions).has_raw(key)
    if in_pool(definition):  # the column may hold what an earlier attribute left in it
        concerned |= executions.c[column_name(definition)].is_not(None)
    in_batch = ahead if end is None else ahead & (by_key <= end)
    outdated = executions.c.registry_epoch < definition.epoch
    stale = await load_executions(transaction, shard, STATES.where(in_batch, outdated, concerned))

    progress = {"reprojected_through": end, "reprojecting": end is not None}
    await transaction.execute(attribute_definitions.update().where(this_definition).values(progress))
    finished = {"registry_epoch": shard.registry.epoch + 1} if end is None else {}
    await rewrite(transaction, shard, stale, **finished)
    # Keys are spread evenly, so the last one reached tells how far the walk has come.
    return 1.0 if end is None else int.from_bytes(end[:4]) / 2**32
