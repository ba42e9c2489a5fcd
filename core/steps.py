"""Works out a step from its events and from what the newest snapshot shows of it, in any order.

`pairing.py` decides which step an event belongs to when it has no `node_id`.
"""

from collections.abc import Mapping
from functools import lru_cache
from operator import attrgetter
from typing import Any

import msgspec

from .instants import milliseconds_between
from .model import OPEN_STEP_STATUSES, Status, StepStatus
from .records import StepSnapshot
from .statuses import letters, status_named

# A step takes the names of these statuses of a run, and three words of its own.
_OF_RUN_STATUS = {
    Status.PENDING: StepStatus.SCHEDULED,
    Status.RUNNING: StepStatus.RUNNING,
    Status.COMPLETED: StepStatus.COMPLETED,
    Status.FAILED: StepStatus.FAILED,
    Status.TIMED_OUT: StepStatus.TIMED_OUT,
    Status.CANCELLED: StepStatus.CANCELLED,
}
_OWN_WORDS = {"finished": StepStatus.COMPLETED, "fired": StepStatus.COMPLETED, "skipped": StepStatus.SKIPPED}
FAILURES = (StepStatus.FAILED, StepStatus.TIMED_OUT)
# Temporal writes this event for the last attempt only, so one that gives no attempt may be of any.
_START_OF_LAST_ATTEMPT = "ActivityTaskStarted"
_TEMPORAL_KINDS = {
    "ActivityTask": "activity",
    **dict.fromkeys(("ChildWorkflowExecution", "StartChildWorkflowExecution"), "child"),
    **dict.fromkeys(("TimerStarted", "TimerFired", "TimerCanceled"), "timer"),
}


class StepEvent(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """What one event says of a step."""

    sequence: int
    status: StepStatus
    at: int | None
    node_id: str | None
    name: str | None
    kind: str | None
    attempt: int | None
    error_type: str | None
    may_be_retry: bool


by_sequence = attrgetter("sequence")


@lru_cache(maxsize=256)
def _status_named(word: str) -> StepStatus | None:
    status = status_named(word)
    return _OF_RUN_STATUS.get(status) if status else _OWN_WORDS.get(letters(word))


@lru_cache(maxsize=256)
def _kind_of(type: str) -> str | None:
    """Release 0.1.0 stored Temporal's events with no kind, and Temporal may have dropped them since."""
    return next((kind for start, kind in _TEMPORAL_KINDS.items() if type.startswith(start)), None)


def step_event(
    sequence: int, type: str, at: int | None, name: str | None, node_status: str, extra: Mapping[str, Any]
) -> StepEvent | None:
    """`extra` is as `EventRecord.extra_fields` gives it. Returns None if the event changes no step."""
    status, node_id, attempt = _status_named(node_status), extra.get("node_id"), extra.get("node_attempt")
    if change := extra.get("step_change"):
        status, name = change[0] and StepStatus(change[0]), change[1] or name
    if status is None or not (name or node_id) or (status is StepStatus.RUNNING and "is_repeat" in extra):
        return None
    kind, error_type = extra.get("node_kind") or _kind_of(type), extra.get("node_error_type")
    may_be_retry = attempt is None and type == _START_OF_LAST_ATTEMPT
    return StepEvent(sequence, status, at, node_id, name or None, kind, attempt, error_type, may_be_retry)


def id_of(node_id: str) -> str:
    """A step with no `node_id` is called @ and its first sequence. A second @ keeps the two kinds apart."""
    return f"@{node_id}" if node_id.startswith("@") else node_id


class StepState(msgspec.Struct, array_like=True):
    """Its JSON is stored."""

    node_id: str | None = None
    events: list[StepEvent] = []  # in order, and only those that can still matter
    snapshot: StepSnapshot | None = None
    snapshot_sequence: int = 0

    @property
    def id(self) -> str:
        return f"@{self.first_sequence}" if self.node_id is None else id_of(self.node_id)

    @property
    def first_sequence(self) -> int:
        if self.events:
            return self.events[0].sequence
        own = self.snapshot.sequence if self.snapshot else None
        return self.snapshot_sequence if own is None else own

    @property
    def attempt(self) -> int | None:
        told = [each.attempt for each in (*self.events, self.snapshot) if each and each.attempt is not None]
        return max(told) if told else None

    def add(self, event: StepEvent) -> None:
        """An event may come again with more members. However many come, the step keeps twelve at most."""
        events = [*self.events, event]
        if self.events and self.events[-1].sequence >= event.sequence:
            events = sorted({each.sequence: each for each in events}.values(), key=by_sequence)
        if len(events) > 3:
            with_attempts = (each for each in events if each.attempt is not None)
            starts = _having(events, StepStatus.RUNNING)
            needed = {
                events[0],
                events[-1],
                next((each for each in events if each.name), None),
                next((each for each in events if each.kind), None),
                max(with_attempts, key=attrgetter("attempt"), default=None),
                *_having(events, StepStatus.SCHEDULED)[-1:],
                *starts[:1],
                *starts[-2:],
                max(starts, key=lambda each: -1 if each.attempt is None else each.attempt, default=None),
                next((each for each in events if each.status not in OPEN_STEP_STATUSES), None),
                *_failures(events)[-1:],
            }
            events = [each for each in events if each in needed]
        self.events = events

    def visible_fields(self) -> dict[str, Any]:
        """Returns the columns of `StepField`. The status takes no account of the execution's."""
        events, snapshot, attempt = self.events, self.snapshot, self.attempt
        later = [each for each in events if each.sequence > self.snapshot_sequence] if snapshot else events
        status, closed_at = self._ending(later)
        started_at, wait_ms = self._last_start(later, attempt)
        was_scheduled = events and events[0].status is StepStatus.SCHEDULED
        failures, name, kind = _failures(events), None, None
        for each in (*events, snapshot) if snapshot else events:
            name, kind = name or each.name, kind or each.kind
        fields: dict[str, Any] = {
            "name": name or self.node_id,
            "kind": kind or None,
            "status": status,
            "attempt": attempt,
            "scheduled_at": events[0].at if was_scheduled else None,
            "started_at": started_at,
            "closed_at": closed_at,
            "wait_ms": wait_ms,
            "duration_ms": milliseconds_between(started_at, closed_at),
            "error_type": failures[-1].error_type if failures else None,
        }
        if snapshot and fields["scheduled_at"] is None:
            fields["scheduled_at"] = snapshot.scheduled_at
        if snapshot and snapshot.error_type and not _failures(later):
            fields["error_type"] = snapshot.error_type
        return fields

    def _ending(self, later: list[StepEvent]) -> tuple[StepStatus, int | None]:
        """`later` holds the events that the snapshot does not reflect."""
        if self.snapshot and not later:
            return self.snapshot.status, self.snapshot.closed_at
        last = later[-1]
        return last.status, None if last.status in OPEN_STEP_STATUSES else last.at

    def _last_start(self, later: list[StepEvent], attempt: int | None) -> tuple[int | None, int | None]:
        """Returns when the last attempt started, and how long it had waited."""
        snapshot = self.snapshot
        if snapshot and not _having(later, *OPEN_STEP_STATUSES):
            is_current = snapshot.attempt in (None, attempt)
            return (snapshot.started_at, snapshot.wait_ms) if is_current else (None, None)
        latest_first = reversed(_having(self.events, *OPEN_STEP_STATUSES))
        start, before = next(latest_first, None), next(latest_first, None)
        if start is None or start.status is StepStatus.SCHEDULED or start.attempt not in (None, attempt):
            return None, None
        if before and before.status is StepStatus.RUNNING and (first := self._first_report(start, attempt)):
            start, before = first, next(reversed(_having(self.events, StepStatus.SCHEDULED)), None)
        if before is None or before.status is StepStatus.RUNNING or start.may_be_retry:
            return start.at, None
        is_same_attempt = counted(before.attempt) == counted(attempt)
        return start.at, milliseconds_between(before.at, start.at) if is_same_attempt else None

    def _first_report(self, last: StepEvent, attempt: int | None) -> StepEvent | None:
        """A step may say again that it is running. Returns the attempt's first start, if that is known."""
        earlier = [each for each in self.events if each.sequence < last.sequence]
        starts = _having(earlier, StepStatus.RUNNING)
        if counted(attempt) > 1 or any(each.status not in OPEN_STEP_STATUSES for each in earlier):
            starts = [each for each in starts if attempt is not None and each.attempt == attempt]
        schedulings = _having(earlier, StepStatus.SCHEDULED)
        return (
            starts[0] if starts and all(each.sequence < starts[0].sequence for each in schedulings) else None
        )


def counted(attempt: int | None) -> int:
    """An attempt that nothing gives counts as the first."""
    return 1 if attempt is None else attempt


def _having(events: list[StepEvent], *statuses: StepStatus) -> list[StepEvent]:
    return [each for each in events if each.status in statuses]


def _failures(events: list[StepEvent]) -> list[StepEvent]:
    """A retry's start may carry the error of the attempt before it."""
    return [each for each in events if each.error_type or each.status in FAILURES]
