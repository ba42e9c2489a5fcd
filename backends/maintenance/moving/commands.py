"""Begins, resumes and abandons a move, and deletes what it leaves behind."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from ....core.errors import InvalidQuery, Unavailable, quoted
from ...connections.pacing import PAUSE_BETWEEN_BATCHES
from ...connections.transaction import Transaction
from ...sharding.cluster import Cluster
from ...sharding.stored_shard import State, StoredShard, claim, shards_named
from ...tables import namespaces
from ...tables.declarations import declarations
from ..batches import delete_some
from ..copying import Overtaken, Report, ShardAtEpoch
from .plan import change_state, require_known
from .records import Records


async def move(cluster: Cluster, name: str, destination: Sequence[str], report: Report) -> None:
    """Begins or resumes a move. On return the namespace lives on those backends, in that order."""
    require_known(cluster, destination)
    if len(set(destination)) < len(destination):
        raise InvalidQuery("Name each backend once.")
    records = await _finish_decided(cluster, name, report)
    plan = records.move_under_way()
    if plan is None:
        if records.home()[1] == list(destination):
            return
        plan = records.new_move(list(destination))
    elif plan.destination != list(destination):
        raise plan.conflict(plan.destination)
    with suppress(Overtaken):
        await plan.carry_out(report)
    if (await _finish_decided(cluster, name, report)).home()[1] != list(destination):
        raise Unavailable(f"The move of {quoted(name)} was overtaken or abandoned by another process.")


async def abort(cluster: Cluster, name: str, report: Report) -> list[str]:
    """Lets the old placement take writes again. Returns the backends that could not be told."""
    records = await Records.of(cluster, name)
    if any(records.is_switching(plan) for plan in records.final_moves()):
        raise _too_late(name)
    if plan := records.move_under_way():
        first, *others = plan.new_shards()
        await first.write(partial(_abandon, first))
        for target in others:
            with suppress(Unavailable):  # a target that is down is a common reason to give up
                await target.write(partial(_abandon, target))
    return list((await _finish_decided(cluster, name, report)).failures)


async def _finish_decided(cluster: Cluster, name: str, report: Report) -> Records:
    """Finishes whatever has been decided already, and deletes the data that no placement needs."""
    records = await Records.of(cluster, name)
    unwanted = records.in_state(State.RETIRED, State.ABANDONED)
    for plan in records.final_moves():
        await plan.switch()
    for backend, row in records.in_state(State.ARRIVING):
        if row.placement_epoch in records.abandoned_epochs():
            target = records.at_epoch(backend, row)
            await target.write(partial(_abandon, target))
            unwanted.append((backend, row))
    for done, (backend, row) in enumerate(unwanted):
        report("Deleting what is no longer needed", done / len(unwanted))
        has_more = True
        while has_more:
            has_more = await records.at_epoch(backend, row).write(_delete_more)
            await asyncio.sleep(PAUSE_BETWEEN_BATCHES)
    return await Records.of(cluster, name) if unwanted else records


async def _abandon(target: ShardAtEpoch, transaction: Transaction, stored: StoredShard) -> None:
    name = target.shard.namespace
    rows = await transaction.fetch(shards_named(name))
    if stored.state in (State.ACTIVE, State.MOVED) or (
        stored.state is State.ARRIVING and any(row.state == State.RETIRED for row in rows)
    ):
        raise _too_late(name)
    # If the move has not reached this store, the row stops a slower process from starting it here.
    await claim(transaction, target.shard, [], target.epoch, State.ABANDONED)
    await change_state(transaction, name, [State.ARRIVING], State.ABANDONED, target.epoch)
    has_later_move = any(row.state == State.ARRIVING and row.placement_epoch > target.epoch for row in rows)
    if stored.state is State.ARRIVING and not has_later_move:
        for row in rows:
            if row.placement_epoch < target.epoch:
                await change_state(transaction, name, [State.LEAVING], State.ACTIVE, row.placement_epoch)


async def _delete_more(transaction: Transaction, stored: StoredShard) -> bool:
    """Tells whether any rows are left."""
    if stored.state not in (State.RETIRED, State.ABANDONED):
        return False
    for table in declarations():
        if table is not namespaces and await delete_some(transaction, table, stored.owns(table)):
            return True
    if stored.state is State.RETIRED:
        await transaction.execute(namespaces.delete().where(namespaces.c.id == stored.id))
    return False


def _too_late(name: str) -> InvalidQuery:
    return InvalidQuery(
        f"The move of {quoted(name)} has begun to switch, and cannot be abandoned. Run the same "
        "`runglass move` again to finish it. After that it can be moved back."
    )
