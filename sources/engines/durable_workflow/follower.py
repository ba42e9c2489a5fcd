"""Finds the runs that changed. New ones are found by id, as no index covers a time."""

from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager
from datetime import UTC
from functools import partial
from typing import Annotated
from zoneinfo import ZoneInfo, available_timezones

import msgspec
import sqlalchemy as sa

from ....backends.connections.transaction import Row
from ....core.instants import DAY
from ....core.records import EventRecord
from ....core.state import ExecutionState
from ....core.values import AttributeType
from ...following import Identity, Progress
from ...following.database import DatabaseSettings, SourceDatabase, within
from ...following.histories import EventRange, FetchedRun, HistoryFollower
from ...following.sanitize import sanitize_key
from ...following.snapshots import sequence_of
from . import ulids
from .clocks import Clock, as_written, has_local_times, is_in_local_time
from .installation import DEFAULT_NAMESPACE, find_installation, namespace_warning
from .runs import Run, read_parents, read_runs, status_of
from .steps import can_read_steps
from .tables import definitions, history, runs

_TYPES = {type.value: type for type in AttributeType} | {"string": AttributeType.TEXT}
_STORED_TYPES = _TYPES | {"float": AttributeType.DOUBLE}
_NO_STEPS = (
    "Steps and error types are not copied, as the follower cannot read activity_executions and "
    "workflow_failures. Grant their documented columns, and restart the follower."
)
_NO_ZONE = (
    "The engine writes local times. Set time_zone to the application's zone, or following will stop at a "
    "run that outlasts a change of the clocks."
)
_run = runs.c
# We filter by namespace in Python: with it in the WHERE clause, a planner may sort, and not use the key.
_SUMMARIES = sa.select(
    _run.id,
    _run.namespace,
    _run.workflow_instance_id,
    _run.status,
    _run.closed_reason,
    _run.closed_at,
    _run.last_history_sequence,
).order_by(_run.id)


class DurableSettings(DatabaseSettings, frozen=True, kw_only=True):
    source_namespace: Annotated[str, msgspec.Meta(min_length=1, max_length=128)] = DEFAULT_NAMESPACE
    time_zone: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.time_zone is not None and self.time_zone not in available_timezones():
            raise ValueError("time_zone must be the name of a zone, such as Europe/Berlin")

    def page_of(self, workflow_id: str, execution_id: str) -> Sequence[str]:
        return "flows", "instances", workflow_id, "runs", execution_id  # in Waterline


class DurableFollower(HistoryFollower[DurableSettings]):
    settings_type = DurableSettings

    @asynccontextmanager
    async def connected(self) -> AsyncGenerator[None]:
        async with aclosing(SourceDatabase(self.settings.url)) as self._database:
            self._engine = await find_installation(self._database, self.settings.source_namespace)
            self._warning = await namespace_warning(self._database, self._engine)
            self._with_steps = await self._database.read(can_read_steps)
            self._warning = self._warning or (None if self._with_steps else _NO_STEPS)
            zone = self.settings.time_zone
            self._usual_clock = Clock(ZoneInfo(zone) if zone else None if self._engine.is_native else UTC)
            self._may_ask_for_zone = zone is None
            self._doubts_utc = zone is None and await has_local_times(self._database)
            yield

    async def poll(self) -> Progress:
        if self._engine.has_definitions:
            await self._copy_definitions()
        progress = await super().poll()
        warning, self._warning = self._warning, None
        return msgspec.structs.replace(progress, warning=warning)

    def origin(self) -> object:
        return self._database.address, self._engine.namespace

    def mapping(self) -> str:
        return "lineage, steps" if self._with_steps else "lineage"

    async def now(self) -> int:
        return await self._database.now()

    async def count_runs(self) -> int:
        counted = sa.select(sa.func.count(_run.id)).where(self._engine.our_runs)
        return (await self._database.fetch(counted))[0][0]

    async def list_runs(self, after: str | None) -> tuple[list[str], str | None]:
        rows, last = await self._page(sa.true(), after)
        return [row.id for row in rows], last

    async def list_changed_runs(self, since: int, until: int | None) -> AsyncIterator[list[str]]:
        first, last = ulids.prefix_at(since), ulids.prefix_at(until or await self.now() + DAY)
        # The native server writes ids in upper case and the PHP one in lower. They may sort far apart.
        for case in (str.upper, str.lower):
            after = None
            while True:
                rows, after = await self._page(_run.id.between(case(first), case(last)), after)
                stored = await self.store.get_runs((row.workflow_instance_id, row.id) for row in rows)
                yield [row.id for row, run in zip(rows, stored, strict=True) if _has_changed(row, run)]
                if after is None:
                    break

    async def check_runs(self, runs: Sequence[ExecutionState]) -> dict[str, bool]:
        stored = {run.id: run for run in runs}
        rows, _ = await self._page(_run.id.in_(stored), None)
        return {row.id: _has_changed(row, stored.get(row.id)) for row in rows}

    async def read_events(self, ranges: Sequence[EventRange], limit: int) -> list[EventRecord]:
        key = (history.c.workflow_run_id, history.c.sequence)
        page = sa.select(*history.columns, as_written(history.c.recorded_at))
        rows = await self._database.fetch(page.where(within(ranges, *key)).order_by(*key).limit(limit))
        return [self._last_read[row.workflow_run_id].event(row) for row in rows]

    async def _page(self, where: sa.ColumnElement[bool], after: str | None) -> tuple[list[Row], str | None]:
        """Returns the rows of a page that are in this namespace, and the id after which the next begins."""
        page = _SUMMARIES.where(where).limit(self.settings.page_size)
        rows = await self._database.fetch(page if after is None else page.where(_run.id > after))
        last = rows[-1].id if len(rows) == self.settings.page_size else None
        return [row for row in rows if row.namespace in self._engine.stored_names], last

    async def read_runs(self, ids: Sequence[str]) -> list[FetchedRun]:
        found = await self._read_runs(ids)
        if not (self._doubts_utc or self.settings.time_zone) and any(
            is_in_local_time(run.row) for run in found
        ):
            self._doubts_utc = True
            found = await self._read_runs(ids)
        self._last_read = {run.row.id: run for run in found}
        if self._may_ask_for_zone and not self._warning and any(run.clock.guessed_at for run in found):
            self._warning, self._may_ask_for_zone = _NO_ZONE, False
        if not self._engine.has_definitions:
            await self._define_as_stored(found)
        stored = await self.store.get_runs((run.row.workflow_instance_id, run.row.id) for run in found)
        return [run.merged_with(ours) for run, ours in zip(found, stored, strict=True)]

    async def read_parents(self, runs: Sequence[Identity]) -> dict[Identity, Identity | None]:
        # A link is deleted with either of its runs, so the engine still has each of these.
        ids, names = [id for _, id in runs], self._engine.stored_names
        links = await self._database.read(partial(read_parents, ids=ids, namespaces=names))
        parents = {
            id: (row.parent_workflow_instance_id, row.parent_workflow_run_id) for id, row in links.items()
        }
        return {run: parents.get(run[1]) for run in runs}

    async def _read_runs(self, ids: Sequence[str]) -> list[Run]:
        names, clock, doubts_utc = self._engine.stored_names, self._usual_clock, self._doubts_utc
        return await self._database.read(
            lambda transaction: read_runs(transaction, ids, names, clock, doubts_utc, self._with_steps)
        )

    async def _define_as_stored(self, found: Sequence[Run]) -> None:
        seen: defaultdict[str, set[AttributeType]] = defaultdict(set)
        for run in found:
            for key, name in run.stored_types.items():
                if name in _STORED_TYPES:
                    seen[sanitize_key(key)].add(_STORED_TYPES[name])
        await self.store.define_to_fit(seen)

    async def _copy_definitions(self) -> None:
        definition, namespace = definitions.c, self._engine.namespace
        defined = sa.select(definition.name, definition.type).where(definition.namespace == namespace)
        known = {name: type for name, type in await self._database.fetch(defined) if type in _TYPES}
        await self.store.define(
            {name: _TYPES[type] for name, type in known.items()},
            {name: type for name, type in known.items() if type != _TYPES[type]},
        )


def _has_changed(row: Row, run: ExecutionState | None) -> bool:
    if run is None or not run.history_complete:
        return True
    return (status_of(row), row.last_history_sequence) != (run.fields.get("status"), sequence_of(run))
