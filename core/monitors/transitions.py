"""Works out what one evaluation changes: which alerts fire or resolve, and which notices are owed."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from .alerts import alert_of
from .definition import MAX_ACTIVE_GROUPS, MAX_SHOWN_GROUPS, MonitorDefinition
from .model import Alert, Keys, Monitor, MonitorGroup, Notice, NoticeKind, Status
from .rule import Rule

MAX_ALERTS_IN_A_NOTICE = 50
_TOO_MANY = f"More than {MAX_ACTIVE_GROUPS:,} groups meet the condition, and the others are not tracked."


class Reading(NamedTuple):
    """With a problem, the groups are from part of the data, or there are none."""

    now: int
    rule: Rule | None = None
    groups: Sequence[MonitorGroup] = ()
    problem: str | None = None


class Owed(NamedTuple):
    channel: str
    notice: Notice


class Transition(NamedTuple):
    status: Status
    alerts: list[Alert]  # those given, as they are now, and then the new ones
    notices: list[Owed]


def advance(monitor: Monitor, unsettled: Sequence[Alert], reading: Reading) -> Transition:
    now, rule, definition = reading.now, reading.rule, monitor.definition
    groups = {group.keys: group for group in reading.groups}
    alerts = [_judged(alert, groups.get(alert.keys), definition, reading) for alert in unsettled]
    firing = {alert.keys for alert in alerts if alert.resolved_at is None}

    problem, room, since = reading.problem, MAX_ACTIVE_GROUPS - len(firing), dict(monitor.status.pending)
    # A problem does not show that a group has stopped meeting the condition, so its wait goes on.
    pending: dict[Keys, int] = dict(since) if problem else {}
    if rule and not (problem and rule.is_about_absence):
        meeting = [group for group in reading.groups if group.meets_condition and group.keys not in firing]
        meeting.sort(key=lambda group: group.keys not in since)  # those that have waited keep their places
        problem = problem or (_TOO_MANY if len(meeting) > room else None)
        fired: list[MonitorGroup] = []
        for group in meeting[:room]:
            pending[group.keys] = since.get(group.keys, now)
            if now - pending[group.keys] >= definition.for_seconds * 10**6:
                fired.append(group)
                firing.add(group.keys)
                del pending[group.keys]
        alerts += [alert_of(rule, group) for group in fired]

    shown = sorted(reading.groups, key=lambda group: group.keys not in firing)[:MAX_SHOWN_GROUPS]
    status = Status(
        now,
        tuple(replace(group, is_firing=group.keys in firing) for group in shown),
        len(firing),
        tuple(pending.items())[:MAX_ACTIVE_GROUPS],
        problem,
        monitor.status.is_problem_announced,
    )
    # What is owed during a mute is sent afterwards, if it still holds.
    return (
        Transition(status, alerts, []) if monitor.is_muted(now) else _announced(monitor, status, alerts, now)
    )


def _judged(
    alert: Alert, group: MonitorGroup | None, definition: MonitorDefinition, reading: Reading
) -> Alert:
    if alert.resolved_at is not None:
        return alert
    measured = (definition.subject, definition.group_by, definition.measure)
    if (alert.subject, alert.group_by, alert.measure) != measured:
        return replace(alert, resolved_at=reading.now, is_outdated=True)
    if group and group.meets_condition:
        return replace(alert, condition=definition.condition)
    if reading.problem:
        return alert
    is_outdated = alert.condition != definition.condition
    return replace(
        alert, resolved_at=reading.now, resolved_value=group and group.value, is_outdated=is_outdated
    )


def _announced(monitor: Monitor, status: Status, alerts: list[Alert], now: int) -> Transition:
    channels, notices = monitor.definition.channels, list[Owed]()
    # A problem must be seen twice in a row, so that one slow query or one refusal pages nobody.
    is_announced = bool(
        channels and status.problem and (monitor.status.problem or status.is_problem_announced)
    )
    if is_announced != status.is_problem_announced:
        kind = NoticeKind.PROBLEM if is_announced else NoticeKind.RECOVERED
        notices += (Owed(each, _notice(monitor, kind, (), now, status.problem)) for each in channels)
    for kind, is_outdated in ((NoticeKind.CHANGED, True), (NoticeKind.RESOLVED, False)):
        ended = [each for each in alerts if each.resolved_at is not None and each.is_outdated == is_outdated]
        notices += _endings(monitor, kind, ended, now)
    for channel in channels:
        if unheard := [each for each in alerts if each.resolved_at is None and channel not in each.heard_by]:
            notices.append(Owed(channel, _notice(monitor, NoticeKind.FIRING, unheard, now, status.problem)))
    told = [
        replace(each, heard_by=tuple(sorted({*each.heard_by, *channels})) if each.resolved_at is None else ())
        for each in alerts
    ]
    return Transition(replace(status, is_problem_announced=is_announced), told, notices)


def withdraw(monitor: Monitor, unsettled: Sequence[Alert], now: int) -> tuple[list[Alert], list[Owed]]:
    """Resolves the alerts of a monitor that is being deleted. That ends any mute too."""
    alerts = [replace(each, resolved_at=each.resolved_at or now, heard_by=()) for each in unsettled]
    return alerts, list(_endings(monitor, NoticeKind.DELETED, unsettled, now))


def _endings(monitor: Monitor, kind: NoticeKind, alerts: Sequence[Alert], now: int) -> Iterator[Owed]:
    """A channel that heard an alert fire hears it end, even if the monitor no longer names that channel."""
    for channel in sorted({channel for alert in alerts for channel in alert.heard_by}):
        yield Owed(
            channel, _notice(monitor, kind, [each for each in alerts if channel in each.heard_by], now)
        )


def _notice(
    monitor: Monitor, kind: NoticeKind, alerts: Sequence[Alert], now: int, problem: str | None = None
) -> Notice:
    name, description = monitor.definition.name, monitor.definition.description
    return Notice(kind, name, now, description, tuple(alerts[:MAX_ALERTS_IN_A_NOTICE]), len(alerts), problem)
