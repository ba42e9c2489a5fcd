"""Reads from a store what has changed in a shard since a position, by columns."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import sqlalchemy as sa

from ...core.attributes import Definition
from ..connections.prepared import ByKeys
from ..connections.statements import Compiled, Slot, parameter
from ..connections.transaction import Transaction
from ..sharding.stored_shard import StoredShard
from ..tables import attribute_values, executions, steps, tombstones
from ..tables.slots import in_pool

ColumnsByName = dict[sa.Column[Any], Sequence[Any]]


def _all_but(table: sa.Table, *unread: str) -> list[sa.Column[Any]]:
    return [column for column in table.c if column.name not in unread]


EXECUTION_COLUMNS = _all_but(executions, "ledger", "ranked_at", "has_steps")
STEP_COLUMNS = _all_but(steps, "ledger", "queue", "pairing_key", "attempt_order", "workflow_hash")
_VALUE_COLUMNS = _all_but(attribute_values, "namespace_id", "workflow_hash", "ordinal", "start_order")
_BY_EXECUTION = {
    columns[0].table: ByKeys(columns[0].table.c.execution_key, sa.select(*columns).where)
    for columns in (STEP_COLUMNS, _VALUE_COLUMNS)
}

_MOST_BYTES = 32 * 2**20
_BYTES_AN_EVENT = 100  # an event opens at most one step


class Changes(NamedTuple):
    through: int  # the position that they reach
    executions: ColumnsByName
    steps: ColumnsByName  # of those executions, all of them
    values: ColumnsByName  # likewise from the side table
    purged: ColumnsByName
    side_attributes: list[Definition]


async def read_changes(
    transaction: Transaction, shard: StoredShard, after: int, most_runs: int, with_steps: bool
) -> Changes:
    through = await _end_of_batch(transaction, shard, after, most_runs)
    runs = await _in_range(transaction, shard, EXECUTION_COLUMNS, after, through)
    keys = runs[executions.c.execution_key]
    side = [each for each in shard.registry.definitions.values() if not in_pool(each)]
    gone = list(tombstones.c["workflow_hash", "execution_key"])
    return Changes(
        through,
        runs,
        await _of_executions(transaction, shard, STEP_COLUMNS, keys if with_steps else ()),
        await _of_executions(transaction, shard, _VALUE_COLUMNS, keys if side else ()),
        await _in_range(transaction, shard, gone, after, through)
        if shard.purged_count
        else dict.fromkeys(gone, ()),
        side,
    )


async def read_steps(
    transaction: Transaction, shard: StoredShard, after: int, last: int, most_runs: int
) -> Changes:
    """Reads only steps, of the executions that have not changed since the position `last`."""
    through = min(await _end_of_batch(transaction, shard, after, most_runs), last)
    runs = await _in_range(
        transaction, shard, list(executions.c["position", "execution_key"]), after, through
    )
    found = await _of_executions(transaction, shard, STEP_COLUMNS, runs[executions.c.execution_key])
    return Changes(through, runs, found, {}, {}, [])


async def _end_of_batch(transaction: Transaction, shard: StoredShard, after: int, most_runs: int) -> int:
    """Keeps a batch small, however large its runs are."""

    def compile() -> Compiled:
        position = executions.c.position
        size = sa.func.length(executions.c.packed_attributes) + executions.c.event_count * _BYTES_AN_EVENT
        ahead = sa.select(position, size).where(
            shard.owns(executions), position > parameter(Slot(0), position)
        )
        return Compiled(transaction.sql, ahead.order_by(position).limit(most_runs))

    statement = transaction.sql.cached_statement(("replica", shard.id, most_runs), compile)
    positions, sizes = await transaction.look_up(statement, [after])
    fitting = max(bisect_right(list(accumulate(sizes)), _MOST_BYTES), 1)
    return shard.last_position if len(positions) <= min(fitting, most_runs - 1) else positions[fitting - 1]


async def _in_range(
    transaction: Transaction, shard: StoredShard, columns: Sequence[sa.Column[Any]], after: int, through: int
) -> ColumnsByName:
    table = columns[0].table

    def compile() -> Compiled:
        position = table.c.position
        in_range = position.between(parameter(Slot(0), position), parameter(Slot(1), position))
        return Compiled(
            transaction.sql, sa.select(*columns).where(shard.owns(table), in_range).order_by(position)
        )

    statement = transaction.sql.cached_statement(("replica", shard.id, table.name, len(columns)), compile)
    return dict(zip(columns, await transaction.look_up(statement, [after + 1, through]), strict=True))


async def _of_executions(
    transaction: Transaction, shard: StoredShard, columns: Sequence[sa.Column[Any]], keys: Sequence[bytes]
) -> ColumnsByName:
    return dict(
        zip(columns, await _BY_EXECUTION[columns[0].table].run(transaction, shard.id, keys), strict=True)
    )
