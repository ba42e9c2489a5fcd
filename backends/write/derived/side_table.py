"""Keeps `attribute_values` in step with the executions' attributes."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from ....core.slices import in_slices
from ...connections.bulk import ROWS_AT_ONCE, Inserts, in_lists
from ...connections.transaction import Transaction
from ...sharding.stored_shard import StoredShard
from ...tables import attribute_values
from ...tables.slots import column_name, in_pool
from ..diff import Change, Diff
from ..typed_values import fold_case

# A delete seeks each pairing of an execution and a slot. Past this, it is quicker to replace all the slots.
_MOST_SLOTS = 32


async def update(transaction: Transaction, shard: StoredShard, diff: Diff) -> None:
    partly: list[Change] = []
    slots: set[int] = set()
    for change in diff.changes:
        definitions = () if change.is_outdated else map(shard.registry.definitions.get, change.changed_keys)
        if changed := {each.slot for each in definitions if each and not in_pool(each)}:
            partly.append(change)
            slots |= changed
    await _replace(transaction, shard, [change for change in diff.changes if change.is_outdated], None)
    await _replace(transaction, shard, partly, slots if len(slots) <= _MOST_SLOTS else None)


async def _replace(
    transaction: Transaction, shard: StoredShard, changes: Sequence[Change], slots: Collection[int] | None
) -> None:
    """None stands for every slot."""
    for keys in in_lists([change.pending.key for change in changes if change.pending.old_attributes]):
        old = attribute_values.delete().where(shard.owns_executions(attribute_values, keys))
        await transaction.execute(old if slots is None else old.where(attribute_values.c.slot.in_(slots)))
    inserts = Inserts(transaction, attribute_values)
    for some in in_slices(changes, ROWS_AT_ONCE):
        await inserts.add([row for each in some for row in _rows(shard, each, slots)])


def _rows(shard: StoredShard, change: Change, slots: Collection[int] | None) -> Iterator[dict[str, Any]]:
    if not (change.typed and change.typed.side):
        return
    owner = shard.owner_columns(change.pending.key)
    owner["start_order"] = change.row["start_order"]
    for definition, content in change.typed.side:
        if slots is None or definition.slot in slots:
            name = column_name(definition)
            # An empty list is a value too, so it gets a row with no member.
            members = (dict.fromkeys(content) or [None]) if isinstance(content, tuple) else [content]
            for ordinal, member in enumerate(members):
                row = {**owner, "slot": definition.slot, "ordinal": ordinal, name: member}
                fold_case(row, ("text_value",))
                yield row
