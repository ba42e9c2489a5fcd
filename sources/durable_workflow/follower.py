"""Finds the runs that changed. New ones are found by id, as no index covers a time."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Annotated

import msgspec
import sqlalchemy as sa

from ...backends.running.transaction import Row
from ...core.errors import quoted
from ...core.records import EventRecord
from ...core.state import ExecutionState
from ...core.values import AttributeType
from ..database import (
    Checkpoint,
    DatabaseFollower,
    DatabaseSettings,
    SourceDatabase,
    Span,
    instant_of,
    within,
)
from ..following import Progress
from ..following.mirror import sequence_of
from .runs import read_runs, status_of
from .tables import definitions, history, namespaces, runs

_TYPES = {type.value: type for type in AttributeType} | {"string": AttributeType.TEXT}
_ULID_DIGITS = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"
_DAY = 86_400_000_000
_run = runs.c
# The namespace is picked out afterwards: asked for it, a planner may leave the primary key and sort instead.
_HEADS = sa.select(
    _run.id,
    _run.namespace,
    _run.workflow_instance_id,
    _run.status,
    _run.closed_reason,
    _run.closed_at,
    _run.last_history_sequence,
).order_by(_run.id)


class DurableSettings(DatabaseSettings, frozen=True, kw_only=True):
    source_namespace: Annotated[str, msgspec.Meta(min_length=1, max_length=128)] = "default"


class DurableFollower(DatabaseFollower[DurableSettings]):
    settings_type = DurableSettings
    checkpoint_type = Checkpoint

    @asynccontextmanager
    async def connected(self) -> AsyncGenerator[None]:
        self._database = SourceDatabase(self.settings.url)
        self._namespace = self.settings.source_namespace.lower()  # as the engine does
        try:
            named = sa.select(namespaces.c.name).where(namespaces.c.name == self._namespace)
            self._warning = None
            if not await self._database.fetch(named):
                self._warning = f"The engine has no namespace {quoted(self._namespace)}."
            yield
        finally:
            await self._database.close()

    async def poll(self) -> Progress:
        await self._define()
        warning, self._warning = self._warning, None
        return msgspec.structs.replace(await super().poll(), warning=warning)

    def origin(self) -> object:
        return self._database.address, self._namespace

    async def now(self) -> int:
        return await self._database.now()

    async def count_runs(self) -> int:
        counted = sa.select(sa.func.count(_run.id)).where(_run.namespace == self._namespace)
        return (await self._database.fetch(counted))[0][0]

    async def copy_page(self, after: str | None) -> tuple[str | None, int]:
        heads, last = await self._page(sa.true(), after)
        await self._copy([head.id for head in heads])
        return last, len(heads)

    async def copy_recent(self, since: int, until: int | None) -> None:
        first, last = _ulid_prefix(since), _ulid_prefix(until or await self.now() + _DAY)
        # The native server writes ids in upper case and the PHP one in lower. They may sort far apart.
        for case in (str.upper, str.lower):
            after = None
            while True:
                heads, after = await self._page(_run.id.between(case(first), case(last)), after)
                held = await self.mirror.held((head.workflow_instance_id, head.id) for head in heads)
                await self._copy(
                    [head.id for head, run in zip(heads, held, strict=True) if _moved(head, run)]
                )
                if after is None:
                    break

    async def copy_open(self, runs: Sequence[ExecutionState]) -> set[str]:
        held = {run.id: run for run in runs}
        heads, _ = await self._page(_run.id.in_(held), None)
        await self._copy([head.id for head in heads if _moved(head, held.get(head.id))])
        return {head.id for head in heads}

    async def read_events(self, spans: Sequence[Span], limit: int) -> list[EventRecord]:
        key = (history.c.workflow_run_id, history.c.sequence)
        page = sa.select(*key, history.c.event_type, history.c.recorded_at).where(within(spans, *key))
        workflow_ids = {span.execution_id: span.workflow_id for span in spans}
        return [
            EventRecord(workflow_ids[id], id, sequence, type or "unknown", instant_of(at))
            for id, sequence, type, at in await self._database.fetch(page.order_by(*key).limit(limit))
        ]

    async def _page(self, where: sa.ColumnElement[bool], after: str | None) -> tuple[list[Row], str | None]:
        """This namespace's share of a page, and the id to go on from."""
        page = _HEADS.where(where).limit(self.settings.page_size)
        rows = await self._database.fetch(page if after is None else page.where(_run.id > after))
        last = rows[-1].id if len(rows) == self.settings.page_size else None
        return [row for row in rows if row.namespace == self._namespace], last

    async def _copy(self, ids: Sequence[str]) -> None:
        if ids:
            found = await self._database.read(partial(read_runs, ids=ids, namespace=self._namespace))
            held = await self.mirror.held((run.row.workflow_instance_id, run.row.id) for run in found)
            await self.store([run.beside(ours) for run, ours in zip(found, held, strict=True)])

    async def _define(self) -> None:
        definition = definitions.c
        defined = sa.select(definition.name, definition.type).where(definition.namespace == self._namespace)
        known = {name: type for name, type in await self._database.fetch(defined) if type in _TYPES}
        await self.mirror.define(
            {name: _TYPES[type] for name, type in known.items()},
            {name: type for name, type in known.items() if type != _TYPES[type]},
        )


def _moved(head: Row, run: ExecutionState | None) -> bool:
    if run is None or not run.history_complete:
        return True
    return (status_of(head), head.last_history_sequence) != (run.fields.get("status"), sequence_of(run))


def _ulid_prefix(instant: int) -> str:
    """The first ten characters of an id are the millisecond in which it was made."""
    return "".join(_ULID_DIGITS[instant // 1_000 >> shift & 31] for shift in range(45, -1, -5))
