"""Keeps `steps` true to each execution's events, its newest snapshot and its status.

An event with a `node_id` needs only its own step, and one that comes in order only the steps that it could
pair with. A late event with no `node_id` has its name's events read and paired again.
"""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from ....core.model import OPEN_STATUSES, StepStatus
from ....core.pairing import OPEN_QUEUES, Queue
from ...connections.bulk import ROWS_AT_ONCE, Inserts, in_lists, upsert
from ...connections.prepared import ByKeys
from ...connections.transaction import Transaction
from ...sharding.stored_shard import StoredShard
from ...tables import events, step_backlog, steps
from ...tables.steps import steps_by_queue
from ..diff import Change
from .step_changes import StepChanges
from .step_rows import (
    EVENTS,
    StepLoader,
    encode_state,
    row_of,
    steps_of_short_runs,
    stored_step_event,
)

# An upsert is slower than an insert, but for this many rows by less than a statement costs.
_MOST_NEW_UPSERTED = 16
BACKLOG = sa.select(*step_backlog.c["execution_key", "next_sequence"])


def _setting_status(status: StepStatus, *queues: Queue) -> ByKeys:
    setting, is_queued = steps.update().values(status=status.value), steps.c.queue.in_(list(map(int, queues)))
    return ByKeys(steps.c.execution_key, setting.where, is_queued, index=steps_by_queue)


_ABANDON = _setting_status(StepStatus.ABANDONED, *OPEN_QUEUES)
_REOPEN = [_setting_status(status, queue) for queue, status in OPEN_QUEUES.items()]


async def prepare(
    transaction: Transaction, shard: StoredShard, changes: Sequence[Change]
) -> list[StepChanges]:
    """Reads all that `store` needs. The batch's events must have been written."""
    with_steps = [change for change in changes if change.pending.state.has_steps]
    if not with_steps:
        return []
    told = [change for change in with_steps if change.pending.step_events or change.pending.snapshot]
    backlog: dict[bytes, int] = {}
    for keys in in_lists([change.pending.key for change in told if not shard.has_all_steps]):
        rows = await transaction.fetch(BACKLOG.where(shard.owns_executions(step_backlog, keys)))
        backlog |= {row.execution_key: row.next_sequence for row in rows}
    batch = [_changes_of(each, backlog.get(each.pending.key)) for each in told]
    await _read(transaction, shard, batch)
    await _follow_statuses(transaction, shard, with_steps)
    return batch


async def _follow_statuses(transaction: Transaction, shard: StoredShard, changes: Sequence[Change]) -> None:
    """Abandons the open steps of runs that close, and gives them back to runs that reopen."""
    closing: list[bytes] = []
    reopening: list[bytes] = []
    for change in changes:
        old, is_open = change.pending.old_row, change.row["status"] in OPEN_STATUSES
        if old and old.has_steps and (old.status in OPEN_STATUSES) != is_open:
            (reopening if is_open else closing).append(change.pending.key)
    await _ABANDON.run(transaction, shard.id, closing)
    for reopen in _REOPEN if reopening else ():
        await reopen.run(transaction, shard.id, reopening)


def _changes_of(change: Change, backlog_from: int | None) -> StepChanges:
    pending, old = change.pending, change.pending.old_row
    changes = StepChanges(
        pending.key,
        run_is_open=change.row["status"] in OPEN_STATUSES,
        event_count=pending.state.event_count,
        snapshot=pending.snapshot,
        backlog_from=backlog_from,
        stored=pending.ledgers or {},
        is_loaded=pending.ledgers is not None or not (old and old.has_steps),
    )
    last_sequence = old.last_sequence if old and old.has_steps else None
    for sequence, (before, after) in pending.step_events.items():
        if changes.is_in_backlog(sequence):
            continue
        if before and before.node_id and not after:  # it has turned out to be a repeated report
            changes.redone_node_ids.add(before.node_id)
        if last_sequence is not None and sequence <= last_sequence:
            changes.redone_names.update(
                each.name for each in (before, after) if each and each.name and not each.node_id
            )
        if after:
            changes.events.append(after)
    if changes.redone_names or changes.redone_node_ids:
        changes.events = [event for event in changes.events if not changes.is_redone(event)]
    return changes


async def apply(transaction: Transaction, shard: StoredShard, batch: Sequence[StepChanges]) -> None:
    sizes = ((each.key, each.event_count, len(each.events)) for each in batch)
    short = await steps_of_short_runs(transaction, shard, sizes)
    for changes in batch:
        changes.stored, changes.is_loaded = short.get(changes.key, {}), changes.key in short
    await _read(transaction, shard, batch)
    await store(transaction, shard, batch)


async def _read(transaction: Transaction, shard: StoredShard, batch: Sequence[StepChanges]) -> None:
    for changes in batch:
        if not changes.is_loaded:
            await _load_needed(transaction, shard, changes)
    await _read_again(
        transaction, shard, [each for each in batch if each.redone_names or each.redone_node_ids]
    )


async def store(transaction: Transaction, shard: StoredShard, batch: Sequence[StepChanges]) -> None:
    new: list[dict[str, Any]] = []
    changed: list[dict[str, Any]] = []
    inserts = Inserts(transaction, steps)
    for changes in batch:
        states, owner = changes.apply(), shard.owner_columns(changes.key)
        for step_id, state in states.items():
            if (ledger := encode_state(state)) != changes.stored.get(step_id):
                row = row_of(state, changes.run_is_open)
                row.update(owner, step_id=step_id, ledger=ledger)
                (changed if step_id in changes.stored else new).append(row)
        for gone in in_lists(list(changes.stored.keys() - states.keys())):
            own = shard.owns_executions(steps, [changes.key])
            await transaction.execute(steps.delete().where(own, steps.c.step_id.in_(gone)))
        if len(new) >= ROWS_AT_ONCE:
            await inserts.add(new)
            new = []
    if changed and len(new) <= _MOST_NEW_UPSERTED:
        new, changed = [], changed + new
    await inserts.add(new)
    await upsert(transaction, steps, changed)


async def _load_needed(transaction: Transaction, shard: StoredShard, changes: StepChanges) -> None:
    loader = StepLoader(transaction, shard, changes.key, changes.stored)
    await loader.with_ids(changes.step_ids())
    await loader.named(list(changes.redone_names))
    await loader.partners(changes.events_to_pair(), changes.event_count)
    if changes.snapshot:
        await loader.in_snapshot()


async def _read_again(transaction: Transaction, shard: StoredShard, batch: Sequence[StepChanges]) -> None:
    """Gives the steps that start afresh their events, which by now include the batch's."""
    for some in in_lists(batch):
        by_key = {changes.key: changes for changes in some}
        wanted = EVENTS.where(shard.owns_executions(events, list(by_key)))
        names = list({name for changes in some for name in changes.redone_names})
        if any(changes.redone_node_ids for changes in some):
            statements = [wanted]
        else:
            statements = [wanted.where(events.c.node_name.in_(few)) for few in in_lists(names)]
        for statement in statements:
            for row in await transaction.fetch(statement):
                changes, event = by_key[row.execution_key], stored_step_event(row)
                if event and changes.is_redone(event) and not changes.is_in_backlog(event.sequence):
                    changes.events.append(event)
