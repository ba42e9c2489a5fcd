"""A namespace's saved views."""

from msgspec.structs import asdict

from ...core import instants
from ...core.saved import check_name
from ...core.views import MAX_VIEWS, View, ViewDefinition
from ..connections.bulk import upsert
from ..connections.transaction import Transaction
from ..sharding.stored_shard import StoredShard
from ..tables.saved import views
from .first_shard import FirstShard, contents, encoded, named, require_room


class Views:
    def __init__(self, shard: FirstShard) -> None:
        self._shard = shard

    async def all(self) -> list[View]:
        async def work(transaction: Transaction, stored: StoredShard) -> list[View]:
            return await contents(
                transaction, views.select().where(stored.owns(views)).order_by(views.c.name), View
            )

        return await self._shard.read(work)

    async def save(self, definition: ViewDefinition) -> View:
        definition.check(await self._shard.registry())
        view = View(**asdict(definition), saved_by=self._shard.scope.grant.subject, saved_at=instants.now())

        async def work(transaction: Transaction, stored: StoredShard) -> View:
            await require_room(transaction, stored, views, view.name, MAX_VIEWS, "views")
            await upsert(
                transaction, views, [{"namespace_id": stored.id, "name": view.name, "content": encoded(view)}]
            )
            return view

        return await self._shard.write(work, create=True)

    async def delete(self, name: str) -> bool:
        check_name(name)

        async def work(transaction: Transaction, stored: StoredShard) -> bool:
            held = await transaction.fetch(views.select().where(named(stored, views, name)))
            await transaction.execute(views.delete().where(named(stored, views, name)))
            return bool(held)

        return await self._shard.write(work)
