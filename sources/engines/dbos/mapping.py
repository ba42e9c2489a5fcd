"""Turns the rows of DBOS's system database into runs and steps, with no I/O."""

import base64
import pickletools
import re
from contextlib import suppress

import msgspec

from ....backends.connections.transaction import Row
from ....core.model import OPEN_STATUSES, Status, StepStatus
from ....core.records import Fields, StepSnapshot

_STATUSES = {
    "ENQUEUED": Status.PENDING,
    "DELAYED": Status.PENDING,
    "PENDING": Status.RUNNING,
    "SUSPENDED": Status.WAITING,
    "SUCCESS": Status.COMPLETED,
    "ERROR": Status.FAILED,
    "MAX_RECOVERY_ATTEMPTS_EXCEEDED": Status.TERMINATED,
    "CANCELLED": Status.CANCELLED,
}
_PORTABLE_ERROR = re.compile(r'\{\s*"name":\s*"([^"\\]+)"')
_BEFORE_CLASS = ("PROTO", "FRAME", "MEMOIZE")


def status_of(row: Row) -> Status:
    status = _STATUSES.get(row.status, Status.RUNNING if row.completed_at is None else Status.TERMINATED)
    deadline, ended_by = instant(row.workflow_deadline_epoch_ms), latest_end(row)
    is_past_deadline = deadline is not None and ended_by is not None and ended_by >= deadline
    # DBOS cancels a workflow that times out.
    return Status.TIMED_OUT if status is Status.CANCELLED and is_past_deadline else status


def latest_end(row: Row) -> int | None:
    """On older SQLite, DBOS rounds a workflow's times down to a second. None while it is open."""
    ended = row.completed_at
    return None if ended is None else instant(ended + 999 if ended % 1_000 == 0 else ended)


def fields_of(row: Row) -> Fields:
    status = status_of(row)
    return Fields(
        status=status,
        workflow_type=row.name,
        task_queue=row.queue_name,
        build_id=row.application_version,
        started_at=instant(row.created_at),
        due_at=instant(row.started_at_epoch_ms or row.delay_until_epoch_ms),
        closed_at=None if status in OPEN_STATUSES else instant(row.completed_at or row.updated_at),
        error_type=error_class(row.error),
    )


def tags_of(row: Row) -> dict[str, object]:
    tags: dict[str, object] = {}
    with suppress(msgspec.DecodeError, RecursionError):
        tags = msgspec.json.decode(row.attributes or "{}", type=dict[str, object])
    return tags | {
        "DbosApplication": row.application_name,
        "DbosSchedule": row.schedule_name,
        "DbosForkedFrom": row.forked_from,
    }


def step_of(row: Row, as_of: int) -> StepSnapshot:
    """DBOS writes a sleep when it begins, with the time at which it will end."""
    is_sleep, closed_at = row.function_name == "DBOS.sleep", instant(row.completed_at_epoch_ms)
    status = StepStatus.COMPLETED if row.error is None else StepStatus.FAILED
    if is_sleep and closed_at is not None and closed_at > as_of:
        status, closed_at = StepStatus.RUNNING, None
    if row.function_name.startswith("DBOS."):
        kind = "timer" if is_sleep else "system"
    else:
        kind = "step" if row.child_workflow_id is None else "child"
    return StepSnapshot(
        str(row.function_id),
        row.function_name,
        kind,
        status,
        started_at=instant(row.started_at_epoch_ms),
        closed_at=closed_at,
        error_type=error_class(row.error),
        sequence=row.function_id,
    )


def error_class(start: str | None) -> str | None:
    """Takes the start of a serialized error: portable JSON, or a pickle in base64, which is never loaded."""
    if not start:
        return None
    if portable := _PORTABLE_ERROR.match(start):
        return portable[1]
    with suppress(ValueError):
        codes = (
            each for each in pickletools.genops(base64.b64decode(start)) if each[0].name not in _BEFORE_CLASS
        )
        match [(code.name, value) for _, (code, value, _) in zip(range(3), codes, strict=False)]:
            # A name in lower case is a function that rebuilds the error.
            case [("SHORT_BINUNICODE", _), ("SHORT_BINUNICODE", str(name)), ("STACK_GLOBAL", _)]:
                name = name.rpartition(".")[2]
                return name if name.lstrip("_")[:1].isupper() else None
            case _:
                pass
    return None


def instant(milliseconds: int | None) -> int | None:
    return None if milliseconds is None else milliseconds * 1_000
