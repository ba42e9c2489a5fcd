"""Keeps one shard's copy of the attribute registry. A change needs the shard's row locked."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from ...core import instants
from ...core.attributes import TEMPORAL_SYSTEM, KeyReport, RegistryChange
from ...core.errors import quoted
from ...core.values import AttributeType
from ..connections.bulk import upsert
from ..connections.transaction import Transaction
from ..sharding.commits import record_commit
from ..sharding.stored_shard import StoredShard
from ..tables import POOL, attribute_definitions, attribute_journal, attribute_keys, executions
from ..tables.slots import choose_slot
from ..write.derived.key_counts import key_reports, report_of

_ENTRIES = sa.select(
    *attribute_journal.c["number", "attribute_key", "type", "version", "actor", "at", "declared_as"]
)


def of_key(table: sa.Table, shard: StoredShard, key: str) -> sa.ColumnElement[bool]:
    return shard.owns(table) & (table.c.attribute_key == key)


async def record(
    transaction: Transaction,
    shard: StoredShard,
    key: str,
    type: AttributeType | None,
    actor: str,
    declared_as: str | None = None,
) -> None:
    """Registers the key, or with no type unregisters it."""
    # Versions go on from where an earlier registration of the key left off, so that none is used twice.
    versions = sa.select(sa.func.max(attribute_journal.c.version)).where(
        of_key(attribute_journal, shard, key)
    )
    version = (await transaction.scalar(versions) or 0) + (type is not None)
    change = RegistryChange(
        shard.registry_changes + 1, key, type, version, actor, instants.now(), declared_as
    )
    await replay(transaction, shard, change)


async def replay(transaction: Transaction, shard: StoredShard, change: RegistryChange) -> None:
    """Does nothing unless the change is the next that this store needs."""
    if change.number != shard.registry_changes + 1:
        return
    await _apply(transaction, shard, change, change.number)
    entry = _columns(shard, change) | {"number": change.number, "at": change.at}
    await transaction.execute(attribute_journal.insert().values(entry))


async def undo(transaction: Transaction, shard: StoredShard, change: RegistryChange) -> None:
    """Undoes a change that the first shard has lost, if it is this store's newest."""
    newest = await journal(transaction, shard, change.key, 2)
    if change.number != shard.registry_changes or newest[:1] != [change]:
        return
    before = newest[1] if newest[1:] else replace(change, type=None)
    await _apply(transaction, shard, before, change.number - 1)
    entry = shard.owns(attribute_journal) & (attribute_journal.c.number == change.number)
    await transaction.execute(attribute_journal.delete().where(entry))


async def _apply(transaction: Transaction, shard: StoredShard, change: RegistryChange, number: int) -> None:
    key, epoch = change.key, shard.registry.epoch + 1
    held = shard.registry.definitions.get(key)
    definition = of_key(attribute_definitions, shard, key)
    await record_commit(transaction, shard, registry_epoch=epoch, registry_changes=number)
    if held and (held.type, held.version) == (change.type, change.version):  # only its declaration changes
        declaration = attribute_definitions.update().values(declared_as=change.declared_as)
        await transaction.execute(declaration.where(definition))
        return
    if change.type is None:
        await transaction.execute(attribute_definitions.delete().where(definition))
    else:
        others = [each for each in shard.registry.definitions.values() if each.key != key]
        # Temporal has many attributes of its own, which few runs hold. The pool is left to the user's.
        is_system = change.declared_as == TEMPORAL_SYSTEM
        slot = len(POOL) + epoch if is_system else choose_slot(change.type, others, epoch)
        placed = {
            "slot": slot,
            "epoch": epoch,
            "reprojecting": await _has_work(transaction, shard, key, slot),
            "registered_at": change.at,
        }
        await upsert(transaction, attribute_definitions, [_columns(shard, change) | placed])
    stale = 0 if change.type is None else attribute_keys.c.value_count
    counts = attribute_keys.update().where(of_key(attribute_keys, shard, key))
    await transaction.execute(counts.values(stale_count=stale, unparseable_count=0))


def _columns(shard: StoredShard, change: RegistryChange) -> dict[str, Any]:
    """Returns the columns that a definition and its entry in the journal both have."""
    return {
        "namespace_id": shard.id,
        "attribute_key": change.key,
        "type": change.type and change.type.value,
        "version": change.version,
        "actor": change.actor,
        "declared_as": change.declared_as,
    }


async def _has_work(transaction: Transaction, shard: StoredShard, key: str, slot: int) -> bool:
    """Tells whether any execution holds the key, or holds something left over in the slot's column."""
    held = sa.select(attribute_keys.c.value_count).where(of_key(attribute_keys, shard, key))
    if await transaction.scalar(held):
        return True
    if slot >= len(POOL):
        return False
    column = executions.c[POOL[slot]]
    left_over = sa.select(column).where(shard.owns(executions), column.is_not(None)).limit(1)
    return await transaction.scalar(left_over) is not None


async def note_stale_values(transaction: Transaction, shard: StoredShard, keys: Iterable[str]) -> None:
    """Marks this shard's part of an answer as short,
        if it needs values that have not been read as their type.

    In a query over several namespaces, a key may be registered only in the others.
    """
    own = shard.registry.definitions
    unread = [key for key in keys if key not in own or own[key].reprojecting]
    for report in await key_reports(transaction, shard, unread) if unread else ():
        values = f"values of the attribute {quoted(report.key)}"
        if report.key in own and report.stale_count:
            shard.problem = (
                f"{report.stale_count:,} {values} have not yet been read under its new type. "
                "Try again when reprojection has finished."
            )
        elif report.key not in own and report.value_count:
            shard.problem = (
                f"{report.value_count:,} {values} cannot be used, "
                f"as {quoted(shard.name)} has not registered it. "
                "Register it there too."
            )


async def delete_unused_keys(transaction: Transaction, shard: StoredShard) -> None:
    """A key may itself be personal data, so it must not outlive the executions that had it."""
    unused = shard.owns(attribute_keys) & (attribute_keys.c.value_count == 0)
    await transaction.execute(attribute_keys.delete().where(unused))


async def registered_keys(transaction: Transaction, shard: StoredShard) -> list[KeyReport]:
    return await key_reports(transaction, shard, sorted(shard.registry.definitions))


async def unregistered_keys(transaction: Transaction, shard: StoredShard, first: int) -> list[KeyReport]:
    """The most widely held come first."""
    registered = sa.select(attribute_definitions.c.attribute_key).where(shard.owns(attribute_definitions))
    rows = await transaction.fetch(
        attribute_keys.select()
        .where(shard.owns(attribute_keys), attribute_keys.c.value_count > 0)
        .where(attribute_keys.c.attribute_key.not_in(registered))
        .order_by(attribute_keys.c.value_count.desc(), attribute_keys.c.attribute_key)
        .limit(first)
    )
    return [report_of(shard, row) for row in rows]


async def journal(
    transaction: Transaction, shard: StoredShard, key: str | None, first: int | None
) -> list[RegistryChange]:
    """The newest changes come first."""
    wanted = shard.owns(attribute_journal) if key is None else of_key(attribute_journal, shard, key)
    entries = _ENTRIES.where(wanted).order_by(attribute_journal.c.number.desc()).limit(first)
    return [
        RegistryChange(number, name, type and AttributeType(type), *rest)
        for number, name, type, *rest in await transaction.fetch(entries)
    ]


async def whole_journal(transaction: Transaction, shard: StoredShard) -> list[RegistryChange]:
    """The oldest changes come first."""
    return (await journal(transaction, shard, None, None))[::-1]
