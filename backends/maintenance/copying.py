"""Copies a namespace that takes no writes into new shards, as its tables declare, and compares the two.

Rows arrive in the order of their keys, so any process can carry on from the last row that a target holds.
"""

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from hashlib import blake2b
from itertools import product
from typing import Any, TypeVar

import msgspec
import sqlalchemy as sa

from ...core.errors import DeadlineExceeded, RunglassError, Unavailable, quoted
from ...core.placement import Shard
from ..attributes import registry
from ..connections.bulk import insert, upsert
from ..connections.request_budget import RequestBudget
from ..connections.transaction import Row, Transaction
from ..sharding.backend import Backend, ShardWork
from ..sharding.cluster import get_stored
from ..sharding.commits import record_commit
from ..sharding.stored_shard import State, StoredShard
from ..tables import attribute_definitions, attribute_keys, executions
from ..tables.declarations import OnMove, Owner, declarations, tables_declared
from ..write.derived.key_counts import KeyCounts, unpack_types
from ..write.load import load_executions
from ..write.pending import STATES, PendingExecution
from ..write.projector import rewrite
from .batches import RowKey, after, key_columns, key_of, last_key

Result = TypeVar("Result")
Report = Callable[[str, float], None]  # takes a stage, and the fraction of it that is done
Rows = Sequence[Row]
KeyRange = tuple[bytes, bytes]  # both ends are included

ROWS_AT_ONCE = 500


class Overtaken(RunglassError):
    """Another process has finished or abandoned the move."""


@dataclass(frozen=True, slots=True)
class ShardAtEpoch:
    """Runs work on a shard at one placement epoch. Given a state, it fails once the shard has left it."""

    backend: Backend
    shard: Shard
    epoch: int
    state: State | None = None

    async def read(self, work: ShardWork[Result]) -> Result:
        return await self._run(work, writing=False)

    async def write(self, work: ShardWork[Result]) -> Result:
        return await self._run(work, writing=True)

    async def _run(self, work: ShardWork[Result], writing: bool) -> Result:
        async def checked(transaction: Transaction, stored: StoredShard) -> Result:
            if self.state not in (None, stored.state):
                raise Overtaken(stored.name)
            return await work(transaction, stored)

        name, backend = self.shard.namespace, self.backend
        try:
            if writing:
                return await backend.write(name, checked, self.epoch)
            return await backend.read(name, checked, RequestBudget(backend.own_budget), self.epoch)
        except (Unavailable, DeadlineExceeded) as error:
            raise Unavailable(f"Backend {quoted(backend.name)}: {error.message}") from None

    async def batches(
        self, table: sa.Table, keys: KeyRange | None = None, last: RowKey | None = None
    ) -> AsyncIterator[Rows]:
        """Yields the columns that mean the same in every store, in order of key."""
        local = {"namespace_id", *declarations()[table].local}
        rows = sa.select(*(each for each in table.c if each.name not in local)).order_by(*key_columns(table))

        async def fetch(transaction: Transaction, stored: StoredShard) -> Rows:
            ahead = rows.where(stored.owns(table), after(transaction, table, last))
            if keys:  # given two lower bounds, a planner may seek to the wrong one
                key = table.c.execution_key
                ahead = ahead.where(key <= keys[1] if last else key.between(*keys))
            return await transaction.fetch(ahead.limit(ROWS_AT_ONCE))

        while batch := await self.read(fetch):
            yield batch
            if len(batch) < ROWS_AT_ONCE:
                return
            last = key_of(table, batch[-1])


Placement = Sequence[ShardAtEpoch]


async def copy(origins: Placement, targets: Placement, report: Report) -> None:
    report("Copying the registry", 0)
    await _rebuild_registry(origins, targets)
    for table in tables_declared(OnMove.FIRST_SHARD):
        async for rows in origins[0].batches(table):
            await targets[0].write(partial(_upsert, table, rows))
    # Executions come last, because the feed assumes that a state includes the events up to its position.
    for table in (*tables_declared(OnMove.COPY), executions):
        for keys, origin, target in sorted(_key_ranges(origins, targets), key=lambda each: each[0]):
            async for key in _copy_range(table, keys, origin, target):
                report(f"Copying {table.name}", int.from_bytes(key[:4]) / 2**32)
    for target in targets:  # each was told of every key, and a purge cleans up only its own shard
        await target.write(registry.delete_unused_keys)


async def differences(origins: Placement, targets: Placement, report: Report) -> list[str]:
    """Reads both sides in full, and describes each table that they disagree on."""
    comparisons: list[tuple[sa.Table, Placement, Placement]] = []
    for table, declared in declarations().items():
        if declared.on_move is OnMove.DROP or not declared.is_verified:
            continue
        if declared.owner is Owner.NAMESPACE:  # the first shard has all the rows, and others may repeat them
            holders = targets[:1] if declared.on_move is OnMove.FIRST_SHARD else targets
            comparisons += [(table, origins[:1], [target]) for target in holders]
        else:
            comparisons.append((table, origins, targets))
    found: list[str] = []
    for done, (table, old, new) in enumerate(comparisons):
        report("Verifying", done / len(comparisons))
        original, copied = await _checksum(table, old), await _checksum(table, new)
        if original != copied:
            found.append(f"{table.name} ({original[0]:,} in the original, {copied[0]:,} in the copy)")
    return found


async def _checksum(table: sa.Table, shards: Placement) -> tuple[int, int]:
    """Returns a count and a sum of digests. Neither depends on how the rows are divided among the shards."""
    count = total = 0
    summed = declarations()[table].summed
    for shard in shards:
        async for rows in shard.batches(table):
            for row in rows:
                content, weight = (key_of(table, row), getattr(row, summed)) if summed else (row[:], 1)
                digest = blake2b(msgspec.msgpack.encode(content), digest_size=16).digest()
                count += weight
                total += weight * int.from_bytes(digest)
    return count, total


def _key_ranges(
    origins: Placement, targets: Placement
) -> Iterator[tuple[KeyRange, ShardAtEpoch, ShardAtEpoch]]:
    """Yields each range of keys that goes from one store to one other. Negative hashes make higher keys."""
    for origin, target in product(origins, targets):
        first = max(origin.shard.first_hash, target.shard.first_hash)
        last = min(origin.shard.last_hash, target.shard.last_hash)
        for low, high in ((first, min(last, -1)), (max(first, 0), last)):
            if low <= high:
                low_key = low.to_bytes(4, signed=True) + bytes(12)
                yield (low_key, high.to_bytes(4, signed=True) + b"\xff" * 12), origin, target


async def _copy_range(
    table: sa.Table, keys: KeyRange, origin: ShardAtEpoch, target: ShardAtEpoch
) -> AsyncIterator[bytes]:
    """Yields the key that each batch reaches."""

    async def reached(transaction: Transaction, stored: StoredShard) -> RowKey | None:
        return await last_key(transaction, table, stored.owns(table) & table.c.execution_key.between(*keys))

    async def store(transaction: Transaction, stored: StoredShard) -> None:
        held = await reached(transaction, stored)  # another process may be copying the same rows
        new = [row for row in rows if held is None or key_of(table, row) > held]
        if table is executions:  # the write path gives their typed values this store's slots
            wanted = {row.execution_key for row in new}
            states = [PendingExecution(each.key, each.state) for each in loaded if each.key in wanted]
            await rewrite(transaction, stored, states)
        else:
            await _insert(table, new, transaction, stored)

    async for rows in origin.batches(table, keys, await target.read(reached)):
        first, last = rows[0].execution_key, rows[-1].execution_key
        if table is executions:
            in_batch = STATES.where(table.c.execution_key.between(first, last))
            loaded = await origin.read(partial(load_executions, states=in_batch))
        await target.write(store)
        yield last


async def _insert(table: sa.Table, rows: Rows, transaction: Transaction, stored: StoredShard) -> None:
    counter, placed = declarations()[table].counter, _owned_by(stored, rows)
    if counter == "last_position":
        for position, row in enumerate(placed, start=stored.last_position + 1):
            row["position"] = position
    await insert(transaction, table, placed)
    counters = {counter: getattr(stored, counter) + len(rows)} if counter else {}
    await record_commit(transaction, stored, **counters)


async def _upsert(table: sa.Table, rows: Rows, transaction: Transaction, stored: StoredShard) -> None:
    await upsert(transaction, table, _owned_by(stored, rows))


def _owned_by(stored: StoredShard, rows: Rows) -> list[dict[str, Any]]:
    return [row._asdict() | {"namespace_id": stored.id} for row in rows]  # pyright: ignore[reportPrivateUsage]


async def _rebuild_registry(origins: Placement, targets: Placement) -> None:
    changes = await origins[0].read(registry.whole_journal)
    originals = [await origin.read(get_stored) for origin in origins]
    for target in targets:
        for change in changes[(await target.read(get_stored)).registry_changes :]:
            await target.write(partial(registry.replay, change=change))
        await target.write(partial(_inherit, originals))
    for origin in origins:
        async for rows in origin.batches(attribute_keys):
            for target in targets:
                await target.write(partial(_add_natural_types, rows))


async def _inherit(originals: Sequence[StoredShard], transaction: Transaction, stored: StoredShard) -> None:
    # Every execution is about to be written under the whole registry, so none will need reprojecting.
    unfinished = any(definition.reprojecting for definition in stored.registry.definitions.values())
    definitions = attribute_definitions.update().where(stored.owns(attribute_definitions))
    await transaction.execute(definitions.values(reprojecting=False))
    inherited = {
        "last_minted_id": max(original.last_minted_id for original in originals),
        "projected_at": max(filter(None, (original.projected_at for original in originals)), default=None),
    }
    if unfinished or any(getattr(stored, name) != value for name, value in inherited.items()):
        epoch = stored.registry.epoch + unfinished
        await record_commit(transaction, stored, registry_epoch=epoch, **inherited)


async def _add_natural_types(rows: Rows, transaction: Transaction, stored: StoredShard) -> None:
    """These types reflect superseded values too, which the executions no longer show."""
    counts = KeyCounts(stored)
    counts.natural_types |= {row.attribute_key: unpack_types(row.natural_types) for row in rows}
    await counts.save(transaction)
