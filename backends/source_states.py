"""Stores how far each follower has come, and reads back the runs that it has written."""

from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from enum import StrEnum
from functools import partial
from itertools import product
from operator import attrgetter
from typing import Any

import msgspec
import sqlalchemy as sa

from ..core import instants
from ..core.access import Permission, Scope
from ..core.errors import Misconfigured, Unavailable
from ..core.freshness import Commit
from ..core.identity import execution_key, workflow_hash
from ..core.model import OPEN_STATUSES
from ..core.placement import Shard
from ..core.records import EventRecord, Fields, StepSnapshot
from ..core.state import ExecutionState
from .connections.bulk import in_lists, upsert
from .connections.request_budget import RequestBudget
from .connections.transaction import Row, Transaction
from .sharding.cluster import Cluster
from .sharding.commits import SeenCommits
from .sharding.stored_shard import StoredShard
from .tables import events, executions, sources
from .write.derived.step_rows import steps_in_snapshots
from .write.load import load_executions
from .write.pending import STATES, PendingExecution

_RUNS_AT_ONCE = 500
_EVENTS_AT_ONCE = 1_000


class Phase(StrEnum):
    NOT_STARTED = "NOT_STARTED"
    READING_RUNS = "READING_RUNS"
    READING_HISTORIES = "READING_HISTORIES"
    CAUGHT_UP = "CAUGHT_UP"


class _Progress(msgspec.Struct, kw_only=True):
    """Holds the figures that are stored and may also be shown to the namespace's tenant."""

    kind: str
    phase: Phase = Phase.NOT_STARTED
    done: int | None = None
    total: int | None = None
    current_as_of: int | None = None
    reconciled_at: int | None = None
    last_error: str | None = None
    last_error_at: int | None = None
    is_failing: bool = False


class SourceState(_Progress):
    """Its JSON is part of the stored format."""

    announced_at: int
    leased_to: str | None = None
    leased_until: int = 0
    checkpoint: str = "{}"
    origin: str = ""  # a digest of the engine's kind and address, once something has been read from it
    ui_url: str | None = ""  # the setting that the stored runs' links were made from, or None if unknown
    # The checkpoint is true only while each shard still has these commits. See `SeenCommits`.
    commits: dict[int, tuple[int, Commit]] = msgspec.field(default_factory=dict[int, tuple[int, Commit]])


class SourceReport(_Progress):
    namespace: str
    name: str
    lag_ms: int
    is_followed: bool

    @classmethod
    def of(cls, namespace: str, name: str, state: SourceState) -> "SourceReport":
        now = instants.now()
        lag_ms = max(0, now - (state.current_as_of or state.announced_at)) // 1_000
        progress = {field: getattr(state, field) for field in _Progress.__struct_fields__}
        return cls(namespace, name, lag_ms, state.leased_until > now, **progress)


async def source_reports(cluster: Cluster, scope: Scope, request_budget: RequestBudget) -> list[SourceReport]:
    """They come in order of name. The lag is worked out here, so it grows while no follower runs."""
    scope.grant.require(Permission.READ)
    (states,) = (await cluster.read(cluster.shards(scope.namespace)[:1], _states, request_budget)).results
    return [SourceReport.of(scope.namespace, name, states[name]) for name in sorted(states)]


async def _states(transaction: Transaction, stored: StoredShard) -> dict[str, SourceState]:
    rows = await transaction.fetch(sa.select(sources.c.name, sources.c.state).where(stored.owns(sources)))
    return {name: msgspec.json.decode(state, type=SourceState) for name, state in rows}


class SourceRow:
    def __init__(self, cluster: Cluster, scope: Scope, name: str, kind: str, pinned_to: str = "") -> None:
        """With `pinned_to`, it refuses a namespace that was last filled from any other origin."""
        scope.grant.require(Permission.INGEST)
        self._cluster = cluster
        self._shard = cluster.shards(scope.namespace)[0]
        self._name = name
        self._kind = kind
        self._pinned_to = pinned_to

    async def change(self, edit: Callable[[SourceState], None] = lambda _: None) -> SourceState:
        """Edits the state under the namespace's lock. A new name or kind replaces the old source."""

        async def work(transaction: Transaction, stored: StoredShard) -> SourceState:
            states = await _states(transaction, stored)
            if self._pinned_to and {each.origin for each in states.values()} - {"", self._pinned_to}:
                name = self._shard.namespace
                raise Misconfigured(
                    f"The namespace {name} holds runs from another address. To keep the two apart, end the "
                    "address with #namespace=NAME. If it is the same engine, "
                    f"run `runglass follow --forget {name}`."
                )
            held = states.get(self._name)
            if held is None or held.kind != self._kind:
                refusal = "Another source is still being followed into this namespace."
                await _remove(transaction, stored, refusal)
                held = None
            state = msgspec.structs.replace(held) if held else SourceState(instants.now(), kind=self._kind)
            edit(state)
            if state != held:
                row = {"namespace_id": stored.id, "name": self._name}
                await upsert(transaction, sources, [row | {"state": msgspec.json.encode(state).decode()}])
            return state

        return await self._cluster.write(self._shard, work, create=True)


async def forget_source(cluster: Cluster, scope: Scope) -> list[str]:
    """Drops the checkpoint and the figures of a namespace's source, and returns its name if it had one."""
    scope.grant.require(Permission.INGEST)

    async def work(transaction: Transaction, stored: StoredShard) -> list[str]:
        return await _remove(transaction, stored, "A process is still following that source. Stop it first.")

    return await cluster.write(cluster.shards(scope.namespace)[0], work)


async def _remove(transaction: Transaction, stored: StoredShard, refusal: str) -> list[str]:
    states = await _states(transaction, stored)
    if any(state.leased_until > instants.now() for state in states.values()):
        raise Unavailable(refusal)
    await transaction.execute(sources.delete().where(stored.owns(sources)))
    return list(states)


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
