"""Turns the JSON of `temporal workflow list`, `describe` and `show` into the follower's records."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import cast

import msgspec
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import EventType, WorkflowExecutionStatus
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflow.v1 import WorkflowExecutionInfo
from temporalio.api.workflowservice.v1 import DescribeWorkflowExecutionResponse

from ....backends.store import Store
from ....core import instants
from ....core.access import Permission, Scope
from ....core.attributes import Write
from ....core.errors import InvalidRecord
from ....core.model import OPEN_STATUSES
from ....core.records import EventRecord, Snapshot, StepSnapshot
from ....core.state import ExecutionState
from ....core.values import AttributeType
from ...following import Identity
from ...following.sanitize import sanitize_record
from ...following.snapshots import (
    VANISHED,
    has_closed,
    if_changed,
    sequence_of,
    snapshot_steps,
    stored_snapshot,
)
from ...following.store import FollowerStore
from .attributes import Attributes, may_be_rounded
from .export_messages import read_message
from .history import History
from .mapping import STATUSES, identity_of, snapshot_of, with_pending_activity
from .steps import by_activity_id, in_order, pending_steps, with_first_events

# Four times what a server allows by default. A history is buffered, as a reset may rename its run.
MAX_HISTORY_EVENTS = 204_800

_STATUS_AFTER = {
    EventType.Value(f"EVENT_TYPE_WORKFLOW_EXECUTION_{event}"): WorkflowExecutionStatus.Value(
        f"WORKFLOW_EXECUTION_STATUS_{'RUNNING' if event in ('STARTED', 'UNPAUSED') else event}"
    )
    for event in (
        *("STARTED", "PAUSED", "UNPAUSED"),
        *("COMPLETED", "FAILED", "TIMED_OUT", "CANCELED", "TERMINATED", "CONTINUED_AS_NEW"),
    )
}
_FIXED_AT_START = ("attempt", "first_execution_id")
_DESCRIBED = ("workflowExecutionInfo", "pendingActivities", "pendingNexusOperations")
_KNOWN_TYPES = frozenset(EventType.values()) - {EventType.EVENT_TYPE_UNSPECIFIED}


@dataclass(slots=True)
class ExportedRun:
    """A row of a list, or a whole history."""

    info: WorkflowExecutionInfo
    values: dict[str, object]
    events: list[EventRecord] = field(default_factory=list[EventRecord])
    rounded: list[str] = field(default_factory=list[str])  # attributes whose exact value a list has lost
    pending: DescribeWorkflowExecutionResponse | None = None  # only `describe` prints the pending work
    open_activities: dict[str, StepSnapshot] = field(default_factory=dict[str, StepSnapshot])  # of a history

    @property
    def identity(self) -> Identity:
        return identity_of(self.info)


class ExportedHistory:
    """Collects one run's events, and works out what a description of the run would have said."""

    def __init__(self, attributes: Attributes) -> None:
        self._info = WorkflowExecutionInfo()
        self._history = History(self._info.execution, attributes)
        self._attributes = attributes
        self._values: dict[str, object] = {}

    @property
    def is_closed(self) -> bool:
        return self._info.HasField("close_time")

    def add(self, members: Mapping[str, object]) -> None:
        event, info = read_message(members, HistoryEvent()), self._info
        if not (event.event_type in _KNOWN_TYPES and event.HasField("event_time")):
            raise InvalidRecord("The Temporal event has no eventTime, or an eventType that is not known.")
        details = EventType.Name(event.event_type).removeprefix("EVENT_TYPE_").lower() + "_event_attributes"
        if details in event.DESCRIPTOR.fields_by_name and event.WhichOneof("attributes") != details:
            raise InvalidRecord("The Temporal event lacks the attributes of its eventType.")
        if event.event_id != info.history_length + 1:
            raise InvalidRecord(
                f"The Temporal history has event {event.event_id} where {info.history_length + 1} belongs. "
                "Export all of it, oldest event first."
            )
        if event.event_id > MAX_HISTORY_EVENTS:
            raise InvalidRecord(f"The Temporal history has more than {MAX_HISTORY_EVENTS:,} events.")
        if event.event_id == 1:
            self._start(event)
        # A reset copies the start of another run's history, and only this event names the new run.
        if run_id := event.workflow_task_failed_event_attributes.new_run_id:
            if info.root_execution == info.execution:
                info.root_execution.run_id = run_id
            info.execution.run_id = run_id
            for time in (info.start_time, info.execution_time):
                time.CopyFrom(event.event_time)
        if status := _STATUS_AFTER.get(event.event_type):
            info.status = status
            if STATUSES[status] not in OPEN_STATUSES:
                info.close_time.CopyFrom(event.event_time)
        upsert = event.upsert_workflow_search_attributes_event_attributes
        self._values |= self._attributes.read(upsert.search_attributes)
        info.history_length = event.event_id
        self._history.add([event])

    def _start(self, event: HistoryEvent) -> None:
        info, start = self._info, event.workflow_execution_started_event_attributes
        if not (start.workflow_id and start.original_execution_run_id):
            raise InvalidRecord(
                "The Temporal history does not name its run: its first event lacks workflowId or "
                "originalExecutionRunId. Older servers leave out workflowId, so add it there."
            )
        run = WorkflowExecution(workflow_id=start.workflow_id, run_id=start.original_execution_run_id)
        info.execution.CopyFrom(run)
        info.type.CopyFrom(start.workflow_type)
        info.task_queue = start.task_queue.name
        info.start_time.CopyFrom(event.event_time)
        due = event.event_time.ToNanoseconds() + start.first_workflow_task_backoff.ToNanoseconds()
        if not instants.EARLIEST <= due // 1_000 <= instants.LATEST:
            raise InvalidRecord("The Temporal run is due outside the years 1 to 9999.")
        info.execution_time.FromNanoseconds(due)
        if start.parent_workflow_execution.run_id:
            info.parent_execution.CopyFrom(start.parent_workflow_execution)
        else:
            info.root_execution.CopyFrom(run)
        if start.root_workflow_execution.run_id:
            info.root_execution.CopyFrom(start.root_workflow_execution)
        self._values |= self._attributes.read(start.search_attributes)

    def run(self) -> ExportedRun:
        history = self._history
        return ExportedRun(self._info, self._values, history.records(), open_activities=history.activities())


class Exports:
    """Reads the runs of one stream, and merges each with what the store already has of it."""

    def __init__(self, store: Store, scope: Scope) -> None:
        self._scope = scope
        # Merging reads the stored run, as the projector does. The caller is shown nothing of it.
        reader = replace(scope.grant, permissions=scope.grant.permissions | {Permission.READ})
        self._store = FollowerStore(store, reader.scope(scope.namespace))
        self._attributes = Attributes()

    def history(self) -> ExportedHistory:
        return ExportedHistory(self._attributes)

    def row(self, members: Mapping[str, object]) -> ExportedRun:
        """Reads a row of a list, or a description."""
        if is_from_list := "workflowExecutionInfo" not in members:
            info, pending = read_message(members, WorkflowExecutionInfo()), None
        else:
            wanted = {name: members.get(name) for name in _DESCRIBED}
            pending = read_message(wanted, DescribeWorkflowExecutionResponse())
            info = pending.workflow_execution_info
        if not (all(identity_of(info)) and info.status and info.HasField("start_time")):
            raise InvalidRecord(
                "The Temporal run needs a workflowId, a runId, a startTime and a known status."
            )
        if not 0 <= info.history_length < 2**62:
            raise InvalidRecord("historyLength is out of range.")
        values, types = self._attributes.read(info.search_attributes), self._attributes.types
        rounded = [
            key
            for key, value in values.items()
            if is_from_list and may_be_rounded(value) and types.get(key) is not AttributeType.DOUBLE
        ]
        for name in ("search_attributes", "auto_reset_points"):  # a batch holds thousands of rows
            info.ClearField(name)
        return ExportedRun(
            info, {key: values[key] for key in values if key not in rounded}, [], rounded, pending
        )

    async def records(self, runs: Sequence[ExportedRun]) -> list[tuple[list[EventRecord], Snapshot]]:
        """No run may be given twice. Attributes get Temporal's types if the caller may register them."""
        if Permission.ADMIN in self._scope.grant.permissions:
            await self._store.define(self._attributes.types, self._attributes.declarations)
        stored = await self._store.get_runs(run.identity for run in runs)
        return [
            ([cast(EventRecord, sanitize_record(event)) for event in run.events], _merged(run, state))
            for run, state in zip(runs, stored, strict=True)
        ]


def _merged(run: ExportedRun, stored: ExecutionState | None) -> Snapshot:
    """A snapshot replaces the whole state, but a list and a history each know things that the other lacks."""
    snapshot = snapshot_of(run.info, run.values, stored, run.events)
    snapshot = with_pending_activity(snapshot, run.pending.pending_activities if run.pending else ())
    snapshot = cast(Snapshot, sanitize_record(msgspec.structs.replace(snapshot, steps=_steps(run, stored))))
    if stored is None:
        return msgspec.structs.replace(snapshot, history_complete=bool(run.events))
    # The projector counts this as a repeat: no stored snapshot is older.
    repeat = msgspec.structs.replace(snapshot, sequence=sequence_of(stored), observed_at=0)
    has_snapshot, length = sequence_of(stored) >= 0, run.info.history_length
    is_closed = snapshot.fields.get("status") not in OPEN_STATUSES
    was_closed = has_closed(stored)
    if has_snapshot and not is_closed and (was_closed or 0 < length < sequence_of(stored)):
        if not run.events:
            return repeat
        # An older history still gives the run's attempt, and the first events of its pending activities.
        fields = {name: snapshot.fields[name] for name in _FIXED_AT_START if name in snapshot.fields}
        steps = in_order(with_first_events(snapshot_steps(stored), run.open_activities))
        return (
            if_changed(stored_snapshot(stored, fields=fields | stored.fields, steps=steps), stored) or repeat
        )
    attributes = (*snapshot.attributes, *_kept_attributes(run, stored))
    fields = stored.fields | snapshot.fields
    if run.events and has_snapshot:  # a history tells only roughly when a reset run began
        fields |= {name: stored.fields[name] for name in ("started_at", "due_at") if name in stored.fields}
    is_at_same_event = is_closed == was_closed and snapshot.sequence == sequence_of(stored)
    attempt = snapshot.pending_attempt
    if run.pending is None and is_at_same_event and stored.sequences.pending_attempt:
        attempt = stored.sequences.pending_attempt
        fields["current_node"] = stored.fields.get("current_node", "")
    merged = msgspec.structs.replace(
        snapshot,
        fields=fields,
        attributes=attributes,
        pending_attempt=attempt,
        history_complete=bool(run.events) or (is_at_same_event and stored.history_complete),
    )
    return if_changed(merged, stored) or repeat


def _steps(run: ExportedRun, stored: ExecutionState | None) -> tuple[StepSnapshot, ...]:
    """A history's open activities go into its snapshot, so that a later description finds their ids."""
    held = snapshot_steps(stored) if stored else ()
    if run.pending is not None:
        return pending_steps(run.pending, by_activity_id(held))
    if not run.events:
        return held
    is_at_same_event = stored is not None and sequence_of(stored) == run.info.history_length
    described = with_first_events(held, run.open_activities) if is_at_same_event else ()
    return in_order([*run.open_activities.values(), *described])


def _kept_attributes(run: ExportedRun, stored: ExecutionState) -> Iterator[Write]:
    """A history lacks those that the server sets, such as BuildIds. A list lacks only those it rounded."""
    for key, write in stored.attributes.items():
        is_unknown = key not in run.values if run.events else key in run.rounded
        if is_unknown and key != VANISHED and write.text is not None:
            yield write
