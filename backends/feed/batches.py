"""Reads what follows a mark on one shard: the rows once, and then every subscriber's filter over them."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import sqlalchemy as sa

from ...core.entities import EVENTS, EXECUTIONS
from ...core.feed import Mark
from ...core.model import Event, Execution
from ...core.query import EVERYTHING, Filter, Flag, leaves
from ..connections.transaction import Row, Transaction
from ..plan.compiler import Compiler, Condition
from ..plan.lists import plan_lookups
from ..plan.storage import STORAGE, Storage
from ..sharding.stored_shard import StoredShard
from ..tables import events, executions, past_executions
from ..write.derived.past import is_remembered
from .matching import could_match, rows_passing
from .past import PastCompiler, Verdicts
from .past_attributes import read_past_attributes
from .standings import Run, read_standings

# A subscriber holds at most this many rows of one shard while its client is slow.
BATCH_SIZE = 500


class Entry(NamedTuple):
    position: int  # everything up to here has been sent, once this has
    node: Execution | Event
    execution: Execution | None
    matches: bool = True


@dataclass(frozen=True, slots=True)
class Batch:
    entries: Sequence[Entry]
    end: Mark

    @property
    def has_more(self) -> bool:
        return self.end.base < self.end.position


BatchReader = Callable[[Transaction, StoredShard, Mark, Collection[Filter]], Awaitable[dict[Filter, Batch]]]


async def read_events(
    transaction: Transaction, shard: StoredShard, mark: Mark, filters: Collection[Filter]
) -> dict[Filter, Batch]:
    rows, end = await _rows_after(transaction, shard, mark, STORAGE[EVENTS])
    if not rows:
        return dict.fromkeys(filters, Batch((), end))
    # Nearly every subscriber selects something of the event's execution, so those are read once for all.
    keys = {row.execution_key for row in rows}
    owners = {execution.key: execution for execution in await _by_keys(transaction, shard, keys)}
    found = zip(rows, STORAGE[EVENTS].from_rows(shard, rows), strict=True)
    entries = [Entry(row.position, event, owners.get(row.execution_key)) for row, event in found]
    matching = await rows_passing(
        transaction,
        Compiler(transaction.dialect, shard, events),
        events.c.position,
        events.c.position.between(mark.position + 1, end.position),
        [where for where in filters if where != EVERYTHING and could_match(where, owners.values())],
    )
    batches = {
        where: Batch([entry for entry in entries if entry.position in positions], end)
        for where, positions in matching.items()
    }
    return dict.fromkeys(filters, Batch((), end)) | batches | {EVERYTHING: Batch(entries, end)}


async def read_changes(
    transaction: Transaction, shard: StoredShard, mark: Mark, filters: Collection[Filter]
) -> dict[Filter, Batch]:
    storage, rank = STORAGE[EXECUTIONS], executions.c["ranked_at", "start_order"]
    rows, end = await _rows_after(transaction, shard, mark, storage, *rank)
    changed = list(zip((row.position for row in rows), storage.from_rows(shard, rows), strict=True))
    by_rank = {where for where in filters if Flag.IS_LATEST in dict(leaves(where))}
    plain = [where for where in filters if where not in by_rank]
    entries = await _judge(transaction, shard, mark, changed, plain, {})
    if by_rank and rows:
        siblings, standings = await read_standings(transaction, shard, mark, end, list(map(Run.of, rows)))
        changed += [(siblings[each.key], each) for each in await _by_keys(transaction, shard, siblings)]
        changed.sort(key=lambda each: each[0])
        entries |= await _judge(transaction, shard, mark, changed, by_rank, standings)
    return {where: Batch(entries.get(where, ()), end) for where in filters}


async def _rows_after(
    transaction: Transaction, shard: StoredShard, mark: Mark, storage: Storage, *extra: sa.Column[Any]
) -> tuple[Sequence[Row], Mark]:
    """Each row has its position, the extra columns, and then the entity's own."""
    table, columns = storage.table, [*extra, *storage.columns.values()]
    head, meter = shard.last_position, transaction.request_budget.meter
    size, rows = min(BATCH_SIZE, meter.budget.max_rows), list[Row]()
    if mark.position < head:
        later = sa.select(table.c.position, *columns).where(
            shard.owns(table), table.c.position > mark.position
        )
        rows = await transaction.scan(later.order_by(table.c.position).limit(size), unfiltered=True)
        meter.add_rows(len(rows))
    # Citus has no snapshots, so rows past the head may show while some before them do not yet. They wait
    # for the next read. The base waits too, as such a row may have replaced one that this read should see.
    due = [row for row in rows if row.position <= head]
    if len(rows) == size or len(due) < len(rows):
        return due, Mark(mark.base, min(rows[-1].position, head), shard.commit)
    return due, Mark(head, head, shard.commit)


async def _by_keys(
    transaction: Transaction, shard: StoredShard, keys: Collection[bytes]
) -> Sequence[Execution]:
    statements = plan_lookups(shard, EXECUTIONS, [(key,) for key in keys])
    rows = [row for statement in statements for row in await transaction.fetch(statement)]
    return STORAGE[EXECUTIONS].from_rows(shard, rows)


async def _judge(
    transaction: Transaction,
    shard: StoredShard,
    mark: Mark,
    changed: Sequence[tuple[int, Execution]],
    filters: Collection[Filter],
    standings: Mapping[Filter, Verdicts],
) -> dict[Filter, list[Entry]]:
    """For each filter, an entry for every execution that matches it or has left it."""
    held = {execution.key: execution for _, execution in changed}

    async def passing(compiler: Compiler, some: Sequence[Filter], *also: Condition) -> dict[Filter, set[Any]]:
        key = compiler.table.c.execution_key
        return await rows_passing(transaction, compiler, key, sa.and_(key.in_(list(held)), *also), some)

    concerned = [
        where for where in filters if held and where != EVERYTHING and could_match(where, held.values())
    ]
    matching = await passing(Compiler(transaction.dialect, shard, executions), concerned)
    doubtful = [where for where in concerned if len(matching[where]) < len(held)]
    if is_remembered(shard, mark.base):
        rewritten, verdicts = await read_past_attributes(transaction, shard, mark.base, held, doubtful)
        past = PastCompiler(transaction.dialect, shard, past_executions, rewritten, {**verdicts, **standings})
        matched = await passing(past, doubtful, past_executions.c.replaced_at > mark.base)
        if standings:  # the present state may have matched too, among other siblings
            present = PastCompiler(transaction.dialect, shard, executions, {}, standings)
            for where, keys in (await passing(present, doubtful)).items():
                matched[where] |= keys
    else:
        matched = {where: {key for key in held if could_match(where, [held[key]])} for where in doubtful}
    matching[EVERYTHING] = set(held)
    return {
        where: [
            Entry(position, execution, execution, execution.key in keys)
            for position, execution in changed
            if execution.key in keys or execution.key in matched.get(where, ())
        ]
        for where, keys in matching.items()
        if where in filters
    }
