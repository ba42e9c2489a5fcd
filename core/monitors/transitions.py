"""Works out what one evaluation changes: which alerts fire or resolve, and which notices are owed."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from .alerts import alert_of
from .definition import MAX_ACTIVE_GROUPS, MAX_SHOWN_GROUPS
from .model import Alert, AlertState, Keys, Monitor, MonitorGroup, Notice, NoticeKind, Status
from .rule import Rule

MAX_ALERTS_IN_A_NOTICE = 50
_TOO_MANY = f"More than {MAX_ACTIVE_GROUPS:,} groups meet the condition, and the others are not tracked."


class Reading(NamedTuple):
    """With a problem, the groups are from part of the data, or there are none."""

    now: int
    rule: Rule | None = None
    groups: Sequence[MonitorGroup] = ()
    problem: str | None = None


class Transition(NamedTuple):
    status: Status
    alerts: list[Alert]  # those given, as they are now, and then the new ones
    notices: list[Notice]


def advance(monitor: Monitor, unsettled: Sequence[Alert], reading: Reading) -> Transition:
    now, rule, definition = reading.now, reading.rule, monitor.definition
    groups = {group.keys: group for group in reading.groups}

    def is_current(alert: Alert) -> bool:
        return (alert.subject, alert.group_by) == (definition.subject, definition.group_by)

    alerts: list[Alert] = []
    for alert in unsettled:
        group = groups.get(alert.keys) if is_current(alert) else None
        if alert.resolved_at is None and not reading.problem and not (group and group.meets_condition):
            alert = replace(alert, resolved_at=now, resolved_value=group and group.value)
        alerts.append(alert)
    still_firing = [alert for alert in alerts if alert.resolved_at is None]
    firing = {alert.keys for alert in still_firing if is_current(alert)}

    problem, room = reading.problem, MAX_ACTIVE_GROUPS - len(still_firing)
    pending: list[tuple[Keys, int]] = []
    if rule and not (problem and rule.is_about_absence):
        since = dict(monitor.status.pending)
        meeting = [group for group in reading.groups if group.meets_condition and group.keys not in firing]
        meeting.sort(key=lambda group: group.keys not in since)  # those that have waited keep their places
        problem = problem or (_TOO_MANY if len(meeting) > room else None)
        for group in meeting[:room]:
            if now - since.get(group.keys, now) >= definition.for_seconds * 10**6:
                alerts.append(alert_of(rule, group))
                firing.add(group.keys)
            else:
                pending.append((group.keys, since.get(group.keys, now)))

    shown = sorted(reading.groups, key=lambda group: group.keys not in firing)[:MAX_SHOWN_GROUPS]
    status = Status(
        now,
        tuple(replace(group, is_firing=group.keys in firing) for group in shown),
        sum(alert.resolved_at is None for alert in alerts),
        tuple(pending),
        problem,
        monitor.status.is_problem_announced,
    )
    # What is owed during a mute, or while there is no channel, is sent afterwards if it still holds.
    is_silent = monitor.is_muted(now) or not definition.channels
    return Transition(status, alerts, []) if is_silent else _announced(monitor, status, alerts, now)


def _announced(monitor: Monitor, status: Status, alerts: list[Alert], now: int) -> Transition:
    notices: list[Notice] = []
    # A problem must be seen twice in a row, so that one slow query or one refusal pages nobody.
    is_announced = bool(status.problem and (monitor.status.problem or status.is_problem_announced))
    if is_announced != status.is_problem_announced:
        kind = NoticeKind.PROBLEM if is_announced else NoticeKind.RECOVERED
        notices.append(notice_of(monitor, kind, (), now, status.problem))
    resolved = [alert for alert in alerts if alert.resolved_at is not None and not alert.is_settled]
    fired = [alert for alert in alerts if alert.resolved_at is None and alert.announced is None]
    for kind, some in ((NoticeKind.RESOLVED, resolved), (NoticeKind.FIRING, fired)):
        if some:
            notices.append(notice_of(monitor, kind, some, now, status.problem))
    told = [alert if alert.is_settled else replace(alert, announced=alert.state) for alert in alerts]
    return Transition(replace(status, is_problem_announced=is_announced), told, notices)


def withdraw(monitor: Monitor, unsettled: Sequence[Alert], now: int) -> tuple[list[Alert], list[Notice]]:
    """Resolves the alerts of a monitor that is being deleted."""
    alerts = [replace(each, resolved_at=each.resolved_at or now, announced=None) for each in unsettled]
    owed = [alert for alert in unsettled if alert.announced is AlertState.FIRING]
    is_silent = not owed or monitor.is_muted(now)
    return alerts, [] if is_silent else [notice_of(monitor, NoticeKind.DELETED, owed, now)]


def notice_of(
    monitor: Monitor, kind: NoticeKind, alerts: Sequence[Alert], now: int, problem: str | None = None
) -> Notice:
    name, description = monitor.definition.name, monitor.definition.description
    return Notice(kind, name, now, description, tuple(alerts[:MAX_ALERTS_IN_A_NOTICE]), len(alerts), problem)
