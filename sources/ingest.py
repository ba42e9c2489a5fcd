"""Feeds JSON Lines to the projector in batches, and accounts for every line."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from ..backends.store import PartlyStored, Store
from ..backends.writing.projector import Outcome
from ..core.access import Grant, Permission, Scope
from ..core.errors import Forbidden, InvalidQuery, InvalidRecord, quoted
from ..core.records import EventRecord
from .event_records import parse_line
from .lines import MAX_LINE_BYTES, LineSplitter

# A server takes small batches, as its other requests wait while it works on one. A file takes large ones:
# a commit rewrites every index page that it touched, and more rows share a page in a larger batch.
BATCH_LINES = 2_000
FILE_BATCH_LINES = 10_000
_BATCH_BYTES = 5 * 1024 * 1024
# A slow stream, such as a log being tailed, shows up after this long.
_BATCH_SECONDS = 1.0
_MOST_IGNORED_NAMED = 100


class Problem(NamedTuple):
    line: int
    code: str
    message: str


@dataclass(slots=True)
class Report:
    """Up to `through_line`, each line that is not blank is in exactly one of the five counts."""

    through_line: int = 0
    stored: int = 0
    repeated: int = 0
    conflicting: int = 0
    rejected: int = 0
    purged: int = 0
    ignored_members: list[str] = field(default_factory=list[str])

    @property
    def is_clean(self) -> bool:
        return not (self.conflicting or self.rejected)


class Ingest:
    """One stream. Good lines are stored whatever is wrong with others, as storing them again is harmless."""

    def __init__(
        self,
        store: Store,
        grant: Grant,
        namespace: str | None,
        on_problem: Callable[[Problem], None],
        batch_lines: int | None = None,
    ) -> None:
        self.report = Report()
        self._store = store
        self._grant = grant
        self._given = None if namespace is None else grant.scope(namespace, Permission.INGEST)
        self._on_problem = on_problem
        self._batch_lines = batch_lines or BATCH_LINES
        self._line = 0
        self._scopes: dict[str, Scope] = {}
        self._events: defaultdict[str, list[tuple[int, EventRecord]]] = defaultdict(list)
        self._problems: list[Problem] = []
        self._bytes = 0
        self._flush_at = 0.0

    async def run(self, chunks: AsyncIterator[bytes]) -> None:
        """If this raises, the report still tells what was stored."""
        splitter = LineSplitter()
        while (chunk := await self._next_chunk(chunks)) is not None:
            await self._take(splitter.feed(chunk))
        await self._take(splitter.finish())
        await self._flush()

    async def _next_chunk(self, chunks: AsyncIterator[bytes]) -> bytes | None:
        arriving = asyncio.ensure_future(anext(chunks, None))
        try:
            if self._line > self.report.through_line:
                await asyncio.wait([arriving], timeout=max(0, self._flush_at - time.monotonic()))
                if not arriving.done():
                    await self._flush()
            return await arriving
        finally:
            arriving.cancel()

    async def _take(self, lines: list[bytes | None]) -> None:
        for line in lines:
            if self._line == self.report.through_line:
                self._flush_at = time.monotonic() + _BATCH_SECONDS
            self._line += 1
            try:
                self._accept(line)
            except (InvalidRecord, InvalidQuery, Forbidden) as error:
                self._problems.append(Problem(self._line, InvalidRecord.code, error.message))
                await asyncio.sleep(0)  # bad lines never wait for the database, and others need a turn
            if self._line - self.report.through_line >= self._batch_lines or self._bytes >= _BATCH_BYTES:
                await self._flush()

    def _accept(self, line: bytes | None) -> None:
        if line is None:
            raise InvalidRecord(f"The line is longer than {MAX_LINE_BYTES:,} bytes.")
        if not line:
            return
        named, event, ignored = parse_line(line)
        self._events[self._namespace_of(named)].append((self._line, event))
        self._bytes += len(line)
        known = self.report.ignored_members
        for name in ignored:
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
        if name not in self._scopes:
            self._scopes[name] = self._grant.scope(name, Permission.INGEST)
        return name

    async def _flush(self) -> None:
        report, problems = self.report, self._problems
        report.rejected += len(problems)
        try:
            for name, numbered in self._events.items():
                try:
                    outcomes = await self._store.project(self._scopes[name], [event for _, event in numbered])
                except PartlyStored as failure:
                    self._account(numbered, failure.outcomes.items())
                    raise
                self._account(numbered, enumerate(outcomes))
        finally:
            for problem in sorted(problems):
                self._on_problem(problem)
        report.through_line, self._bytes = self._line, 0
        for batch in (self._events, self._scopes, problems):
            batch.clear()

    def _account(
        self, numbered: list[tuple[int, EventRecord]], outcomes: Iterable[tuple[int, Outcome]]
    ) -> None:
        for index, outcome in outcomes:
            if outcome is Outcome.STORED:
                self.report.stored += 1
            elif outcome is Outcome.REPEATED:
                self.report.repeated += 1
            elif outcome is Outcome.PURGED:
                self.report.purged += 1
            else:
                self.report.conflicting += 1
                line, event = numbered[index]
                self._problems.append(Problem(line, "CONFLICT", _conflict(event)))


def _conflict(event: EventRecord) -> str:
    return (
        f"Sequence {event.sequence} of workflow {quoted(event.workflow_id)}, execution "
        f"{quoted(event.execution_id)} is already stored with different content. The first one stays."
    )
