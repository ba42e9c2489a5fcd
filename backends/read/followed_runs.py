"""Reads back the runs that a follower has written."""

from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from functools import partial
from itertools import product
from operator import attrgetter
from typing import Any

import msgspec
import sqlalchemy as sa

from ...core.access import Permission, Scope
from ...core.identity import execution_key, workflow_hash
from ...core.model import OPEN_STATUSES
from ...core.placement import Shard
from ...core.records import EventRecord, Fields, StepSnapshot
from ...core.state import ExecutionState
from ..connections.bulk import in_lists
from ..connections.transaction import Row, Transaction
from ..sharding.cluster import Cluster
from ..sharding.commits import SeenCommits
from ..sharding.stored_shard import StoredShard
from ..tables import events, executions
from ..write.derived.step_rows import steps_in_snapshots
from ..write.load import load_executions
from ..write.pending import STATES, PendingExecution

_RUNS_AT_ONCE = 500
_EVENTS_AT_ONCE = 1_000


class RunWithSteps(ExecutionState):
    snapshot_steps: tuple[StepSnapshot, ...] = ()  # in order of id


class FollowedRuns:
    """Reads the stored states of the executions that a follower wrote, which are those with a snapshot."""

    def __init__(self, cluster: Cluster, scope: Scope) -> None:
        scope.grant.require(Permission.READ)
        self._cluster = cluster
        self._shards = cluster.shards(scope.namespace)

    async def check_commits(self, seen: SeenCommits) -> None:
        (await self._cluster.read(self._shards, seen.check, self._cluster.internal_budget())).complete()

    async def named(self, identities: Sequence[tuple[str, str]]) -> list[ExecutionState | None]:
        """Unlike the runs in a page, these come with the steps of their latest snapshots."""
        keys = [execution_key(*identity) for identity in identities]
        found: dict[bytes, ExecutionState] = {}
        for some in in_lists(keys):
            shards = [shard for shard in self._shards if any(shard.owns(workflow_hash(key)) for key in some)]
            work = partial(_load_with_steps, keys=some)
            for runs in (await self._cluster.read(shards, work, self._cluster.internal_budget())).complete():
                found |= runs
        return [found.get(key) for key in keys]

    async def of_workflows(self, workflow_ids: Sequence[str]) -> list[ExecutionState]:
        states = STATES.where(executions.c.workflow_id.in_(workflow_ids))
        return [run.state for run in await self._load(self._shards, states)]

    async def page_after(self, position: bytes) -> tuple[list[ExecutionState], bytes | None]:
        """Pages over every run, from an empty position. The next position is None at the end."""
        key = executions.c.execution_key
        page = STATES.where(key > position).order_by(key).limit(_RUNS_AT_ONCE)
        runs = sorted(await self._load(self._shards, page), key=attrgetter("key"))[:_RUNS_AT_ONCE]
        states = [run.state for run in runs if run.state.sequences.snapshot_version]
        return states, runs[-1].key if len(runs) == _RUNS_AT_ONCE else None

    async def events(self, runs: Sequence[ExecutionState]) -> AsyncIterator[list[EventRecord]]:
        """Yields pages of their events, each with only its type, its time and its node."""
        by_key = {execution_key(run.workflow_id, run.id): run for run in runs}
        key, sequence = events.c.execution_key, events.c.sequence
        columns = sa.select(key, sequence, *events.c["type", "at", "node_status", "node_name"])
        for shard in self._shards:
            keys, rest = sorted(each for each in by_key if shard.owns(workflow_hash(each))), sa.true()
            while keys:
                page = columns.where(key.in_(keys), rest).order_by(key, sequence).limit(_EVENTS_AT_ONCE)
                work = partial(_own_events, page=page)
                (rows,) = (
                    await self._cluster.read([shard], work, self._cluster.internal_budget())
                ).complete()
                yield [_event_of(by_key[row.execution_key], row) for row in rows]
                if len(rows) < _EVENTS_AT_ONCE:
                    break
                last = rows[-1]
                keys = keys[keys.index(last.execution_key) :]
                rest = (key > last.execution_key) | (sequence > last.sequence)

    def open(self) -> AsyncIterator[list[ExecutionState]]:
        return self._pages([executions.c.status == status.value for status in OPEN_STATUSES])

    def lacking_history(self) -> AsyncIterator[list[ExecutionState]]:
        return self._pages([~executions.c.history_complete])

    async def count_lacking_history(self) -> int:
        async def work(transaction: Transaction, stored: StoredShard) -> int:
            lacking = stored.owns(executions) & ~executions.c.history_complete
            return await transaction.scalar(sa.select(sa.func.count()).where(lacking))

        return sum((await self._cluster.read(self._shards, work, self._cluster.internal_budget())).complete())

    async def _pages(self, parts: Sequence[sa.ColumnElement[bool]]) -> AsyncIterator[list[ExecutionState]]:
        """The newest come first within each part and shard. Each page takes one short transaction."""
        start, key = executions.c.start_order, executions.c.execution_key
        newest = STATES.order_by(start.desc(), key.desc()).limit(_RUNS_AT_ONCE)
        for shard, part in product(self._shards, parts):
            rest = part
            while True:
                runs = await self._load([shard], newest.where(rest))
                yield [run.state for run in runs if run.state.sequences.snapshot_version]
                if len(runs) < _RUNS_AT_ONCE or not (last := runs[-1].old_row):
                    break
                is_older = (start < last.start_order) | (key < last.execution_key)
                rest = part & (start <= last.start_order) & is_older

    async def _load(
        self, shards: Sequence[Shard], states: sa.Select[*tuple[Any, ...]]
    ) -> list[PendingExecution]:
        work = partial(load_executions, states=states)
        answers = await self._cluster.read(shards, work, self._cluster.internal_budget())
        return [run for runs in answers.complete() for run in runs]


async def _load_with_steps(
    transaction: Transaction, stored: StoredShard, keys: Sequence[bytes]
) -> dict[bytes, ExecutionState]:
    loaded = await load_executions(transaction, stored, STATES.where(executions.c.execution_key.in_(keys)))
    runs = {run.key: run.state for run in loaded}
    for run in runs.values():  # a field that was cleared is as one that was never set
        run.fields = {name: value for name, value in run.fields.items() if value is not None}
    shown: defaultdict[bytes, list[StepSnapshot]] = defaultdict(list)
    if with_steps := [key for key, run in runs.items() if run.has_steps]:
        for key, step in await steps_in_snapshots(transaction, stored, with_steps):
            shown[key].append(step)
    for key, own in shown.items():
        in_order = tuple(sorted(own, key=attrgetter("node_id")))
        runs[key] = RunWithSteps(**msgspec.structs.asdict(runs[key]), snapshot_steps=in_order)
    return runs


async def _own_events(
    transaction: Transaction, stored: StoredShard, page: sa.Select[*tuple[Any, ...]]
) -> Sequence[Row]:
    return await transaction.fetch(page.where(stored.owns(events)))


def _event_of(run: ExecutionState, row: Row) -> EventRecord:
    fields = Fields() if row.node_name is None else Fields(current_node=row.node_name)
    return EventRecord(run.workflow_id, run.id, row.sequence, row.type, row.at, None, row.node_status, fields)
