"""Turns Temporal's messages into our records, with no I/O. The follower and the export reader share it."""

from collections.abc import Iterable, Sequence

import msgspec
from temporalio.api.enums.v1 import WorkflowExecutionStatus as Theirs
from temporalio.api.workflow.v1 import PendingActivityInfo, WorkflowExecutionInfo

from ....core.attributes import Write
from ....core.model import Status
from ....core.records import EventRecord, Fields, Snapshot
from ....core.state import ExecutionState
from ...following import Identity, attribute_write
from ...following.snapshots import sequence_of, snapshot_steps, stored_snapshot
from .history import root_fields

STATUSES = {
    Theirs.WORKFLOW_EXECUTION_STATUS_RUNNING: Status.RUNNING,
    Theirs.WORKFLOW_EXECUTION_STATUS_PAUSED: Status.WAITING,
    Theirs.WORKFLOW_EXECUTION_STATUS_COMPLETED: Status.COMPLETED,
    Theirs.WORKFLOW_EXECUTION_STATUS_CONTINUED_AS_NEW: Status.CONTINUED,
    Theirs.WORKFLOW_EXECUTION_STATUS_FAILED: Status.FAILED,
    Theirs.WORKFLOW_EXECUTION_STATUS_TIMED_OUT: Status.TIMED_OUT,
    Theirs.WORKFLOW_EXECUTION_STATUS_CANCELED: Status.CANCELLED,
    Theirs.WORKFLOW_EXECUTION_STATUS_TERMINATED: Status.TERMINATED,
}
# In the other statuses the workflow's own code ended the run, whatever it left pending.
_WAITED_FOR_ACTIVITIES = (Status.RUNNING, Status.WAITING, Status.TIMED_OUT, Status.TERMINATED)
# No row of a list has these.
_FROM_HISTORY = ("current_node", "attempt", "first_execution_id", "error_type")


def identity_of(row: WorkflowExecutionInfo) -> Identity:
    return row.execution.workflow_id, row.execution.run_id


def snapshot_of(
    info: WorkflowExecutionInfo,
    values: dict[str, object],
    stored: ExecutionState | None = None,
    events: Sequence[EventRecord] = (),
) -> Snapshot:
    """`values` come from `Attributes.read`. `events` are those that the `stored` run lacks."""
    is_closed = info.HasField("close_time")
    fields = Fields(
        status=STATUSES.get(info.status, Status.TERMINATED if is_closed else Status.RUNNING),
        workflow_type=info.type.name,
        task_queue=info.task_queue,
        started_at=info.start_time.ToMicroseconds(),
    )
    fields |= root_fields(info.root_execution)
    if due_at := info.execution_time.ToMicroseconds():
        fields["due_at"] = due_at
    if info.first_run_id:
        fields["first_execution_id"] = info.first_run_id
    if is_closed:
        fields["closed_at"] = info.close_time.ToMicroseconds()
        # Temporal's filters see these only once a run has closed. Zero means that the server gave none.
        if info.history_size_bytes:
            fields["history_size_bytes"] = info.history_size_bytes
        if info.state_transition_count:
            fields["state_transition_count"] = info.state_transition_count
    if info.parent_execution.run_id:
        fields["parent_workflow_id"] = info.parent_execution.workflow_id
        fields["parent_execution_id"] = info.parent_execution.run_id
    # A snapshot replaces the whole state, so it keeps what only events tell, and the pending steps.
    sequence, written = info.history_length, dict[str, Write]()
    if stored:
        sequence = max(sequence, sequence_of(stored), stored.last_sequence or 0)
        written = stored.attributes.copy()
        fields = {name: stored.fields[name] for name in _FROM_HISTORY if name in stored.fields} | fields
    for event in events:
        fields = event.fields | fields  # a reset run's first event is a copy, with the old run's times
        if "current_node" in event.fields:
            fields["current_node"] = event.fields["current_node"]
        written.update((write.key, write) for write in event.attributes)
    writes = [attribute_write(key, value, sequence) for key, value in values.items() if value is not None]
    kept = [old if (old := written.get(new.key)) and old.raw == new.raw else new for new in writes]
    steps = snapshot_steps(stored) if stored else ()
    return Snapshot(*identity_of(info), sequence, 0, fields, tuple(kept), history_complete=False, steps=steps)


def lacks_steps(stored: ExecutionState) -> bool:
    """Whether its events were stored without their step ids and attempts. Then the run has no attempt."""
    return stored.last_sequence is not None and "attempt" not in stored.fields


def with_pending_activity(snapshot: Snapshot, activities: Iterable[PendingActivityInfo]) -> Snapshot:
    """The node and the attempt are those of one activity: the most tried, and among equals the newest."""
    activity = max(
        activities, key=lambda each: (each.attempt, each.scheduled_time.ToNanoseconds()), default=None
    )
    if activity is None or snapshot.fields.get("status") not in _WAITED_FOR_ACTIVITIES:
        return snapshot
    fields = snapshot.fields | Fields(current_node=activity.activity_type.name)
    return msgspec.structs.replace(snapshot, fields=fields, pending_attempt=activity.attempt)


def filled_in(stored: ExecutionState, fields: Fields, system_values: dict[str, object]) -> Snapshot | None:
    """Adds a list row's fields and system attributes to a stored closed run. Returns None if it has them.

    Its custom attributes stay as they are: Temporal hides those that are removed, and may rename the values.
    """
    sequence = sequence_of(stored)
    writes = [
        attribute_write(key, value, sequence) for key, value in system_values.items() if value is not None
    ]
    changed = {
        new.key: new for new in writes if not (old := stored.attributes.get(new.key)) or old.raw != new.raw
    }
    if not changed and fields.items() <= stored.fields.items():
        return None
    attributes = tuple((stored.attributes | changed).values())
    return stored_snapshot(stored, fields=stored.fields | fields, attributes=attributes)
