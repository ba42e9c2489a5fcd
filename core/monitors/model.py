"""What evaluating a monitor leaves behind. The JSON of these structs is part of the stored format."""

from enum import StrEnum

import msgspec

from ..display import Kind
from ..saved import Subject
from ..values import Value
from .definition import MonitorDefinition

Keys = tuple[Value | None, ...]


class Unit(StrEnum):
    NUMBER = "number"
    RATIO = "ratio"
    MILLISECONDS = "milliseconds"
    TIME = "time"

    @classmethod
    def of(cls, kind: Kind) -> "Unit":
        if kind in (Kind.MILLISECONDS, Kind.MEAN_MILLISECONDS):
            return cls.MILLISECONDS
        return {Kind.RATIO: cls.RATIO, Kind.DATETIME: cls.TIME}.get(kind, cls.NUMBER)


class AlertState(StrEnum):
    FIRING = "firing"
    RESOLVED = "resolved"


class MonitorState(StrEnum):
    NEW = "new"
    OK = "ok"
    PENDING = "pending"
    FIRING = "firing"
    UNKNOWN = "unknown"


class MonitorGroup(msgspec.Struct, frozen=True):
    keys: Keys
    value: Value | None
    count: int
    meets_condition: bool
    is_firing: bool = False


class Alert(msgspec.Struct, frozen=True, kw_only=True):
    """It repeats what the monitor was when it fired, since that may be changed or deleted."""

    number: int = 0  # the store gives it one
    monitor: str
    subject: Subject
    group_by: tuple[str, ...]
    measure: str
    condition: str
    unit: Unit
    keys: Keys
    value: Value | None
    query: str
    selection: str | None
    fired_at: int
    resolved_at: int | None = None
    resolved_value: Value | None = None
    is_outdated: bool = False  # it resolved because the monitor was changed
    heard_by: tuple[str, ...] = ()  # the channels that were told that it fired, and not yet that it resolved

    @property
    def state(self) -> AlertState:
        return AlertState.FIRING if self.resolved_at is None else AlertState.RESOLVED

    @property
    def is_settled(self) -> bool:
        """Whether it has resolved, and no notice of that is still owed."""
        return self.resolved_at is not None and not self.heard_by


class Status(msgspec.Struct, frozen=True):
    evaluated_at: int | None = None
    groups: tuple[MonitorGroup, ...] = ()
    firing_count: int = 0
    pending: tuple[tuple[Keys, int], ...] = ()  # each with when it began to meet the condition
    problem: str | None = None
    is_problem_announced: bool = False


class Monitor(msgspec.Struct, frozen=True):
    definition: MonitorDefinition
    unit: Unit
    saved_by: str
    saved_at: int
    muted_until: int | None = None
    status: Status = Status()

    @property
    def state(self) -> MonitorState:
        status = self.status
        if status.firing_count:
            return MonitorState.FIRING
        if status.problem:
            return MonitorState.UNKNOWN
        if status.pending:
            return MonitorState.PENDING
        return MonitorState.NEW if status.evaluated_at is None else MonitorState.OK

    def is_muted(self, now: int) -> bool:
        return self.muted_until is not None and now < self.muted_until


class NoticeKind(StrEnum):
    FIRING = "firing"
    RESOLVED = "resolved"
    CHANGED = "changed"
    DELETED = "deleted"
    PROBLEM = "problem"
    RECOVERED = "recovered"


class Notice(msgspec.Struct, frozen=True):
    kind: NoticeKind
    monitor: str
    at: int
    description: str | None = None
    alerts: tuple[Alert, ...] = ()  # the first of them
    alert_count: int = 0
    problem: str | None = None
    follows_loss: bool = False  # older notices were dropped to make room for it
