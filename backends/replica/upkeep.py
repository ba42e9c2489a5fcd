"""Sees that one shard has a copy: it reopens, fills or rewrites the file, and gives up one that fails."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Generator
from contextlib import aclosing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import duckdb
import msgspec

from ...core.back_off import doubled
from ...core.errors import RunglassError
from ..connections.request_budget import RequestBudget
from ..connections.snapshot import Snapshot
from ..connections.transaction import Transaction
from ..sharding.backend import Backend
from ..sharding.stored_shard import StoredShard
from . import fill
from .engine import in_thread
from .folder import Status, finished, new_draft, prefix_of, require_room
from .shard_copy import CannotAnswer, Diverged, ShardCopy
from .shard_file import OtherLayout, Progress, ShardFile
from .workspace import Workspace

log = logging.getLogger(__name__)

Result = TypeVar("Result")

RETRY_SECONDS = 60.0  # it doubles with each failure in a row
SAVE_SECONDS = 60.0
REWRITE_SECONDS = 600.0  # purged rows leave the files within about this time
_MOST_UNSAVED = 1_000_000  # records, whose rows are held uncompressed until they are saved
_LONG_READ_SECONDS = 1.0
_LONGEST_RETRY_SECONDS = 3_600
_FAILURES = (duckdb.Error, OSError, OtherLayout, msgspec.DecodeError)
_FATAL = (duckdb.FatalException, duckdb.InternalException)  # the whole instance is then unusable
# These are the fault of one query. Any other error, such as a bad checksum, is taken to be the file's.
_OF_A_QUERY = (duckdb.ProgrammingError, duckdb.DataError, duckdb.NotSupportedError)


class Upkeep:
    def __init__(self, workspace: Workspace, backend: Backend, namespace: str) -> None:
        self.copy: ShardCopy | None = None
        self.status = Status(backend.name, namespace)
        self.prefix = prefix_of(backend.name, namespace)
        self._workspace = workspace
        self._backend = backend
        self._is_building = self._is_dropped = False
        self._catching_up: asyncio.Task[None] | None = None
        self._failures = self._saved_through = 0
        self._reads: list[float] = []  # when each of those under way began, oldest first
        self._retry_at = self._save_at = self._rewrite_at = 0.0

    @property
    def may_have_other_files(self) -> bool:
        """Whether one is being written, or is still to be reopened."""
        return self._is_building or not (self.copy or self._failures)

    async def step(self, records: int, store_has_steps: bool) -> bool:
        """Returns whether the copy is still behind."""
        now, status = time.monotonic(), self.status
        status.records, may_build, is_behind = records, now >= self._retry_at, False
        if self.copy is None and may_build and not self._is_building:
            await self._guarded(None, self._reopen())
        if copy := self.copy:
            if copy.file.progress.position != records:
                is_behind = await self._catch_up(copy)
            progress = copy.file.progress
            status.behind, status.has_steps = max(0, records - progress.position), progress.has_steps
            if progress is not copy.saved and self._is_time_to_save(progress.position):
                self._save_at, self._saved_through = now + SAVE_SECONDS, progress.position
                await self._guarded(copy, copy.save())
        if may_build and (copy is None or (store_has_steps and not status.has_steps)):
            self._build(self._fill)
        elif copy and copy.file.progress.has_purged_rows and now >= self._rewrite_at:
            self._build(partial(self._rewrite, copy))
        return is_behind

    async def read(
        self,
        copy: ShardCopy,
        transaction: Transaction,
        shard: StoredShard,
        read: Callable[[Snapshot], Awaitable[Result]],
    ) -> tuple[Result, Progress]:
        """Returns the result, and how far the file had come. A read that a checkpoint overlaps runs again."""
        with self._reading():
            while True:
                snapshot = await self._guarded(copy, copy.snapshot(transaction, shard))
                # Scans come in bursts, so the next write is applied before a scan has to wait for it.
                self._backend.after_next_commit[self.status.namespace] = self._start_catching_up
                try:
                    result = await self._guarded(copy, read(snapshot), is_query=True)
                except CannotAnswer:
                    snapshot.uncount_rows()
                    raise
                if not copy.was_saved_since(snapshot):
                    copy.give_back(snapshot)
                    return result, snapshot.progress
                snapshot.uncount_rows()

    async def drop(self) -> None:
        self._is_dropped = True
        await self._stop_catching_up()
        await self._discard(self.copy)

    async def close(self) -> None:
        """Leaves the file for the next start."""
        await self._stop_catching_up()
        if self.copy:
            with suppress(duckdb.Error):
                await self.copy.save()
            await self.copy.close()

    async def _guarded(
        self, copy: ShardCopy | None, work: Awaitable[Result], is_query: bool = False
    ) -> Result:
        """Turns any failure of DuckDB or its files into `CannotAnswer`."""
        try:
            return await work
        except Diverged:
            await self._discard(copy)
            raise
        except _FAILURES as error:
            if copy and isinstance(error, OSError):  # DuckDB has its own classes, so this one is the store's
                raise
            is_of_query = is_query and isinstance(error, _OF_A_QUERY)
            if copy and (is_of_query or isinstance(error, duckdb.OutOfMemoryException)):
                log.warning("The replica could not answer (%s), so the store did.", type(error).__name__)
            elif copy in (None, self.copy):
                self._note_failure(type(error).__name__)
                await self._discard(copy)
            if isinstance(error, _FATAL):
                self._workspace.stop_engine(copy and copy.file.engine)
            raise CannotAnswer from None

    @contextmanager
    def _reading(self) -> Generator[None]:
        self._reads.append(began := time.monotonic())
        try:
            yield
        finally:
            self._reads.remove(began)

    def _is_time_to_save(self, position: int) -> bool:
        """A save has the reads under way run again, so it waits for a long one if it can."""
        now = time.monotonic()
        has_long_read = bool(self._reads) and now - self._reads[0] > _LONG_READ_SECONDS
        return position - self._saved_through >= _MOST_UNSAVED or (now >= self._save_at and not has_long_read)

    def _start_catching_up(self) -> None:
        async def catch_up(copy: ShardCopy) -> None:
            with suppress(RunglassError):  # the next read will meet the same trouble, and report it
                await self._catch_up(copy)

        if self.copy and (self._catching_up is None or self._catching_up.done()):
            self._catching_up = asyncio.create_task(catch_up(self.copy))

    async def _stop_catching_up(self) -> None:
        self._backend.after_next_commit.pop(self.status.namespace, None)
        if self._catching_up:
            self._catching_up.cancel()
            await asyncio.wait([self._catching_up])

    async def _catch_up(self, copy: ShardCopy) -> bool:
        async def work(transaction: Transaction, shard: StoredShard) -> bool:
            with suppress(CannotAnswer):
                return await self._guarded(copy, copy.catch_up(transaction, shard))
            return False

        return await self._backend.read(self.status.namespace, work, RequestBudget(self._backend.own_budget))

    def _build(self, work: Callable[[], Awaitable[None]]) -> None:
        async def build() -> None:
            try:
                with suppress(CannotAnswer):
                    await self._guarded(None, work())
            finally:
                self._is_building, self.status.filled = False, None

        self._is_building |= self._workspace.start_building(build)

    async def _fill(self) -> None:
        folder, status = str(self._workspace.folder.path), self.status
        job = fill.Job(self._backend.url, status.namespace, folder, self.prefix, self._workspace.memory_mb)
        status.filled = 0
        async with aclosing(fill.run(job)) as reports:
            async for report in reports:
                status.filled = report.done
                if report.failure:
                    self._note_failure(report.failure)
                    return
                if report.path:
                    await self._use(Path(report.path))
        self._failures = 0

    async def _rewrite(self, copy: ShardCopy) -> None:
        self._rewrite_at = time.monotonic() + REWRITE_SECONDS
        draft = new_draft(self._workspace.folder.path, self.prefix)
        try:
            require_room(draft.parent, copy.file.path.stat().st_size)
            await in_thread(partial(copy.file.copy_to, draft))
            await self._use(finished(draft))
        except _FAILURES:
            await self._discard(copy)  # its purged rows must go, even at the cost of a new fill
            raise

    async def _reopen(self) -> None:
        if path := self._workspace.folder.newest(self.prefix):
            try:
                await self._use(path)
            except _FAILURES as error:
                log.warning("A file of the replica is unusable (%s), and is replaced.", type(error).__name__)
                await asyncio.to_thread(path.unlink, missing_ok=True)

    async def _use(self, path: Path) -> None:
        file = await in_thread(partial(ShardFile.open, self._workspace.engine, path))
        old, self.copy, self.status.failure = self.copy, ShardCopy(file, self._workspace.sql), None
        self._saved_through = file.progress.position
        await self._discard(old)
        if self._is_dropped:
            await self._discard(self.copy)

    async def _discard(self, copy: ShardCopy | None) -> None:
        if copy is None:
            return
        if copy is self.copy:
            self.copy, self.status.behind, self.status.has_steps = None, None, False
        await copy.close()
        with suppress(OSError):
            copy.file.path.unlink()

    def _note_failure(self, failure: str) -> None:
        """DuckDB's messages may quote a tenant's values, so only the class is told."""
        self.status.failure, self._failures = failure, self._failures + 1
        self._retry_at = time.monotonic() + doubled(RETRY_SECONDS, self._failures, _LONGEST_RETRY_SECONDS)
        log.warning(
            "The replica of %s failed (%s). The store answers meanwhile.", self.status.namespace, failure
        )
