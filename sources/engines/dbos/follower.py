"""Finds the DBOS workflows that changed, mostly through the times that DBOS indexes."""

import time
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from typing import Annotated

import msgspec
import sqlalchemy as sa

from ....backends.connections.transaction import Row
from ....core.limits import MAX_INT64
from ....core.slices import in_slices
from ...following import Identity, SourceFailure
from ...following.database import DatabaseSettings, SourceDatabase
from ...following.follower import Seconds
from ...following.reused_ids import Latest, latest_executions
from ...following.states import Run, StateFollower, Steps, Wanted, parent_fields
from .mapping import fields_of, instant, latest_end, step_of, tags_of
from .tables import Tables

# A scan of `updated_at`, which has no index, is followed by a pause this many times as long.
_PAUSE_PER_SCAN = 100
_STEPS_AT_ONCE = 10_000


class DbosSettings(DatabaseSettings, frozen=True, kw_only=True):
    schema: Annotated[str, msgspec.Meta(min_length=1, max_length=63)] = "dbos"
    overlap_seconds: Seconds = 60

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.database_of(self.url) not in ("postgresql", "sqlite"):
            raise ValueError("DBOS's system database is PostgreSQL or SQLite")


class DbosFollower(StateFollower[DbosSettings, Row]):
    settings_type = DbosSettings

    _scan_due_at = -float("inf")
    _unscanned_since = MAX_INT64

    @asynccontextmanager
    async def connected(self) -> AsyncGenerator[None]:
        has_schemas = self.settings.database_of(self.settings.url) == "postgresql"
        self._tables = Tables(self.settings.schema if has_schemas else None)
        self._id = self._tables.workflows.c.workflow_uuid
        self._runs = self._tables.select_runs()
        async with aclosing(SourceDatabase(self.settings.url)) as self._database:
            yield

    def origin(self) -> object:
        return self._database.address, self.settings.schema

    async def now(self) -> int:
        return await self._database.now()

    async def count_runs(self) -> int:
        return (await self._database.fetch(sa.select(sa.func.count(self._id))))[0][0]

    async def list_runs(self, after: str | None) -> tuple[list[Row], str | None]:
        page = self._runs.order_by(self._id).limit(self.settings.page_size)
        rows = list(await self._database.fetch(page if after is None else page.where(self._id > after)))
        return rows, rows[-1].workflow_uuid if len(rows) == self.settings.page_size else None

    async def list_changed_runs(self, since: int, until: int | None) -> AsyncIterator[list[Row]]:
        run, step = self._tables.workflows.c, self._tables.steps.c
        # A sleep is written with its end, so the steps' window stops at the present.
        first, last = since // 1_000, (until or await self.now() + 1_000_000) // 1_000
        times = (run.created_at, run.started_at_epoch_ms, run.completed_at)
        changed = [sa.select(self._id).where(each.between(first, last)) for each in times]
        changed.append(sa.select(step.workflow_uuid).where(step.completed_at_epoch_ms.between(first, last)))
        ids = {id for (id,) in await self._database.fetch(sa.union(*changed))}
        self._unscanned_since = min(self._unscanned_since, first)
        if until is None:
            ids |= await self._scan_for_updates()
        for some in in_slices(sorted(ids), self.settings.page_size):
            yield await self._rows(some)

    async def _scan_for_updates(self) -> set[str]:
        """Finds changed attributes, and reopened workflows that still wait in their queue."""
        if (began := time.monotonic()) < self._scan_due_at:
            return set()
        rows: Sequence[Row] = ()
        is_updated = self._tables.workflows.c.updated_at >= self._unscanned_since
        with suppress(SourceFailure):  # in a table too large to scan, the reconciliation finds them
            rows = await self._database.fetch(sa.select(self._id).where(is_updated))
        self._unscanned_since = MAX_INT64
        self._scan_due_at = began + (time.monotonic() - began) * _PAUSE_PER_SCAN
        return {id for (id,) in rows}

    async def find_runs(self, runs: Sequence[Identity]) -> list[Row]:
        return await self._rows([id for id, _ in runs])

    async def _rows(self, ids: Sequence[str]) -> list[Row]:
        return list(await self._database.fetch(self._runs.where(self._id.in_(ids))))

    async def describe(self, rows: Sequence[Row]) -> list[Run]:
        ids = (id for row in rows for id in (row.workflow_uuid, row.parent_workflow_id) if id)
        latest = await latest_executions(self.store, ids)
        runs: list[Run] = []
        for row in rows:
            fields, own = fields_of(row), _execution(latest[row.workflow_uuid], row.created_at)
            if row.parent_workflow_id:
                parent = _execution(latest[row.parent_workflow_id], row.parent_created_at)
                fields |= parent_fields(parent.identity)
            runs.append(Run(own.identity, fields | {"run_number": own.number}, tags_of(row)))
        return runs

    async def read_steps(self, runs: Sequence[Wanted[Row]]) -> list[Steps]:
        step, now = self._tables.steps.c, await self.now()
        key = (step.workflow_uuid, step.function_id)
        of_runs = step.workflow_uuid.in_([run.row.workflow_uuid for run in runs])
        page = rest = self._tables.select_steps().where(of_runs).order_by(*key).limit(_STEPS_AT_ONCE)
        found: defaultdict[str, list[Row]] = defaultdict(list)
        while rows := await self._database.fetch(rest):
            for row in rows:
                found[row.workflow_uuid].append(row)
            if len(rows) < _STEPS_AT_ONCE:
                break
            rest = page.where(sa.tuple_(*key) > (rows[-1].workflow_uuid, rows[-1].function_id))
        return [
            Steps([step_of(each, latest_end(row) or now) for each in found[row.workflow_uuid]])
            for row, _ in runs
        ]


def _execution(latest: Latest, created_at: int | None) -> Latest:
    """A workflow keeps its `created_at` when it is resumed or rewound, so another one means a reused id."""
    is_reused = latest.stored and created_at and latest.stored.fields.get("started_at") != instant(created_at)
    return latest.following() if is_reused else latest
