"""Reads executions from NoETL's event table."""

from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import datetime
from typing import Any

import msgspec
import sqlalchemy as sa

from ....backends.connections.transaction import Row, Transaction
from ....core import instants
from ....core.records import EventRecord, Snapshot
from ....core.state import ExecutionState
from ...following import Identity
from ...following.database import DatabaseSettings, SourceDatabase, within
from ...following.histories import EventRange, FetchedRun, HistoryFollower, is_missing_events
from .mapping import STARTS, event_of, order_in_time, states_of, with_step
from .queries import bounded, catalog, created_at, event, milestones_of, newest_nodes_of, totals_of


class NoetlSettings(DatabaseSettings, frozen=True, kw_only=True):
    SECRETS = ("url", "shards")

    shards: tuple[str, ...] | str = ()  # a variable or a file gives them as one text

    def __post_init__(self) -> None:
        super().__post_init__()
        if any(self.database_of(url) != "postgresql" for url in (self.url, *self.shard_urls)):
            raise ValueError("NoETL's databases are PostgreSQL, so each URL starts with postgresql://")

    def page_of(self, workflow_id: str, execution_id: str) -> Sequence[str]:
        return "execution", execution_id

    @property
    def shard_urls(self) -> Sequence[str]:
        return (self.shards.split() if isinstance(self.shards, str) else self.shards) or [self.url]


class NoetlFollower(HistoryFollower[NoetlSettings]):
    """Asks every shard about every execution, so that it need not know where NoETL puts them."""

    settings_type = NoetlSettings
    # Recent events show nearly every change. Reading the open runs again finds the events that came late.
    recheck_seconds = 30
    # Ids roughly follow the clock, so a late event is usually among those of the last minute or two.
    look_backs = (0, 120_000 << 22)

    @asynccontextmanager
    async def connected(self) -> AsyncGenerator[None]:
        urls = dict.fromkeys(self.settings.shard_urls)
        databases = {url: SourceDatabase(url) for url in {self.settings.url, *urls}}
        self._catalogue, self._shards = databases[self.settings.url], [databases[url] for url in urls]
        async with AsyncExitStack() as opened:
            for database in databases.values():
                opened.push_async_callback(database.aclose)
            yield

    def origin(self) -> object:
        return [shard.address for shard in self._shards]

    def mapping(self) -> str:
        return "steps"

    async def fill_in(self, runs: Sequence[ExecutionState]) -> None:
        """The stored events tell all that is needed, even of the runs that NoETL has dropped."""
        ours = await self.check_runs(runs)
        async for events in self.store.runs.events([run for run in runs if run.id in ours]):
            await self.store.put(
                [with_step(msgspec.structs.replace(each, event_id=each.sequence)) for each in events]
            )

    async def now(self) -> int:
        return min([await shard.now() for shard in self._shards])

    async def count_runs(self) -> int:
        started = sa.select(sa.func.count(event.execution_id.distinct()))
        return sum(count for (count,) in await self._fetch(started.where(event.event_type.in_(STARTS))))

    async def list_runs(self, after: str | None) -> tuple[list[str], str | None]:
        size = self.settings.page_size
        page = sa.select(event.execution_id).distinct().order_by(event.execution_id).limit(size)
        ids = (await self._ids(page if after is None else page.where(event.execution_id > int(after))))[:size]
        return ids, ids[-1] if len(ids) == size else None

    async def list_changed_runs(self, since: int, until: int | None) -> AsyncIterator[list[str]]:
        active = sa.select(event.execution_id).distinct().where(event.created_at >= _naive(since))
        yield await self._ids(active if until is None else active.where(event.created_at < _naive(until)))

    async def check_runs(self, runs: Sequence[ExecutionState]) -> dict[str, bool]:
        # Any other id came from a source that the namespace had before.
        return {run.id: True for run in runs if run.id.removeprefix("-").isdecimal()}

    async def read_events(self, ranges: Sequence[EventRange], limit: int) -> list[EventRecord]:
        key = (event.execution_id, event.event_id)
        texts = map(bounded, (event.event_type, event.node_name, event.status))
        rows = await self._fetch(
            sa.select(*key, created_at, *texts).where(within(ranges, *key)).order_by(*key).limit(limit)
        )
        return [event_of(row) for row in sorted(rows, key=lambda row: row[:2])[:limit]]

    async def read_runs(self, ids: Sequence[str]) -> list[FetchedRun]:
        numbers, milestones = list(map(int, ids)), list[Row]()
        counts, last_ids = dict[str, int](), dict[str, int]()

        async def read(transaction: Transaction) -> None:
            milestones.extend(await transaction.fetch(milestones_of(numbers)))
            for number, count, last in await transaction.fetch(totals_of(numbers)):
                id = str(number)
                counts[id], last_ids[id] = counts.get(id, 0) + count, max(last, last_ids.get(id, last))

        for shard in self._shards:
            await shard.read(read)
        states = states_of(milestones)
        paths = await self._paths(states.values())
        batch: list[FetchedRun] = []
        for id, run in zip(states, await self.store.get_runs((id, id) for id in states), strict=True):
            # A stored field stays when NoETL loses it, as when a playbook leaves the catalogue.
            fields = (run.fields if run else {}) | states[id]
            if path := paths.get(fields.get("catalog_id")):
                fields["workflow_type"] = path
            batch.append(FetchedRun(Snapshot(id, id, last_ids[id], 0, fields), counts[id], last_ids[id], run))
        await self._set_current_nodes(batch)
        return batch

    async def read_parents(self, runs: Sequence[Identity]) -> dict[Identity, Identity | None]:
        states = states_of(await self._fetch(milestones_of([int(id) for _, id in runs])))
        parents = {id: fields.get("parent_execution_id") for id, fields in states.items()}
        return {(id, id): parent and (parent, parent) for id, parent in parents.items()}

    async def _paths(self, states: Iterable[dict[str, Any]]) -> dict[str | None, str]:
        ids = {int(fields["catalog_id"]) for fields in states}
        paths = sa.select(catalog.c.catalog_id, bounded(catalog.c.path))
        rows = await self._catalogue.fetch(paths.where(catalog.c.catalog_id.in_(ids))) if ids else ()
        return {str(id): path for id, path in rows}

    async def _set_current_nodes(self, batch: Sequence[FetchedRun]) -> None:
        """Finding the newest node reads all of a run's events, so it is done only when there are new ones."""
        changed = {int(each.snapshot.execution_id): each for each in batch if _has_changed(each)}
        rows = await self._fetch(newest_nodes_of(list(changed))) if changed else []
        for id, node, *_ in sorted(rows, key=order_in_time):
            changed[id].snapshot.fields["current_node"] = node

    async def _ids(self, statement: sa.Executable) -> list[str]:
        return [str(id) for id in sorted({id for (id,) in await self._fetch(statement)})]

    async def _fetch(self, statement: sa.Executable) -> list[Row]:
        return [row for shard in self._shards for row in await shard.fetch(statement)]


def _has_changed(fetched: FetchedRun) -> bool:
    run = fetched.stored
    if run is None or is_missing_events(fetched, run):
        return True
    return run.fields.get("status") != fetched.snapshot.fields.get("status")


def _naive(instant: int) -> datetime:
    return instants.to_datetime(instant).replace(tzinfo=None)
