"""Reads from a store what has changed in a shard since a position, by columns."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple, cast

import sqlalchemy as sa

from ..connections.prepared import ByKeys, Prepared, slot
from ..connections.statements import Compiled, Slot, parameter
from ..connections.transaction import Transaction
from ..dialects.sql import Columns, Select
from ..sharding.stored_shard import StoredShard
from ..tables import executions, past_executions, steps, tombstones
from ..write.derived.past import is_remembered
from .sparse import ColumnsByName, SparseColumns
from .wide import wide_columns


def _all_but(table: sa.Table, *unread: str) -> list[sa.Column[Any]]:
    return [column for column in table.c if column.name not in unread]


EXECUTION_COLUMNS = _all_but(executions, "ledger", "ranked_at", "has_steps")
STEP_COLUMNS = _all_but(steps, "ledger", "queue", "pairing_key", "attempt_order", "workflow_hash")
_POSITIONS = sa.select(*executions.c["position", "execution_key"])
_GONE = sa.select(*tombstones.c["workflow_hash", "execution_key"])
_PAST = past_executions.c
_REPLACED = Prepared(
    sa.select(_PAST.position).where(
        _PAST.namespace_id == slot(0, _PAST.namespace_id),
        _PAST.replaced_at > slot(1, _PAST.position),
        _PAST.position <= slot(1, _PAST.position),
    )
)

_MOST_BYTES = 32 * 2**20
_BYTES_A_CELL = 16
_BYTES_AN_EVENT = 100  # an event opens at most one step
_SIZE = sa.func.length(executions.c.packed_attributes)
_SIZES = {  # by whether the steps are read too
    False: sa.select(executions.c.position, _SIZE.label("size")),
    True: sa.select(
        executions.c.position, (_SIZE + executions.c.event_count * _BYTES_AN_EVENT).label("size")
    ),
}


class Changes(NamedTuple):
    through: int  # the position that they reach
    executions: ColumnsByName  # with the side table's attributes
    steps: ColumnsByName  # of those executions, all of them
    purged: ColumnsByName
    replaced: Sequence[int] | None = None  # the positions of the rows that they replace, if those are known


class ChangeReader:
    """Serves one shard, and learns which columns that shard uses."""

    def __init__(self) -> None:
        self._executions, self._steps = SparseColumns(EXECUTION_COLUMNS), SparseColumns(STEP_COLUMNS)

    async def changes(
        self, transaction: Transaction, shard: StoredShard, after: int, most_runs: int, with_steps: bool
    ) -> Changes:
        through = await _end_of_batch(transaction, shard, after, most_runs, with_steps)
        in_range = partial(_in_range, transaction, shard, after, through)
        runs = await self._executions.read(in_range)
        keys = sorted(runs[executions.c.execution_key])  # neighbours in an index then share its pages
        gone = await in_range(_GONE) if shard.purged_count else [(), ()]
        return Changes(
            through,
            runs | wide_columns(shard.registry, runs),
            await self._steps.read(partial(_of_executions, transaction, shard, keys if with_steps else ())),
            dict(zip(tombstones.c["workflow_hash", "execution_key"], gone, strict=True)),
        )

    async def steps(
        self, transaction: Transaction, shard: StoredShard, after: int, last: int, most_runs: int
    ) -> Changes:
        """Reads only steps, of the executions that have not changed since the position `last`."""
        through = min(await _end_of_batch(transaction, shard, after, most_runs, True), last)
        positions, keys = await _in_range(transaction, shard, after, through, _POSITIONS)
        found = await self._steps.read(partial(_of_executions, transaction, shard, sorted(keys)))
        return Changes(
            through, {executions.c.position: positions, executions.c.execution_key: keys}, found, {}
        )


async def with_replaced(
    transaction: Transaction, shard: StoredShard, after: int, changes: Changes
) -> Changes:
    """Spares a search of the keys. The file must be the shard as of `after`, and the changes all since."""
    if any(changes.purged.values()) or not is_remembered(shard, after):
        return changes
    (positions,) = await _REPLACED.run(transaction, shard.id, after)
    return changes._replace(replaced=positions)


async def _end_of_batch(
    transaction: Transaction, shard: StoredShard, after: int, most_runs: int, with_steps: bool
) -> int:
    """Keeps a batch small, however large its runs are."""
    dialect, select = transaction.dialect, _SIZES[with_steps]

    def compile() -> Compiled:
        position = executions.c.position
        ahead = select.where(shard.owns(executions), position > parameter(Slot(0), position))
        return Compiled(dialect, dialect.packed(ahead.order_by(position).limit(most_runs)))

    statement = dialect.cached_statement(("replica", shard.id, most_runs, with_steps), compile)
    positions, sizes = dialect.unpacked(select, await transaction.look_up(statement, [after]))
    cells = len(shard.registry.definitions) * _BYTES_A_CELL  # a column is as long, however few runs fill it
    fitting = max(bisect_right(list(accumulate(size + cells for size in sizes)), _MOST_BYTES), 1)
    return shard.last_position if len(positions) <= min(fitting, most_runs - 1) else positions[fitting - 1]


async def _in_range(
    transaction: Transaction, shard: StoredShard, after: int, through: int, select: Select
) -> Columns:
    dialect = transaction.dialect

    def compile() -> Compiled:
        table = _table_of(select)
        position = table.c.position
        in_range = position.between(parameter(Slot(0), position), parameter(Slot(1), position))
        return Compiled(dialect, dialect.packed(select.where(shard.owns(table), in_range).order_by(position)))

    statement = dialect.cached_statement((shard.id, select), compile)
    return dialect.unpacked(select, await transaction.look_up(statement, [after + 1, through]))


async def _of_executions(
    transaction: Transaction, shard: StoredShard, keys: Sequence[bytes], select: Select
) -> Columns:
    dialect = transaction.dialect

    def build() -> ByKeys:
        return ByKeys(_table_of(select).c.execution_key, lambda chosen: dialect.packed(select.where(chosen)))

    by_keys = dialect.cached_statement(("replica", select), build)
    return dialect.unpacked(select, await by_keys.run(transaction, shard.id, keys))


def _table_of(select: Select) -> sa.Table:
    return cast(sa.Column[Any], select.selected_columns[0]).table
