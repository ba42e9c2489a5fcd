"""Turns Airflow's DAG runs and task instances into runs and steps, with no I/O."""

from collections.abc import Mapping
from datetime import datetime

from ....core import instants
from ....core.model import OPEN_STATUSES, OPEN_STEP_STATUSES, Status, StepStatus
from ....core.records import Fields, StepSnapshot
from ....core.state import ExecutionState
from ...following.snapshots import VANISHED, snapshot_steps
from ...following.states import instant
from .api import DagRun, Task

_STATUSES = {
    "queued": Status.PENDING,
    "running": Status.RUNNING,
    "success": Status.COMPLETED,
    "failed": Status.FAILED,
}
_STEP_STATUSES = {
    **dict.fromkeys((None, "scheduled", "queued", "up_for_retry"), StepStatus.SCHEDULED),
    "success": StepStatus.COMPLETED,
    "failed": StepStatus.FAILED,
    "skipped": StepStatus.SKIPPED,
    **dict.fromkeys(("upstream_failed", "removed"), StepStatus.CANCELLED),
}
_RUN_AFTER, _QUEUED_AT = "AirflowRunAfter", "AirflowQueuedAt"


def fields_of(row: DagRun) -> Fields:
    status = _STATUSES.get(row.state or "", Status.RUNNING)
    started_at = instant(row.start_date or row.queued_at or row.run_after)
    return Fields(
        status=status,
        workflow_type=row.dag_id,
        business_key=row.dag_run_id,
        build_id=row.bundle_version,
        started_at=started_at,
        due_at=None if row.start_date else max(started_at or 0, instants.from_datetime(row.run_after)),
        closed_at=None if status in OPEN_STATUSES else instant(row.end_date),
    )


def tags_of(row: DagRun, of_dag: list[str] | None) -> dict[str, object]:
    return {
        "Tags": of_dag,
        "AirflowRunType": row.run_type,
        "AirflowTriggeredBy": row.triggered_by,
        "AirflowLogicalDate": row.logical_date,
        "AirflowPartitionKey": row.partition_key,
        _RUN_AFTER: row.run_after,
        _QUEUED_AT: row.queued_at,
    }


def step_of(task: Task, first_scheduled_at: int | None) -> StepSnapshot:
    """A task that waits for another attempt still shows the times of its last one, which are left out."""
    status = _STEP_STATUSES.get(task.state, StepStatus.RUNNING)
    has_run = task.try_number > 0 and status not in (StepStatus.SCHEDULED, StepStatus.CANCELLED)
    started_at = instant(task.start_date) if has_run else None
    return StepSnapshot(
        task.node_id,
        task.task_id,
        task.operator_name,
        status,
        attempt=task.try_number or None,
        scheduled_at=first_scheduled_at,
        started_at=started_at,
        closed_at=None if status in OPEN_STEP_STATUSES else instant(task.end_date),
        wait_ms=instants.milliseconds_between(instant(task.scheduled_when), started_at),
    )


def is_surely_new(row: DagRun, stored: ExecutionState) -> bool:
    """Whether the row is of another run than the stored one, which had its id and was deleted."""
    return _differs(stored, _RUN_AFTER, row.run_after) or (
        VANISHED in stored.attributes and was_queued_again(row, stored)
    )


def was_queued_again(row: DagRun, stored: ExecutionState) -> bool:
    """If so, it was either cleared, or deleted and made again for the same time."""
    return _differs(stored, _QUEUED_AT, row.queued_at)


def has_lost_attempts(tasks: Mapping[str, Task], stored: ExecutionState) -> bool:
    """Clearing keeps each task's count of tries, and its last start until it is tried again."""
    for step in snapshot_steps(stored):
        if step.attempt and (task := tasks.get(step.node_id)):
            has_ended = step.started_at is not None and step.closed_at is not None
            # Skipping a cleared task gives it a new start, but no new try.
            has_run = task.state in ("running", "success", "failed")
            has_other_start = has_ended and has_run and instant(task.start_date) != step.started_at
            if task.try_number < step.attempt or (task.try_number == step.attempt and has_other_start):
                return True
    return False


def _differs(stored: ExecutionState, key: str, moment: datetime | None) -> bool:
    held = stored.attributes.get(key)
    return (held.text if held else None) != (
        moment and instants.format_instant(instants.from_datetime(moment))
    )
