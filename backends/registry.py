"""Reads and changes a namespace's attribute registry. A change needs the namespace's row locked."""

from collections.abc import Sequence

import sqlalchemy as sa

from ..core import instants
from ..core.attributes import KeyReport, RegistryChange, value_marker
from ..core.values import AttributeType, suggest_type
from .bulk import upsert_into
from .drafts import load_drafts, save_drafts
from .namespaces import Namespace
from .runner import Transaction
from .slots import choose_slot, column_name, in_pool
from .tables import attribute_definitions, attribute_journal, attribute_keys, executions
from .tally import Tally, unpack_types

# Writers wait while a batch holds the namespace's lock, so a batch is kept to tens of milliseconds.
REPROJECTION_BATCH = 500

_UPSERT_DEFINITION = upsert_into(attribute_definitions)


def _of_key(table: sa.Table, namespace: Namespace, key: str) -> sa.ColumnElement[bool]:
    return namespace.owns(table) & (table.c.attribute_key == key)


async def register(
    transaction: Transaction, namespace: Namespace, key: str, type: AttributeType, actor: str
) -> None:
    definitions = namespace.registry.definitions
    if key in definitions and definitions[key].type is type:
        return
    epoch, now = namespace.registry.epoch + 1, instants.now()
    # Versions go on from where an earlier registration of the key left off, so that none is used twice.
    last_version = sa.select(sa.func.max(attribute_journal.c.version))
    version = 1 + (
        await transaction.scalar(last_version.where(_of_key(attribute_journal, namespace, key))) or 0
    )
    others = [definition for definition in definitions.values() if definition.key != key]
    row = {"namespace_id": namespace.id, "attribute_key": key, "type": type.value, "version": version}
    row |= {"actor": actor, "epoch": epoch}
    definition = row | {"registered_at": now, "slot": choose_slot(type, others, epoch), "reprojecting": True}
    await _UPSERT_DEFINITION.write(transaction, [definition])
    await transaction.execute(attribute_journal.insert().values(**row, at=now))
    await _restart_counts(transaction, namespace, key, stale=attribute_keys.c.value_count)
    await transaction.execute(namespace.update(registry_epoch=epoch))


async def unregister(transaction: Transaction, namespace: Namespace, key: str, actor: str) -> bool:
    definition = namespace.registry.definitions.get(key)
    if definition is None:
        return False
    epoch = namespace.registry.epoch + 1
    entry = {"epoch": epoch, "attribute_key": key, "version": definition.version, "actor": actor}
    await transaction.execute(
        attribute_definitions.delete().where(_of_key(attribute_definitions, namespace, key))
    )
    await transaction.execute(
        attribute_journal.insert().values(namespace_id=namespace.id, at=instants.now(), **entry)
    )
    await _restart_counts(transaction, namespace, key, stale=0)
    await transaction.execute(namespace.update(registry_epoch=epoch))
    return True


async def _restart_counts(transaction: Transaction, namespace: Namespace, key: str, stale: object) -> None:
    counts = attribute_keys.update().where(_of_key(attribute_keys, namespace, key))
    await transaction.execute(counts.values(stale_count=stale, unparseable_count=0))


async def reproject_batch(transaction: Transaction, namespace: Namespace, key: str) -> float:
    """Takes the walk over the executions one batch further, and returns the share of it that is done.

    Progress is committed with the batch, so any process can carry on from it.
    """
    definition = namespace.registry.definitions.get(key)
    if definition is None or not definition.reprojecting:
        return 1.0
    this_definition = _of_key(attribute_definitions, namespace, key)
    start = await transaction.scalar(
        sa.select(attribute_definitions.c.reprojected_through).where(this_definition)
    )
    by_key = executions.c.execution_key
    ahead = sa.true() if start is None else by_key > start
    keys = sa.select(by_key).where(namespace.owns(executions), ahead).order_by(by_key)
    end: bytes | None = await transaction.scalar(keys.offset(REPROJECTION_BATCH - 1).limit(1))

    concerned = transaction.dialect.contains(executions.c.packed_attributes, value_marker(key))
    if in_pool(definition):  # the column may hold what an earlier attribute left in it
        concerned |= executions.c[column_name(definition)].is_not(None)
    in_batch = ahead if end is None else ahead & (by_key <= end)
    outdated = executions.c.registry_epoch < definition.epoch
    drafts = await load_drafts(transaction, namespace, in_batch & outdated & concerned)
    for position, draft in enumerate(drafts, start=namespace.last_position + 1):
        draft.position = position
    await save_drafts(transaction, namespace, drafts, Tally())

    progress = {"reprojected_through": end, "reprojecting": end is not None}
    await transaction.execute(attribute_definitions.update().where(this_definition).values(progress))
    epoch = namespace.registry.epoch + (end is None)
    await transaction.execute(
        namespace.update(registry_epoch=epoch, last_position=namespace.last_position + len(drafts))
    )
    # Keys are spread evenly, so the last one reached tells how far the walk has come.
    return 1.0 if end is None else int.from_bytes(end[:4]) / 2**32


async def key_reports(transaction: Transaction, namespace: Namespace, keys: Sequence[str]) -> list[KeyReport]:
    counts = attribute_keys.select().where(
        namespace.owns(attribute_keys), attribute_keys.c.attribute_key.in_(keys)
    )
    rows = {row.attribute_key: row[2:] for row in await transaction.fetch(counts)}
    return [_report(namespace, key, *rows.get(key, (0, 0, 0, ""))) for key in keys]


async def unregistered_keys(transaction: Transaction, namespace: Namespace, first: int) -> list[KeyReport]:
    """The most widely held come first."""
    registered = sa.select(attribute_definitions.c.attribute_key).where(namespace.owns(attribute_definitions))
    rows = await transaction.fetch(
        attribute_keys.select()
        .where(namespace.owns(attribute_keys), attribute_keys.c.value_count > 0)
        .where(attribute_keys.c.attribute_key.not_in(registered))
        .order_by(attribute_keys.c.value_count.desc(), attribute_keys.c.attribute_key)
        .limit(first)
    )
    return [_report(namespace, *row[1:]) for row in rows]


def _report(
    namespace: Namespace, key: str, values: int, stale: int, unparseable: int, types: str
) -> KeyReport:
    definition = namespace.registry.definitions.get(key)
    return KeyReport(key, definition, values, stale, unparseable, suggest_type(unpack_types(types)))


async def journal(
    transaction: Transaction, namespace: Namespace, key: str | None, first: int
) -> list[RegistryChange]:
    """The newest changes come first."""
    wanted = namespace.owns(attribute_journal) if key is None else _of_key(attribute_journal, namespace, key)
    entries = attribute_journal.select().where(wanted).order_by(attribute_journal.c.epoch.desc()).limit(first)
    return [
        RegistryChange(
            row.attribute_key, row.type and AttributeType(row.type), row.version, row.actor, row.at
        )
        for row in await transaction.fetch(entries)
    ]
