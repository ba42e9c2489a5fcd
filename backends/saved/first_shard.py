"""Runs work on the shard that holds a namespace's own rows, if the scope allows it."""

from typing import Any, TypeVar

import msgspec
import sqlalchemy as sa

from ...core import instants
from ...core.access import Permission, Scope
from ...core.attributes import Registry
from ...core.errors import InvalidQuery
from ..connections.request_budget import RequestBudget
from ..connections.transaction import Transaction
from ..sharding.backend import ShardWork
from ..sharding.cluster import Cluster, get_stored
from ..sharding.stored_shard import StoredShard

Result = TypeVar("Result")


class FirstShard:
    def __init__(self, cluster: Cluster, scope: Scope, request_budget: RequestBudget | None = None) -> None:
        self.scope = scope
        self._cluster = cluster
        self._shard = cluster.shards(scope.namespace)[0]
        self._budget = request_budget

    async def read(self, work: ShardWork[Result], permission: Permission = Permission.READ) -> Result:
        self.scope.grant.require(permission)
        budget = self._budget or self._cluster.internal_budget()
        return (await self._cluster.read([self._shard], work, budget)).results[0]

    async def write(self, work: ShardWork[Result], create: bool = False) -> Result:
        """The work runs under the namespace's lock."""
        self.scope.grant.require(Permission.EDIT)
        return await self._cluster.write(self._shard, work, create=create)

    async def registry(self) -> Registry:
        """This is for checking what is about to be saved, so it needs no more than saving does."""
        return (await self.read(get_stored, Permission.EDIT)).registry


def encoded(content: msgspec.Struct) -> str:
    return msgspec.json.encode(content).decode()


async def contents(
    transaction: Transaction, statement: sa.Select[*tuple[Any, ...]], type: type[Result]
) -> list[Result]:
    return [msgspec.json.decode(row.content, type=type) for row in await transaction.fetch(statement)]


def named(stored: StoredShard, table: sa.Table, name: str) -> sa.ColumnElement[bool]:
    return stored.owns(table) & (table.c.name == name)


async def require_room(
    transaction: Transaction, stored: StoredShard, table: sa.Table, name: str, most: int, noun: str
) -> None:
    others = sa.select(sa.func.count()).where(stored.owns(table), table.c.name != name)
    if await transaction.scalar(others) >= most:
        raise InvalidQuery(f"The namespace has {most} {noun}, its limit. Delete one first.", field="name")


async def next_number(transaction: Transaction, stored: StoredShard, table: sa.Table) -> int:
    """Numbers follow the clock, so that a deleted row's is not used again."""
    last = await transaction.scalar(sa.select(sa.func.max(table.c.number)).where(stored.owns(table)))
    return max(instants.now(), (last or 0) + 1)


async def keep_newest(
    transaction: Transaction, table: sa.Table, among: sa.ColumnElement[bool], most: int
) -> bool:
    """Tells whether any row was deleted."""
    newest = sa.select(table.c.number).where(among).order_by(table.c.number.desc())
    if (excess := await transaction.scalar(newest.offset(most).limit(1))) is not None:
        await transaction.execute(table.delete().where(among, table.c.number <= excess))
    return excess is not None
