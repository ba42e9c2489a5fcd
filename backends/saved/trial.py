"""Tries a monitor against the past, with the same rules that it would run under."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ...core import instants
from ...core.errors import InvalidQuery
from ...core.instants import DAY, SECOND
from ...core.monitors.definition import MonitorDefinition
from ...core.monitors.model import Alert, Monitor, MonitorGroup, Unit
from ...core.monitors.past import as_it_stood, groups_as_they_stood
from ...core.monitors.rule import Rule
from ...core.monitors.transitions import Reading, advance
from ...core.values import Value
from ..read.reader import Reader

MAX_POINTS = 500
MAX_TRIAL_ALERTS = 1_000
_GROUPS_AT_A_POINT = 10
_DEFAULT_SPAN = DAY
_LONGEST_SPAN = 366 * _DEFAULT_SPAN


class TrialPoint(NamedTuple):
    at: int
    firing_count: int
    groups: Sequence[MonitorGroup]


class Trial(NamedTuple):
    unit: Unit
    threshold: Value
    step_seconds: int
    points: list[TrialPoint]
    alerts: list[Alert]
    has_more_alerts: bool


async def try_monitor(
    reader: Reader, definition: MonitorDefinition, start: int | None, end: int | None, points: int
) -> Trial:
    end = instants.now() if end is None else min(end, instants.now())
    start = end - _DEFAULT_SPAN if start is None else start
    if not 0 <= end - start <= _LONGEST_SPAN:
        raise InvalidQuery("from is in the past, and no more than 366 days before to.", field="from")
    if not 1 <= points <= MAX_POINTS:
        raise InvalidQuery(f"points is {points}; give 1 to {MAX_POINTS}.", field="points")
    registry = await reader.registry()
    last = Rule.of(definition, registry, end)
    seconds = max(definition.every_seconds, -((start - end) // (max(points - 1, 1) * SECOND)))

    monitor = Monitor(replace(definition, channels=()), last.unit, "", end)
    shown: list[TrialPoint] = []
    resolved: list[Alert] = []
    firing: list[Alert] = []
    for now in reversed(range(end, start - 1, -seconds * SECOND)[:points]):
        rule = Rule.of(definition, registry, now)
        page = await reader.all_groups(as_it_stood(rule), now)
        page.freshness.require_complete()
        groups = rule.judged(groups_as_they_stood(rule, page.nodes))
        status, alerts, _ = advance(monitor, firing, Reading(now, rule, groups))
        monitor, firing = replace(monitor, status=status), [each for each in alerts if not each.is_settled]
        resolved = [*resolved, *(each for each in alerts if each.is_settled)][-MAX_TRIAL_ALERTS - 1 :]
        shown.append(TrialPoint(now, status.firing_count, status.groups[:_GROUPS_AT_A_POINT]))
    newest = sorted([*firing, *resolved], key=lambda alert: -alert.fired_at)
    has_more = len(newest) > MAX_TRIAL_ALERTS
    return Trial(last.unit, last.threshold, seconds, shown, newest[:MAX_TRIAL_ALERTS], has_more)
