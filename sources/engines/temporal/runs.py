"""Turns what Temporal says of runs into records.

A list lags behind the engine, so its row only introduces a run or closes one. Every other change comes from
describing the run. A snapshot's sequence is the history's length, and never falls.
"""

import asyncio
from collections.abc import Sequence, Set
from itertools import chain

import msgspec
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflow.v1 import WorkflowExecutionInfo
from temporalio.service import RPCStatusCode

from ....core.errors import quoted
from ....core.records import EventRecord, Record, Snapshot, StepSnapshot
from ....core.state import ExecutionState
from ...following import Identity
from ...following.sanitize import may_be_truncated
from ...following.snapshots import (
    has_closed,
    is_open,
    same_attributes,
    sequence_of,
    snapshot_steps,
    stored_snapshot,
)
from ...following.store import FollowerStore
from .attributes import Attributes, may_be_rounded
from .history import History
from .mapping import filled_in, identity_of, lacks_steps, snapshot_of, with_pending_activity
from .read_ahead import ClosedRun, ReadAhead
from .retries import Retries
from .service import CallFailed, Service
from .steps import activity_id, by_activity_id, pending_steps

AT_ONCE = 16
# One busy or damaged run must not hold up the rest. This many in a row mean that the server is failing.
_MOST_FAILURES_IN_A_ROW = 4 * AT_ONCE
_DAMAGED = (RPCStatusCode.DATA_LOSS, RPCStatusCode.INTERNAL, RPCStatusCode.INVALID_ARGUMENT)
# A list gives these as they were at the close. Describe goes on counting, or lacks them.
_FINAL_IN_LIST = ("history_size_bytes", "state_transition_count")


class Runs:
    def __init__(self, service: Service, attributes: Attributes, store: FollowerStore, at_once: int) -> None:
        self.warning: str | None = None
        self._service = service
        self._attributes = attributes
        self._store = store
        self.retries = Retries()
        self.ahead = ReadAhead(self._read_closed, at_once)
        self._failures_in_a_row = 0

    async def take_rows(self, rows: Sequence[WorkflowExecutionInfo]) -> list[Identity]:
        """Returns the runs whose histories must now be read."""
        snapshots: list[tuple[Identity, Snapshot]] = []
        uncertain: list[Identity] = []
        filled: list[Snapshot] = []
        outdated: list[Identity] = []
        for row, stored in zip(rows, await self._store.get_runs(map(identity_of, rows)), strict=True):
            values = self._attributes.read(row.search_attributes)
            exact = {key: value for key, value in values.items() if not may_be_rounded(value)}
            if stored and has_closed(stored):
                system = {key: value for key, value in exact.items() if self._attributes.is_system(key)}
                if row.HasField("close_time") and (
                    more := filled_in(stored, snapshot_of(row, {}).fields, system)
                ):
                    filled.append(more)
                if lacks_steps(stored):
                    outdated.append(identity_of(row))
                continue
            snapshot = snapshot_of(row, exact, stored)
            if stored is None or row.HasField("close_time"):
                snapshots.append((identity_of(row), snapshot))
            elif _differs(snapshot, stored):
                uncertain.append(identity_of(row))
            if len(exact) < len(values):
                uncertain.append(identity_of(row))
        await self._put(filled)
        # Those that need describing are stored last: a run that is stored as closed is only filled in.
        later = dict.fromkeys(uncertain)
        await self._put([each for run, each in snapshots if run not in later])
        unread = await self.describe(list(later), with_history=False)
        await self._put([each for run, each in snapshots if run in unread])
        return [*(run for run, _ in snapshots), *later, *outdated]

    async def describe(self, identities: Sequence[Identity], *, with_history: bool) -> set[Identity]:
        """Stores each run as it is now. Returns those that could not be read, now or last time."""
        postponed = {identity for identity in identities if identity in self.retries}
        rest = [identity for identity in identities if identity not in postponed]
        return postponed | await self._describe(rest, with_history)

    def read_ahead(self, runs: Sequence[ExecutionState]) -> None:
        """Starts on those that have closed and have no events yet. All of them must be described later."""
        unread = ((run.workflow_id, run.id) for run in runs if has_closed(run) and run.last_sequence is None)
        self.ahead.want(identity for identity in unread if identity not in self.retries)

    async def retry(self) -> None:
        """Retries some of the runs that could not be read."""
        await self._describe(self.retries.due(AT_ONCE), with_history=True)

    async def _describe(self, identities: Sequence[Identity], with_history: bool) -> set[Identity]:
        unread: set[Identity] = set()
        # Those that have been read already cost no call, and a larger write costs less for each.
        ready = {identity: None for identity in identities if self.ahead.is_ready(identity)}
        rest = [identity for identity in identities if identity not in ready]
        for start in range(0, len(rest) or bool(ready), AT_ONCE):
            some = [*(() if start else ready), *rest[start : start + AT_ONCE]]
            stored = await self._store.get_runs(some)
            async with asyncio.TaskGroup() as tasks:
                reads = [
                    tasks.create_task(self._read(identity, run, with_history))
                    for identity, run in zip(some, stored, strict=True)
                ]
            results = [read.result() for read in reads]
            await self._put(list(chain.from_iterable(filter(None, results))))
            unread.update(identity for identity, result in zip(some, results, strict=True) if not result)
            if gone := [run for run, result in zip(stored, results, strict=True) if run and result is None]:
                await self._service.namespace()  # fails if it is the whole namespace that is missing
                await self._store.close_vanished(gone)
        return unread

    async def _put(self, records: Sequence[Record]) -> None:
        await self._store.define(self._attributes.types, self._attributes.declarations)
        await self._store.put(records)

    async def _read(
        self, identity: Identity, stored: ExecutionState | None, with_history: bool
    ) -> list[Record] | None:
        """Returns None when Temporal no longer has the run."""
        try:
            closed = await self.ahead.take(identity) if with_history else None
            if with_history and stored is None:  # a run is stored before its history is read: it was purged
                self.retries.forget(identity)
                return []
            run = closed.name if closed else await self._named(*identity)
            records = await self._records(run, stored, with_history, closed)
        except CallFailed as failure:
            if failure.rpc_code is not RPCStatusCode.NOT_FOUND:
                self._postpone(identity, failure)
                return []
            records = None
        self.retries.forget(identity)
        self._failures_in_a_row = 0
        return records

    def _postpone(self, identity: Identity, failure: CallFailed) -> None:
        self._failures_in_a_row += identity not in self.retries and failure.rpc_code not in _DAMAGED
        if failure.affects_all_runs or self._failures_in_a_row > _MOST_FAILURES_IN_A_ROW:
            raise failure
        self.retries.postpone(identity)
        self.warning = (
            f"The run {quoted(identity[1])} could not be read from Temporal ({failure.rpc_code.name}). "
            "It will be retried."
        )

    async def _named(self, workflow_id: str, run_id: str) -> WorkflowExecution:
        if may_be_truncated(workflow_id):  # Temporal needs the whole id
            async for rows, _ in self._service.pages(f"RunId = {quoted(run_id)}"):
                workflow_id = rows[0].execution.workflow_id if rows else workflow_id
        return WorkflowExecution(workflow_id=workflow_id, run_id=run_id)

    async def _read_closed(self, identity: Identity) -> ClosedRun:
        run = await self._named(*identity)
        description = await self._service.describe(run)
        length = description.workflow_execution_info.history_length
        return ClosedRun(run, description, await self._history(run, 0, length, frozenset()))

    async def _records(
        self,
        run: WorkflowExecution,
        stored: ExecutionState | None,
        with_history: bool,
        closed: ClosedRun | None,
    ) -> list[Record]:
        description = closed.description if closed else await self._service.describe(run)
        info = description.workflow_execution_info
        still_open = not info.HasField("close_time")
        is_complete = bool(
            stored
            and stored.history_complete
            and (sequence_of(stored), is_open(stored)) == (info.history_length, still_open)
        )
        events: list[EventRecord] = []
        after, scheduled = (stored and stored.last_sequence) or 0, _scheduled_activities(stored)
        if with_history:
            is_outdated = bool(stored and lacks_steps(stored))
            unknown = set(map(activity_id, description.pending_activities)) - scheduled.keys()
            if unknown or is_outdated or not is_complete:
                read_after = 0 if is_outdated else after
                history = (
                    closed.history
                    if closed
                    else await self._history(run, read_after, info.history_length, unknown)
                )
                events = history.records(read_after, info.history_length)
                scheduled |= history.activities(info.history_length)
        snapshot = snapshot_of(info, self._attributes.read(info.search_attributes), stored, events)
        snapshot = with_pending_activity(snapshot, description.pending_activities)
        steps = pending_steps(description, scheduled) if with_history else snapshot.steps
        if stored and has_closed(stored):
            # Since a run was copied, Temporal may have hidden or renamed its attributes.
            copied = stored_snapshot(stored, fields=snapshot.fields | stored.fields)
            snapshot = copied if is_complete else self._keeping_listed(snapshot, stored)
        # Of the events that are stored, only those of steps have anything to gain.
        events = [event for event in events if event.sequence > after or event.node_id]
        is_complete |= with_history
        return [*events, msgspec.structs.replace(snapshot, history_complete=is_complete, steps=steps)]

    def _keeping_listed(self, snapshot: Snapshot, stored: ExecutionState) -> Snapshot:
        """Temporal's filters use a closed run's list row, so the values from that row are kept."""
        figures = {key: stored.fields[key] for key in _FINAL_IN_LIST if key in stored.fields}
        system = {key: write for key, write in stored.attributes.items() if self._attributes.is_system(key)}
        writes = system | {write.key: write for write in snapshot.attributes}
        return msgspec.structs.replace(
            snapshot, fields=snapshot.fields | figures, attributes=tuple(writes.values())
        )

    async def _history(
        self, run: WorkflowExecution, after: int, through: int, activities: Set[str]
    ) -> History:
        """Reads the later events, and those that scheduled the activities.

        Temporal cannot start from an event, so a history that is partly stored is read from its end.
        """
        history, token = History(run, self._attributes), b""
        while True:
            page, token = await self._service.history(run, token, backwards=after > 0)
            history.add(page)
            if not token or (
                after and history.has_all_after(after) and activities <= history.activities(through).keys()
            ):
                return history


def _scheduled_activities(run: ExecutionState | None) -> dict[str, StepSnapshot]:
    """A workflow may use an activity's id again, so a snapshot that is behind the events is not trusted."""
    if run and run.history_complete and sequence_of(run) >= (run.last_sequence or 0):
        return by_activity_id(snapshot_steps(run))
    return {}


def _differs(row: Snapshot, run: ExecutionState) -> bool:
    return row.fields.get("status") != run.fields.get("status") or not same_attributes(row.attributes, run)
