"""Turns Dagster's runs, step statistics and events into runs and steps, with no I/O."""

from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from ....core.model import OPEN_STATUSES, Status, StepStatus
from ....core.records import Fields, StepSnapshot
from ...following.states import Run, Steps
from .api import Error, Event, RunRow, StepStats

_STATUSES = {
    **dict.fromkeys(("QUEUED", "NOT_STARTED", "MANAGED", "STARTING"), Status.PENDING),
    **dict.fromkeys(("STARTED", "CANCELING"), Status.RUNNING),
    "SUSPENDED": Status.WAITING,
    "SUCCESS": Status.COMPLETED,
    "FAILURE": Status.FAILED,
    "CANCELED": Status.CANCELLED,
}
_FAILURE_REASONS = {"START_TIMEOUT": Status.TIMED_OUT, "UNEXPECTED_TERMINATION": Status.TERMINATED}
_STEP_STATUSES = {
    "IN_PROGRESS": StepStatus.RUNNING,
    "SUCCESS": StepStatus.COMPLETED,
    "FAILURE": StepStatus.FAILED,
    "SKIPPED": StepStatus.SKIPPED,
}
_KIND = "op"


def run_of(row: RunRow) -> Run:
    # A tag that holds JSON configures the run's container, and may include its environment.
    tags = {tag.key: tag.value for tag in row.tags if not _is_json_container(tag.value)}
    status = _STATUSES.get(row.status, Status.RUNNING if row.end_time is None else Status.TERMINATED)
    if status is Status.FAILED:
        status = _FAILURE_REASONS.get(tags.get("dagster/failure_reason", ""), status)
    retries = tags.get("dagster/retry_number", "")
    fields = Fields(
        status=status,
        workflow_type=row.job_name,
        started_at=_instant(row.start_time or row.creation_time),
        closed_at=None if status in OPEN_STATUSES else _instant(row.end_time),
        first_execution_id=row.root_run_id or row.run_id,
        attempt=int(retries) + 1 if retries.isdecimal() and len(retries) < 9 else None,
    )
    return Run((row.root_run_id or row.run_id, row.run_id), fields, tags)


def needs_log(row: RunRow, stats: Iterable[StepStats]) -> bool:
    """The statistics lack errors, and the start of a retry that is still running."""
    return row.status == "FAILURE" or any(
        step.status == "FAILURE" or len(step.attempts) > (step.status != "IN_PROGRESS") for step in stats
    )


def step_of(stats: StepStats) -> StepSnapshot:
    """For a step that has had at most one attempt."""
    status = _STEP_STATUSES.get(stats.status or "", StepStatus.SCHEDULED)
    started_at = _instant(stats.start_time)
    return StepSnapshot(
        stats.step_key,
        _name_of(stats.step_key),
        _KIND,
        status,
        attempt=None if started_at is None else 1,
        started_at=started_at,
        closed_at=_instant(stats.end_time),
        sequence=started_at,
    )


class Log:
    """What a run's log has said so far."""

    def __init__(self) -> None:
        self.cursor: str | None = None
        self._steps: dict[str, StepSnapshot] = {}
        self._run_error: str | None = None
        self._first_step_error: str | None = None

    @property
    def steps(self) -> Steps:
        return Steps(list(self._steps.values()), self._first_step_error or self._run_error)

    def add(self, event: Event) -> None:
        error, at, key = _class_of(event.error), int(event.timestamp) * 1_000, event.step_key
        if event.event_type in ("RUN_FAILURE", "PIPELINE_FAILURE"):
            self._run_error = error
        if key is None:
            return
        step = self._steps.get(key) or StepSnapshot(key, _name_of(key), _KIND, sequence=at)
        match event.event_type:
            case "STEP_START" | "STEP_RESTARTED":
                attempt = (step.attempt or 0) + 1
                step = replace(
                    step, status=StepStatus.RUNNING, attempt=attempt, started_at=at, closed_at=None
                )
            case "STEP_UP_FOR_RETRY":
                step = replace(step, status=StepStatus.SCHEDULED, started_at=None, error_type=error)
            case "STEP_FAILURE":
                step = replace(step, status=StepStatus.FAILED, closed_at=at, error_type=error)
                self._first_step_error = self._first_step_error or error
            case "STEP_SUCCESS":
                step = replace(step, status=StepStatus.COMPLETED, closed_at=at)
            case "STEP_SKIPPED":
                step = replace(step, status=StepStatus.SKIPPED, closed_at=at)
            case _:
                return
        self._steps[key] = step


def _is_json_container(text: str) -> bool:
    try:
        return isinstance(msgspec.json.decode(text), dict | list)
    except msgspec.DecodeError:
        return False
    except RecursionError:
        return True


def _name_of(step_key: str) -> str:
    """The branches of a fan-out, such as `each[0]`, share a name."""
    return step_key.partition("[")[0]


def _class_of(error: Error | None) -> str | None:
    """Dagster wraps the error that the user's code raised."""
    if error and error.cause and (error.class_name or "").startswith(("Dagster", "RetryRequested")):
        return error.cause.class_name
    return error.class_name if error else None


def _instant(seconds: float | None) -> int | None:
    """Rounds down to a millisecond, as the times of events are."""
    return None if seconds is None else int(seconds * 1_000) * 1_000
