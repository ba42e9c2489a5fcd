"""Opens a namespace inside a transaction: its row, and the registry that is in force."""

from dataclasses import dataclass, replace

import sqlalchemy as sa

from ..core.attributes import Definition, Registry
from ..core.values import AttributeType
from .bulk import BulkInsert
from .runner import Transaction
from .tables import attribute_definitions, namespaces

_CREATE = BulkInsert(namespaces, ["name"], replacing=["name"])
_MOST_CACHED = 1_024


@dataclass(frozen=True, slots=True)
class Namespace:
    name: str
    id: int = 0  # no row has this id, so a namespace never written to reads as empty
    registry: Registry = Registry()  # noqa: RUF009
    last_position: int = 0
    last_minted_id: int = 0
    projected_at: int | None = None

    def owns(self, table: sa.FromClause) -> sa.ColumnElement[bool]:
        return table.c.namespace_id == self.id

    def update(self, **values: object) -> sa.Update:
        return namespaces.update().where(namespaces.c.id == self.id).values(**values)


class Directory:
    """A registry is reused only while the namespace's row, read anew each time, shows the same epoch."""

    def __init__(self) -> None:
        self._registries: dict[int, Registry] = {}

    async def open(self, transaction: Transaction, name: str, *, lock: bool = False) -> Namespace:
        statement = namespaces.select().where(namespaces.c.name == name)
        rows = await transaction.fetch(statement.with_for_update() if lock else statement)
        if not rows:
            return Namespace(name)
        row = rows[0]
        found = Namespace(name, row.id, Registry(), row.last_position, row.last_minted_id, row.projected_at)
        return replace(found, registry=await self._registry(transaction, found, row.registry_epoch))

    async def open_or_create(self, transaction: Transaction, name: str) -> Namespace:
        """Locked until the transaction ends."""
        namespace = await self.open(transaction, name, lock=True)
        if namespace.id:
            return namespace
        await _CREATE.write(transaction, [{"name": name}])
        return await self.open(transaction, name, lock=True)

    async def _registry(self, transaction: Transaction, namespace: Namespace, epoch: int) -> Registry:
        cached = self._registries.get(namespace.id, namespace.registry)
        if cached.epoch == epoch:
            return cached
        rows = await transaction.fetch(
            attribute_definitions.select().where(namespace.owns(attribute_definitions))
        )
        definitions = {
            row.attribute_key: Definition(
                row.attribute_key,
                AttributeType(row.type),
                row.version,
                row.actor,
                row.registered_at,
                row.slot,
                row.epoch,
                row.reprojecting,
            )
            for row in rows
        }
        if len(self._registries) >= _MOST_CACHED:
            self._registries.clear()
        registry = self._registries[namespace.id] = Registry(epoch, definitions)
        return registry
