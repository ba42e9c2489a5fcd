"""Keeps one shard's file current, and gives reads a snapshot of it."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import duckdb
import sqlalchemy as sa

from ...core.freshness import NO_COMMIT
from ..connections.snapshot import STREAMED_AT_ONCE, Mode, Rows, Snapshot
from ..connections.statements import Compiled
from ..connections.transaction import NeedsSnapshot, Transaction
from ..dialects.duckdb import DuckDB
from ..sharding.commits import contains
from ..sharding.stored_shard import StoredShard
from ..tables import tombstones
from ..write.derived.key_counts import degraded_keys
from .changes import ChangeReader, with_replaced
from .engine import Connection, in_thread
from .shard_file import Progress, ShardFile

Result = TypeVar("Result")

# Python holds up the event loop for some tens of milliseconds over this many.
_RUNS_AT_ONCE = 1_000
# Past this many records, a store's scan would be over before the copy had caught up.
MOST_BEHIND = 50_000
# Parsing takes a third of the time that DuckDB spends before it scans.
_PARSED = WeakKeyDictionary[Compiled, duckdb.Statement]()


class CannotAnswer(Exception):
    """The store must answer instead."""


class Diverged(CannotAnswer):
    """The store has been moved, restored or replaced, so the file is of no further use."""


async def require_same_history(transaction: Transaction, shard: StoredShard, progress: Progress) -> None:
    # A store that has not been written to since its upgrade has no commit to go by.
    is_known = progress.commit != NO_COMMIT or progress.registry_token == shard.registry_token
    is_same = is_known and (progress.shard_id, progress.placement_epoch) == (shard.id, shard.placement_epoch)
    if not (
        is_same
        and progress.position <= shard.last_position
        and await contains(transaction, shard, progress.commit)
    ):
        raise Diverged


def _is_level(progress: Progress, shard: StoredShard) -> bool:
    return (progress.position, progress.registry_token) == (shard.last_position, shard.registry_token)


class _Current(NamedTuple):
    """What else the transaction saw whose changes the file has just taken, all of them."""

    purged_count: int
    degraded: frozenset[str]


async def _current_in(transaction: Transaction, shard: StoredShard) -> _Current:
    degraded = await degraded_keys(transaction, shard, list(shard.registry.definitions))
    return _Current(shard.purged_count, degraded)


class ShardCopy:
    def __init__(self, file: ShardFile, sql: DuckDB) -> None:
        self.file = file
        self.saved = file.progress
        self._checkpoints = 0
        self._sql = sql
        self._reader = ChangeReader()
        self._lock = asyncio.Lock()
        self._read_at = time.monotonic()  # the store's state that the file holds is no later than this
        self._is_closed = False
        self._current: _Current | None = None  # None while it has read only some of the changes
        self._purges_finished = 0
        self._idle: Connection | None = None  # a snapshot of the present state, which spares opening one

    async def catch_up(self, transaction: Transaction, shard: StoredShard) -> bool:
        """Applies one batch, and returns whether more are left."""
        async with self._lock:
            return await self._advance(transaction, shard)

    async def snapshot(self, transaction: Transaction, shard: StoredShard) -> "CopySnapshot":
        """It holds every write that the transaction sees. It may hold later ones."""
        if shard.last_position - self.file.progress.position > MOST_BEHIND:
            raise CannotAnswer
        async with self._lock:
            if transaction.mode is Mode.SINGLE_STATEMENT:
                await self._require_current(transaction, shard)
            else:
                while await self._advance(transaction, shard):
                    pass
            progress = self.file.progress
            if progress.registry_token != shard.registry_token or progress.position < shard.last_position:
                raise CannotAnswer
            connection, self._idle = self._idle or await in_thread(self.file.snapshot), None
            snapshot = CopySnapshot(self._sql, transaction, connection, progress, self._checkpoints)
            snapshot.degraded = self._current.degraded if self._current else frozenset()
        return snapshot

    async def require_no_purge_under_way(self, transaction: Transaction, shard: StoredShard) -> None:
        """A long run's steps are deleted in parts, and only the last part moves the position."""
        if shard.purged_count != self._purges_finished:
            unfinished = shard.owns(tombstones) & tombstones.c.position.is_(None) & tombstones.c.is_unfinished
            if await transaction.scalar(sa.select(sa.exists().where(unfinished))):
                raise CannotAnswer
            self._purges_finished = shard.purged_count

    def was_saved_since(self, snapshot: "CopySnapshot") -> bool:
        """A checkpoint renumbers rows, and DuckDB joins the two scans of a page by those numbers."""
        return snapshot.checkpoints != self._checkpoints

    def give_back(self, snapshot: "CopySnapshot") -> None:
        """For one whose read went well. Any other is simply dropped, which closes it."""
        if snapshot.progress is self.file.progress and not (self._lock.locked() or self._is_closed):
            self._idle = snapshot.connection

    async def save(self) -> None:
        async with self._lock:
            if not self._is_closed:
                self._idle, self._checkpoints = None, self._checkpoints + 1
                with suppress(duckdb.TransactionException):  # a read still needs the rows that it would drop
                    await in_thread(self.file.checkpoint)
                    self.saved = self.file.progress

    async def close(self) -> None:
        async with self._lock:
            if not self._is_closed:
                self._is_closed, self._idle = True, None
                with suppress(duckdb.Error):
                    await in_thread(self.file.close)

    async def _require_current(self, transaction: Transaction, shard: StoredShard) -> None:
        """Only a snapshot of the store can bring the file up to date, or show that it has diverged."""
        progress = self.file.progress
        if self._is_closed or self._current is None or not _is_level(progress, shard):
            raise NeedsSnapshot
        try:
            await require_same_history(transaction, shard, progress)
        except Diverged:
            raise NeedsSnapshot from None

    async def _advance(self, transaction: Transaction, shard: StoredShard) -> bool:
        if self._is_closed:
            raise CannotAnswer
        progress, read_at = self.file.progress, time.monotonic()
        try:
            await require_same_history(transaction, shard, progress)
        except Diverged:
            if self._read_at < transaction.began_at:
                raise
            # A later transaction has taken it past what this one sees.
            if self._current is None or progress.commit.number <= shard.commit.number:
                raise CannotAnswer from None
            return False
        if _is_level(progress, shard):
            self._current = self._current or await _current_in(transaction, shard)
            return False
        changes = await self._reader.changes(
            transaction, shard, progress.position, _RUNS_AT_ONCE, progress.has_steps
        )
        is_behind, current = changes.through < shard.last_position, None
        if not is_behind:
            current = await _current_in(transaction, shard)
            # A purge deletes a run's past states, which would name its row.
            if self._current and self._current.purged_count == shard.purged_count:
                changes = await with_replaced(transaction, shard, progress.position, changes)

        def apply() -> Connection | None:
            self.file.apply(changes, shard)
            return None if is_behind else self.file.snapshot()

        self._idle, self._current, self._read_at = None, None, read_at
        self._idle = await in_thread(apply)
        self._current = current
        return is_behind


class CopySnapshot(Snapshot):
    """It has the deadline and the budget of the store's transaction that it stands in for."""

    def __init__(
        self,
        sql: DuckDB,
        transaction: Transaction,
        connection: Connection,
        progress: Progress,
        checkpoints: int,
    ) -> None:
        super().__init__(sql, transaction.request_budget, Mode.READ)
        self.progress = progress
        self.checkpoints = checkpoints
        self._transaction = transaction
        self.connection = connection

    async def look_up(self, statement: Compiled, values: Sequence[Any]) -> list[Sequence[Any]]:
        def fetch() -> Rows:
            if statement not in _PARSED:
                [_PARSED[statement]] = self.connection.extract_statements(statement.sql)
            return self.connection.execute(_PARSED[statement], statement.parameters(values)).fetchall()

        return statement.columns(await self._call(fetch))

    async def stream(self, statement: sa.Select[*tuple[Any, ...]], take: Callable[[Rows], None]) -> None:
        self.count_scan(unfiltered=False)
        compiled = Compiled(self.sql, statement)
        await self._call(partial(self.connection.execute, compiled.sql, compiled.parameters(())))
        while rows := await self._call(partial(self.connection.fetchmany, STREAMED_AT_ONCE)):
            take(rows)

    async def _call(self, call: Callable[[], Result]) -> Result:
        with suppress(duckdb.InterruptException):
            result = await in_thread(call, self._transaction.should_stop, self.connection.interrupt)
            if not self._transaction.should_stop():
                return result
        raise self._transaction.why_stopped()
