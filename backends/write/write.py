"""The last stage writes the executions and the derived rows."""

from collections import defaultdict
from itertools import compress
from operator import ne
from typing import Any

from msgspec.structs import astuple

from ...core.slices import in_slices
from ..connections.bulk import ROWS_AT_ONCE, Inserts, upsert
from ..connections.transaction import Transaction
from ..sharding.stored_shard import StoredShard
from ..tables import executions
from ..tables.runs import TYPED_COLUMNS
from .derived import key_counts, past, side_table, step_table
from .diff import FOLDABLE, Change, Diff, diff
from .fold import Batch
from .pending import STATE_COLUMNS

_DERIVED = (side_table.update, key_counts.update)
_OF_ATTRIBUTES = ("packed_attributes", *TYPED_COLUMNS)
_INDEXED = {column.name for index in executions.indexes for column in index.columns}


async def write(transaction: Transaction, shard: StoredShard, batch: Batch) -> None:
    """The database stores each table's rows while the next are built. The events must have been sent."""
    changes = diff(shard, (each for each in batch.changed.values() if each.old_row))
    # Reads wait for everything before them, so they come first.
    step_changes = await step_table.prepare(transaction, shard, changes)
    await past.update(transaction, shard, Diff(batch, changes))
    await _update(transaction, changes)
    inserts = Inserts(transaction, executions)
    for some in in_slices([each for each in batch.changed.values() if not each.old_row], ROWS_AT_ONCE):
        new = diff(shard, some)
        step_changes += await step_table.prepare(transaction, shard, new)
        await inserts.add([each.row for each in new])
        changes += new
    await step_table.store(transaction, shard, step_changes)
    for update in _DERIVED:
        await update(transaction, shard, Diff(batch, changes))


async def _update(transaction: Transaction, changes: list[Change]) -> None:
    """Sets only the columns that changed.

    Rows share a statement if they agree on whether they change the attributes. Where it costs anything, they
    must also agree on whether they change an index other than that of `position`.
    """
    alike = defaultdict[tuple[bool, tuple[bool, ...]], list[dict[str, Any]]](list)
    for change in changes:
        differs = map(ne, map(change.row.get, STATE_COLUMNS), astuple(change.pending.old_row))
        alike[change.typed is not None, tuple(differs)].append(change.row)
    groups = defaultdict[tuple[bool, bool], tuple[set[str], list[dict[str, Any]]]](lambda: (set(), []))
    for (has_attributes, differs), rows in alike.items():
        names = set(compress(STATE_COLUMNS, differs)) - {"packed_attributes"}
        is_costly = transaction.dialect.rewrites_set_indexes and names & _INDEXED != {"position"}
        updated, grouped = groups[has_attributes, has_attributes or is_costly]
        updated.update(names, (f"{name}_folded" for name in names.intersection(FOLDABLE)))
        updated.update(_OF_ATTRIBUTES if has_attributes else ())
        grouped += rows
    for updated, rows in groups.values():
        await upsert(transaction, executions, rows, updated)
