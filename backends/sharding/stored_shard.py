"""Reads a store's record of a shard inside a transaction, with the registry that is in force."""

import secrets
from collections.abc import Collection, Hashable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import msgspec
import sqlalchemy as sa
from cachetools import FIFOCache

from ...core.attributes import Definition, Registry
from ...core.freshness import NO_COMMIT, Commit
from ...core.identity import workflow_hash
from ...core.placement import Shard
from ...core.values import AttributeType
from ..connections.bulk import upsert
from ..connections.prepared import Prepared, row_class, slot
from ..connections.transaction import Transaction
from ..tables import attribute_definitions, namespaces

_DEFINITIONS = sa.select(
    *attribute_definitions.c["attribute_key", "type", "version", "actor", "registered_at"],
    *attribute_definitions.c["slot", "epoch", "reprojecting", "declared_as"],
)


class State(StrEnum):
    """Tells what a stored shard is for. A move has an old and a new shard, perhaps in one store."""

    CLAIMED = "claimed"  # empty, until every shard has been claimed
    ACTIVE = "active"
    LEAVING = "leaving"  # read only, while it is copied
    ARRIVING = "arriving"  # a copy that is not yet served
    MOVED = "moved"  # an empty placement pointer, whose layout names where the namespace went or began
    RETIRED = "retired"  # the original of a finished copy, until it has been deleted
    ABANDONED = "abandoned"  # a copy that was given up; its row stays, so that no epoch is used twice


SERVED = (State.CLAIMED, State.ACTIVE, State.LEAVING)


@dataclass(slots=True)
class Writer:
    """Remembers this process's last commit to a shard."""

    last_commit: Commit = NO_COMMIT


def random_token() -> int:
    return secrets.randbits(63)


class StoredShard(msgspec.Struct):
    """One store's part of a namespace, as the store records it."""

    name: str
    id: int = 0  # no row has this id, so a namespace never written to reads as empty
    placement_epoch: int = 0
    state: State | None = None
    first_hash: int = 0
    last_hash: int = 0
    layout: tuple[str, ...] = ()  # the backends' names, for messages
    registry: Registry = msgspec.field(default_factory=Registry)
    registry_changes: int = 0
    last_position: int = 0
    last_minted_id: int = 0
    projected_at: int | None = None
    purged_count: int = 0
    registry_token: int = 0  # random, and new with each shard and with each epoch of its registry
    commit: Commit = NO_COMMIT
    writer: Writer = msgspec.field(default_factory=Writer)
    step_backlog: int = 0  # at most this many executions have events that their steps do not reflect yet
    borrowed_types: frozenset[tuple[str, AttributeType]] = frozenset()  # see `read/merging.py`
    problem: str | None = None  # set by a read whose part of the answer is short
    reads_steps: bool = False  # set by a read too

    @property
    def cache_key(self) -> Hashable:
        """Keys what is compiled for this shard. Ids and epochs would not do: they repeat after a restore."""
        return self.name, self.id, self.registry_token, self.state, self.borrowed_types

    @property
    def has_all_steps(self) -> bool:
        """This is false after an upgrade, until the backfill ends. `registry_token` changes when it does."""
        return not self.step_backlog

    @property
    def registry_version(self) -> tuple[int, int]:
        """This is equal on the shards of a namespace when they agree."""
        return self.registry_changes, self.registry.digest

    def owns(self, table: sa.FromClause) -> sa.ColumnElement[bool]:
        return table.c.namespace_id == self.id

    def owns_executions(self, table: sa.Table, keys: Collection[bytes]) -> sa.ColumnElement[bool]:
        return self.owns(table) & table.c.execution_key.in_(keys)

    def owner_columns(self, key: bytes) -> dict[str, Any]:
        return {"namespace_id": self.id, "execution_key": key, "workflow_hash": workflow_hash(key)}

    def update(self, **values: object) -> sa.Update:
        return namespaces.update().where(namespaces.c.id == self.id).values(**values)


def shards_named(name: str | sa.ColumnElement[str]) -> sa.Select[*tuple[Any, ...]]:
    """The oldest comes first, so that writers lock them in one order."""
    return namespaces.select().where(namespaces.c.name == name).order_by(namespaces.c.placement_epoch)


_NAMED = shards_named(slot(0, namespaces.c.name))
_READ, _LOCK, _ShardRow = Prepared(_NAMED), Prepared(_NAMED.with_for_update()), row_class(_NAMED)


async def claim(transaction: Transaction, shard: Shard, layout: list[str], epoch: int, state: State) -> None:
    """Does nothing where the store already has a shard of the namespace at this epoch."""
    row = {
        "name": shard.namespace,
        "placement_epoch": epoch,
        "state": state.value,
        "layout": " ".join(layout),
        "registry_token": random_token(),
        "first_hash": shard.first_hash,
        "last_hash": shard.last_hash,
    }
    await upsert(transaction, namespaces, [row], updating=(), key=("name", "placement_epoch"))


class ShardLoader:
    """A registry is reused only while the namespace's row, read anew each time, shows the same token."""

    def __init__(self) -> None:
        self._registries = FIFOCache[int, tuple[int, Registry]](1_024)
        self._writers = FIFOCache[int, Writer](16_384)

    async def open(
        self, transaction: Transaction, name: str, lock: bool, epoch: int | None = None
    ) -> StoredShard:
        """Opens the shard at this placement epoch. The default is the served one, or else the newest."""
        rows = list(map(_ShardRow, *await (_LOCK if lock else _READ).run(transaction, name)))
        await transaction.dialect.await_commits(transaction.live_connection())
        if epoch is None:
            rows = [row for row in rows if row.state != State.ABANDONED]
        else:
            rows = [row for row in rows if row.placement_epoch == epoch]
        if not rows:
            return StoredShard(name)
        row = max(rows, key=lambda row: (row.state in SERVED, row.placement_epoch))
        return StoredShard(
            name,
            row.id,
            row.placement_epoch,
            State(row.state),
            row.first_hash,
            row.last_hash,
            tuple(row.layout.split()),
            await self._registry(transaction, row),
            row.registry_changes,
            row.last_position,
            row.last_minted_id,
            row.projected_at,
            row.purged_count,
            row.registry_token,
            Commit(row.commit_token, row.commit_number),
            self._writers.setdefault(row.id, Writer()),
            row.step_backlog,
        )

    async def _registry(self, transaction: Transaction, shard: Any) -> Registry:
        if (cached := self._registries.get(shard.id)) and cached[0] == shard.registry_token:
            return cached[1]
        rows = await transaction.fetch(_DEFINITIONS.where(attribute_definitions.c.namespace_id == shard.id))
        definitions = {key: Definition(key, AttributeType(type), *rest) for key, type, *rest in rows}
        digest = sum(hash((row.attribute_key, row.type, row.version, row.registered_at)) for row in rows)
        registry = Registry(shard.registry_epoch, definitions, digest)
        self._registries[shard.id] = (shard.registry_token, registry)
        return registry
