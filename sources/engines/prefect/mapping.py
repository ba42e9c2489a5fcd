"""Turns Prefect's flow runs and task runs into runs and steps, with no I/O.

Prefect's answers also hold parameters and results. These types leave them out, so they are never decoded.
"""

import re
from collections.abc import Sequence

import msgspec

from ....core.instants import milliseconds_between
from ....core.model import OPEN_STATUSES, OPEN_STEP_STATUSES, Status, StepStatus
from ....core.records import Fields, StepSnapshot
from ...following.states import Run, Steps, instant, parent_fields
from ...following.web import Attempts, Moment

# A state has one of a few types, and a name that may say more.
_STATUSES = {
    "SCHEDULED": (Status.PENDING, StepStatus.SCHEDULED),
    "PENDING": (Status.PENDING, StepStatus.SCHEDULED),
    "RUNNING": (Status.RUNNING, StepStatus.RUNNING),
    "CANCELLING": (Status.RUNNING, StepStatus.RUNNING),
    "PAUSED": (Status.WAITING, StepStatus.RUNNING),
    "COMPLETED": (Status.COMPLETED, StepStatus.COMPLETED),
    "FAILED": (Status.FAILED, StepStatus.FAILED),
    "CANCELLED": (Status.CANCELLED, StepStatus.CANCELLED),
    "CRASHED": (Status.TERMINATED, StepStatus.FAILED),
}
_NAMED_STATUSES = {
    ("SCHEDULED", "AwaitingRetry"): (Status.WAITING, StepStatus.SCHEDULED),
    ("FAILED", "TimedOut"): (Status.TIMED_OUT, StepStatus.TIMED_OUT),
}
_ERROR = re.compile(r"(?:Flow|Task) run encountered an exception:? (\w+): ")
_CODE_HASH = re.compile(r"-(?:[0-9a-f]{8}|unknown)\Z")
_OWN_LABELS = ("prefect.", "__")  # ids and trace context


class StateDetails(msgspec.Struct):
    child_flow_run_id: str | None = None


class State(msgspec.Struct):
    type: str
    name: str | None = None
    timestamp: Moment | None = None
    message: str | None = None
    state_details: StateDetails | None = None

    def __post_init__(self) -> None:
        """Keeps only the error's class, whose place in the message Prefect fixes."""
        found = _ERROR.match(self.message or "") if self.type == "FAILED" else None
        self.message = found[1] if found else None


class _AnyRun(msgspec.Struct, kw_only=True):
    id: str
    name: str
    created: Moment | None = None
    state: State | None = None
    run_count: Attempts = 0
    expected_start_time: Moment | None = None
    start_time: Moment | None = None
    end_time: Moment | None = None

    @property
    def statuses(self) -> tuple[Status, StepStatus]:
        type, name = (self.state.type, self.state.name or "") if self.state else ("PENDING", "")
        return _NAMED_STATUSES.get((type, name)) or _STATUSES.get(type, _STATUSES["RUNNING"])

    @property
    def closed_at(self) -> int | None:
        """One that ends without having started has no `end_time`."""
        ended = self.end_time or (self.state.timestamp if self.state else None)
        return None if self.statuses[0] in OPEN_STATUSES else instant(ended)

    @property
    def error_type(self) -> str | None:
        return self.state.message if self.state else None


class FlowRun(_AnyRun, kw_only=True):
    flow_id: str
    flow_version: str | None = None
    deployment_id: str | None = None
    parent_task_run_id: str | None = None
    work_pool_name: str | None = None
    work_queue_name: str | None = None
    auto_scheduled: bool = False
    tags: list[str] = []
    labels: dict[str, object] | None = None

    @property
    def is_only_planned(self) -> bool:
        """The scheduler makes runs ahead of time, and deletes them whenever their deployment changes."""
        return (
            self.auto_scheduled and not self.start_time and (not self.state or self.state.name == "Scheduled")
        )


class TaskRun(_AnyRun, kw_only=True):
    flow_run_id: str | None = None
    task_key: str = ""
    dynamic_key: str = ""


def run_of(row: FlowRun, flow: str | None, deployment: str | None, parent: str | None) -> Run:
    status = row.statuses[0]
    fields = Fields(
        status=status,
        workflow_type=flow,
        task_queue=row.work_queue_name,
        build_id=row.flow_version,
        attempt=row.run_count or None,
        started_at=instant(row.start_time or row.created),
        due_at=None if row.start_time else instant(row.expected_start_time),
        closed_at=row.closed_at,
        error_type=row.error_type,
    )
    labels = {key: value for key, value in (row.labels or {}).items() if not key.startswith(_OWN_LABELS)}
    tags = labels | {
        "Tags": sorted(row.tags),
        "PrefectState": row.state.name if row.state else None,
        "PrefectDeployment": deployment,
        "PrefectWorkPool": row.work_pool_name,
    }
    return Run((row.id, row.id), fields | parent_fields((parent, parent) if parent else None), tags)


def needs_states(task: TaskRun, stored: StepSnapshot | None) -> bool:
    """A task run has the start of its first attempt only."""
    is_known = stored is not None and stored.attempt == task.run_count and stored.started_at is not None
    return task.run_count > 1 and task.statuses[1] is not StepStatus.SCHEDULED and not is_known


def step_of(task: TaskRun, stored: StepSnapshot | None, states: Sequence[State] | None) -> StepSnapshot:
    """`states` is given if `needs_states` said so."""
    status = task.statuses[1]
    scheduled_at, started_at = instant(task.expected_start_time), instant(task.start_time)
    if status is StepStatus.SCHEDULED:
        started_at = None
    elif states is not None:
        starts = [each.timestamp for each in states if each.type == "RUNNING" and each.timestamp]
        started_at = instant(max(starts)) if len(starts) >= task.run_count else None
    elif task.run_count > 1:
        started_at = stored.started_at if stored else None
    is_child = task.state and task.state.state_details and task.state.state_details.child_flow_run_id
    return StepSnapshot(
        task.id,
        _name_of(task),
        "child" if is_child else "task",
        status,
        attempt=task.run_count or None,
        scheduled_at=scheduled_at,
        started_at=started_at,
        closed_at=None if status in OPEN_STEP_STATUSES else task.closed_at,
        wait_ms=milliseconds_between(scheduled_at, started_at) if task.run_count <= 1 else None,
        error_type=task.error_type,
    )


def with_error(row: FlowRun, steps: Sequence[StepSnapshot]) -> Steps:
    """A flow that fails by returning a failed task's state has no error of its own."""
    failures = [(step.closed_at or 0, step.error_type) for step in steps if step.error_type]
    lacks_error = row.statuses[0] is Status.FAILED and row.error_type is None
    return Steps(steps, max(failures)[1] if failures and lacks_error else None)


def _name_of(task: TaskRun) -> str:
    """Prefect adds a suffix to the task's name. Any other name is a template, filled in with parameters."""
    for suffix in (f"-{task.dynamic_key[:3]}", f"-{task.dynamic_key}"):
        if task.name.endswith(suffix):
            return task.name.removesuffix(suffix)
    return _CODE_HASH.sub("", task.task_key) or task.id
