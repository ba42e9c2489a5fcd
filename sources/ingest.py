"""Feeds a file's records to the projector in batches, and accounts for every one."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, assert_never

from ..backends.store import Store
from ..backends.write.fold import Outcome
from ..backends.write.group_commit import PartlyStored
from ..core import limits
from ..core.access import Grant, Permission, Scope
from ..core.errors import Forbidden, InvalidQuery, InvalidRecord, ResourceExhausted, quoted
from ..core.records import EventRecord
from .event_records import decode_record, parse_event
from .files.entries import Entry, UnreadableFile
from .files.report import Problem, Report
from .temporal_exports import ExportedRuns, Place, Placed, is_exported


class BatchSize(NamedTuple):
    lines: int
    runs: int  # a run takes several times the memory of an event
    bytes: int


# A server takes small batches, as its other requests wait while it works on one. A file takes large ones:
# more rows then share an index page, and fewer runs are written by one batch and again by the next.
REQUEST_BATCH = BatchSize(lines=2_000, runs=2_000, bytes=5 * 1024 * 1024)
FILE_BATCH = BatchSize(lines=30_000, runs=10_000, bytes=8 * 1024 * 1024)
# A slow stream, such as a log being tailed, shows up after this long.
_BATCH_SECONDS = 1.0
_MOST_IGNORED_NAMED = 100
_LINES_BETWEEN_YIELDS = 50
_TOO_MANY_KEYS = {
    Outcome.RUN_HAS_TOO_MANY_KEYS: f"its execution more than {limits.MAX_KEYS_PER_RUN:,}",
    Outcome.SHARD_HAS_TOO_MANY_KEYS: f"the namespace more than {limits.MAX_KEYS_PER_SHARD:,}",
}
_KEYS_ADVICE = "Put ids and other varying text in values, not in keys."


@dataclass(slots=True)
class _Batch:
    events: defaultdict[str, Placed] = field(default_factory=lambda: defaultdict(Placed))  # by namespace
    scopes: dict[str, Scope] = field(default_factory=dict[str, Scope])
    problems: list[tuple[Place, str, str]] = field(default_factory=list[tuple[Place, str, str]])
    runs: set[tuple[str, str]] = field(default_factory=set[tuple[str, str]])
    entries: int = 0
    bytes: int = 0
    due_at: float = 0.0
    through_line: int = 0


class Ingest:
    """Ingests one stream. Good records are stored even if others are bad, as a repeat is harmless.

    The next batch is read while the database writes the last one.
    """

    def __init__(
        self,
        store: Store,
        grant: Grant,
        namespace: str | None,
        on_problem: Callable[[Problem], None],
        size: BatchSize | None = None,
    ) -> None:
        self.report = Report()
        self.bytes_held = 0  # of the records that have been read and not yet stored
        self._store = store
        self._grant = grant
        self._given = None if namespace is None else grant.scope(namespace, Permission.INGEST)
        self._on_problem = on_problem
        self._size = size or REQUEST_BATCH
        self._place: Place = (0, 0)
        self._exported = ExportedRuns(store, self._given, self._reject, self._note_ignored)
        self._batch = _Batch()
        self._writing: asyncio.Task[None] | None = None
        self._writing_seconds = 0.0  # of the last batch
        self._is_overdue = False

    async def run(self, batches: AsyncIterator[list[Entry]]) -> None:
        """If this raises, the report still tells what was stored."""
        try:
            try:
                while (entries := await self._next(batches)) is not None:
                    await self._take(entries)
                self._exported.end_history()
            except UnreadableFile as fault:
                self._exported.drop_history()
                self._reject((fault.line or self._place[0] + 1, 0), f"{fault.message} Reading stopped here.")
            await self._write(self._end_batch(), self._writing)
        except Exception:
            if self._writing:
                await self._writing
            raise
        finally:
            if self._writing:
                self._writing.cancel()

    async def _next(self, batches: AsyncIterator[list[Entry]]) -> list[Entry] | None:
        if self._writing and self._writing.done():
            self._writing.result()
        if not self._batch.entries:
            return await anext(batches, None)
        delay = self._batch.due_at - time.monotonic()
        timer = asyncio.get_running_loop().call_later(delay, self._note_overdue)
        try:
            return await anext(batches, None)
        finally:
            timer.cancel()
            self._is_overdue = False

    def _note_overdue(self) -> None:
        self._is_overdue = True
        self._write_if_overdue()

    def _write_if_overdue(self, *_: object) -> None:
        """While the last batch is still being written, this one goes on filling."""
        if self._is_overdue and (self._writing is None or self._writing.done()):
            self._is_overdue = False
            self._start_writing()

    async def _take(self, entries: list[Entry]) -> None:
        most_lines, most_runs, most_bytes = self._present_size()
        for line, number, text in entries:
            batch = self._batch
            if not batch.entries:
                batch.due_at = time.monotonic() + _BATCH_SECONDS
            batch.entries += 1
            self._place = line, number
            try:
                if isinstance(text, InvalidRecord):
                    raise text
                if text:
                    batch.bytes += len(text)
                    self.bytes_held += len(text)
                    members = decode_record(text)
                    if "workflow_id" not in members and is_exported(members):
                        await self._exported.take(self._place, members)
                    else:
                        self._accept(members)
            except UnreadableFile:
                raise
            except (InvalidRecord, InvalidQuery, Forbidden) as error:
                self._exported.drop_history()
                self._reject(self._place, error.message)
                await asyncio.sleep(0)  # a bad line may be slow to explain, and other tasks must run
            if batch.entries >= most_lines or len(batch.runs) >= most_runs or batch.bytes >= most_bytes:
                await self._hand_over()
                most_lines, most_runs, most_bytes = self._present_size()
            if not batch.entries % _LINES_BETWEEN_YIELDS:
                await asyncio.sleep(0)

    def _present_size(self) -> BatchSize:
        """Beside other tenants, a long request is stored in small batches, so that they wait little."""
        most = self._given and self._store.group_commits.most_beside_others(self._given.namespace)
        return self._size._replace(lines=most, runs=most) if most else self._size

    def _start_writing(self) -> asyncio.Task[None]:
        self._writing = asyncio.create_task(self._write(self._end_batch(), self._writing))
        self._writing.add_done_callback(self._write_if_overdue)
        return self._writing

    async def _hand_over(self) -> None:
        """A write begins in Python and ends in the database, so the next batch is read during its end."""
        reading_seconds = time.monotonic() - (self._batch.due_at - _BATCH_SECONDS)
        if self._writing:
            await self._writing
        await asyncio.wait(
            [self._start_writing()], timeout=max(0, self._writing_seconds - 1.5 * reading_seconds)
        )

    def _end_batch(self) -> _Batch:
        batch, self._batch = self._batch, _Batch()
        # The line of an array's record may hold further records.
        line, is_unfinished = self._exported.unfinished or self._place
        batch.through_line = line - bool(is_unfinished or self._exported.unfinished)
        return batch

    def _accept(self, members: dict[str, object]) -> None:
        named, event, ignored = parse_event(members)
        self._batch.events[self._namespace_of(named)].append((self._place, event))
        self._batch.runs.add((event.workflow_id, event.execution_id))
        if ignored:
            self._note_ignored(ignored)

    def _reject(self, place: Place, message: str) -> None:
        self._batch.problems.append((place, InvalidRecord.code, message))

    def _note_ignored(self, names: Iterable[str]) -> None:
        known = self.report.ignored_members
        for name in names:
            if len(known) < _MOST_IGNORED_NAMED and name[:100] not in known:
                known.append(name[:100])

    def _namespace_of(self, named: str | None) -> str:
        given = self._given and self._given.namespace
        if given is not None and named not in (None, given):
            raise InvalidRecord(
                f"namespace is {quoted(named or '')}, but this ingest is for {quoted(given)}."
            )
        name = named or given
        if name is None:
            raise InvalidRecord("namespace is missing. Give it in the record, or with --namespace.")
        if name not in self._batch.scopes:
            self._batch.scopes[name] = self._given or self._grant.scope(name, Permission.INGEST)
        return name

    async def _write(self, batch: _Batch, after: asyncio.Task[None] | None) -> None:
        if after:
            await after
        began = time.monotonic()
        self.report.rejected += len(batch.problems)
        try:
            for name, placed in batch.events.items():
                await self._project(batch, batch.scopes[name], placed)
            async for scope, placed in self._exported.batches(self._present_size().runs):
                await self._project(batch, scope, placed)
        finally:
            for (line, number), code, message in sorted(batch.problems):
                self._on_problem(Problem(line, code, f"Record {number}: {message}" if number else message))
        self.report.through_line = batch.through_line
        self.bytes_held -= batch.bytes
        self._writing_seconds = time.monotonic() - began

    async def _project(self, batch: _Batch, scope: Scope, placed: Placed) -> None:
        try:
            outcomes = await self._store.project(scope, [record for _, record in placed])
        except PartlyStored as failure:
            self._account(batch, placed, failure.outcomes.items())
            raise
        self._account(batch, placed, enumerate(outcomes))

    def _account(self, batch: _Batch, placed: Placed, outcomes: Iterable[tuple[int, Outcome]]) -> None:
        for index, outcome in outcomes:
            place, record = placed[index]
            if place is None:  # a snapshot derived from the file's records is not counted
                continue
            match outcome:
                case Outcome.STORED:
                    self.report.stored += 1
                case Outcome.REPEATED:
                    self.report.repeated += 1
                case Outcome.PURGED:
                    self.report.purged += 1
                case Outcome.CONFLICTING:
                    if isinstance(record, EventRecord):
                        self.report.conflicting += 1
                        batch.problems.append((place, "CONFLICT", _conflict(record)))
                case Outcome.RUN_HAS_TOO_MANY_KEYS | Outcome.SHARD_HAS_TOO_MANY_KEYS:
                    self.report.rejected += 1
                    message = (
                        f"The record would give {_TOO_MANY_KEYS[outcome]} attribute keys. {_KEYS_ADVICE}"
                    )
                    batch.problems.append((place, ResourceExhausted.code, message))
                case _:
                    assert_never(outcome)


def _conflict(event: EventRecord) -> str:
    return (
        f"Sequence {event.sequence} of workflow {quoted(event.workflow_id)}, execution "
        f"{quoted(event.execution_id)} is already stored with different content. The first one stays."
    )
