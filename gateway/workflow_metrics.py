"""Serves `/metrics/workflows`: a token's namespaces and monitors, as Prometheus gauges."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import cast

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ..backends.read.reader import Reader
from ..backends.saved.monitors import Monitors
from ..backends.source_states import source_reports
from ..core import instants
from ..core.access import Scope
from ..core.aggregates.tree import AggregateQuery, Dimension, Group, Measure, MeasureOp
from ..core.entities import EXECUTIONS, STEPS, Entity
from ..core.errors import InvalidQuery, RunglassError, Unavailable
from ..core.fields import BuiltIn, Field, StepField
from ..core.instants import MINUTE
from ..core.limits import MAX_NAMESPACES
from ..core.model import OPEN_STATUSES, TERMINAL_STATUSES, Status
from ..core.monitors.model import Unit
from ..core.query import Compare, Filter, Flag, Instant, Not, Operator, equals
from ..core.values import Value
from .http.errors import error_response, json_handler
from .quotas.admission import holders_of
from .services import Services, services_of

MAX_LABEL_VALUES = 50  # workflow types or task queues, for each namespace
_LONGEST_LABEL = 200
_OTHER = "(other)"
_WINDOW = 5 * MINUTE
_PERCENTILES = (50, 95, 99)
_IN_SECONDS = {Unit.MILLISECONDS: 1e3, Unit.TIME: 1e6}
# Each gauge's meaning, and its labels after `namespace`.
_GAUGES = {
    "workflow_metrics_complete": ("1 if every series of the namespace could be read in full.",),
    "copy_lag_seconds": ("How old the copy of the namespace's engine is.",),
    "open_runs": ("Runs that are open.", "workflow_type", "status"),
    "oldest_open_run_age_seconds": ("The age of the oldest open run.", "workflow_type"),
    "recently_closed_runs": ("Runs that closed in the last 5 minutes.", "workflow_type", "status"),
    "run_duration_seconds": ("Of the runs that closed in the last 5 minutes.", "workflow_type", "percentile"),
    "queue_wait_seconds": ("Of the steps that started in the last 5 minutes.", "task_queue", "percentile"),
    "monitor_value": ("A group's value at the last evaluation. Times are in seconds.", "monitor", "group"),
    "monitor_firing_groups": ("The monitor's groups that are firing.", "monitor"),
    "monitor_muted": ("1 if the monitor is muted.", "monitor"),
    "monitor_up": ("1 if the monitor's last evaluation was complete.", "monitor"),
    "monitor_overdue_seconds": ("How late the monitor's next evaluation is.", "monitor"),
    "undelivered_notices": ("Notices that the channel has yet to take.", "channel"),
}

Samples = defaultdict[str, defaultdict[tuple[str, ...], float]]


async def _scrape(request: Request) -> Response:
    services = services_of(request)
    grant = await services.authenticate(request)
    if not (names := sorted(set(request.query_params.getlist("namespace")))):
        with services.quotas.admit(holders_of(grant)) as request_budget:
            names = await services.store.namespaces(grant, request_budget)
    scopes = [grant.scope(name) for name in names]
    if len(scopes) > MAX_NAMESPACES:
        advice = "Choose some with ?namespace=, which can be repeated."
        raise InvalidQuery(f"A scrape covers up to {MAX_NAMESPACES} namespaces. {advice}")
    text = generate_latest(_Gauges({scope.namespace: await _samples(services, scope) for scope in scopes}))
    return Response(text, headers={"Cache-Control": "no-store"}, media_type=CONTENT_TYPE_PLAIN_0_0_4)


async def _samples(services: Services, scope: Scope) -> Samples:
    """A series that cannot be read in full is left out, since a smaller number would look true."""
    samples: Samples = defaultdict(lambda: defaultdict(float))
    now = instants.now()
    try:
        with services.quotas.admit([scope.namespace]) as request_budget:
            await _add_monitors(samples, services.store.saved.monitors(scope, request_budget), now)
            for source in await source_reports(services.store.cluster, scope, request_budget):
                samples["copy_lag_seconds"][()] = source.lag_ms / 1e3
                if source.lacks_data(with_histories=False):
                    raise Unavailable(f"The source {source.name} has runs to copy.")
            reader = services.store.reader(scope, request_budget)
            await _add_runs(samples, reader, now)
            await _add_queues(samples, reader, now)
    except RunglassError:
        samples["workflow_metrics_complete"][()] = 0
    else:
        samples["workflow_metrics_complete"][()] = 1
    return samples


async def _add_runs(samples: Samples, reader: Reader, now: int) -> None:
    def counts(statuses: Sequence[Status]) -> list[Measure]:
        return [Measure(MeasureOp.COUNT, where=equals(Field.STATUS, each.value)) for each in statuses]

    def add_counts(name: str, type: str, statuses: Sequence[Status], group: Group) -> None:
        for status, count in zip(statuses, group.values[1:], strict=False):
            samples[name][type, status.lower()] += _number(count)

    measures = [*counts(OPEN_STATUSES), Measure(MeasureOp.MAX, Field.AGE_MS)]
    for type, group in await _grouped(
        reader, EXECUTIONS, Field.WORKFLOW_TYPE, Not(Flag.IS_TERMINAL), measures, now
    ):
        add_counts("open_runs", type, OPEN_STATUSES, group)
        ages = samples["oldest_open_run_age_seconds"]
        ages[type,] = max(ages[type,], _number(group.values[-1]) / 1e3)

    measures, closed = (
        [*counts(TERMINAL_STATUSES), *_percentiles(Field.DURATION_MS)],
        _recent(Field.CLOSED_AT, now),
    )
    for type, group in await _grouped(reader, EXECUTIONS, Field.WORKFLOW_TYPE, closed, measures, now):
        add_counts("recently_closed_runs", type, TERMINAL_STATUSES, group)
        _add_percentiles(samples["run_duration_seconds"], type, group)


async def _add_queues(samples: Samples, reader: Reader, now: int) -> None:
    started, measures = _recent(StepField.STARTED_AT, now), _percentiles(StepField.WAIT_MS)
    for queue, group in await _grouped(reader, STEPS, Field.TASK_QUEUE, started, measures, now):
        _add_percentiles(samples["queue_wait_seconds"], queue, group)


async def _add_monitors(samples: Samples, monitors: Monitors, now: int) -> None:
    for monitor in await monitors.all():
        definition, status = monitor.definition, monitor.status
        name = definition.name
        due = (
            monitor.saved_at
            if status.evaluated_at is None
            else status.evaluated_at + definition.every_seconds * 1e6
        )
        samples["monitor_firing_groups"][name,] = status.firing_count
        samples["monitor_muted"][name,] = monitor.is_muted(now)
        samples["monitor_up"][name,] = status.problem is None
        samples["monitor_overdue_seconds"][name,] = max(0, now - due) / 1e6
        for group in () if status.problem else status.groups:
            if group.value is not None:
                label = ", ".join(map(_label, group.keys))
                value = _number(group.value) / _IN_SECONDS.get(monitor.unit, 1)
                samples["monitor_value"].setdefault((name, label), value)
    waiting = Counter[str]()
    for each in await monitors.undelivered():
        waiting[each.channel] += each.notices
    samples["undelivered_notices"].update({(channel,): count for channel, count in waiting.items()})


async def _grouped(
    reader: Reader, entity: Entity[object], by: Field, where: Filter, measures: Sequence[Measure], now: int
) -> list[tuple[str, Group]]:
    """Labels each group. Its first value is its size, and all but the largest share one label."""
    query = AggregateQuery(entity, (Measure(MeasureOp.COUNT), *measures), (Dimension(by),), where)
    page = await reader.all_groups(query, now)
    page.freshness.require_complete()
    largest = sorted(page.nodes, key=lambda group: -_number(group.values[0]))
    return [
        (_label(group.keys[0]) if rank < MAX_LABEL_VALUES else _OTHER, group)
        for rank, group in enumerate(largest)
    ]


def _recent(time: BuiltIn, now: int) -> Filter:
    return Compare(time, Operator.GT, (Instant(now - _WINDOW),))


def _percentiles(of: BuiltIn) -> list[Measure]:
    return [Measure(MeasureOp.PERCENTILE, of, float(each)) for each in _PERCENTILES]


def _add_percentiles(gauge: dict[tuple[str, ...], float], label: str, group: Group) -> None:
    """Percentiles cannot be added up, so the groups that share a label have none."""
    for percentile, value in zip(_PERCENTILES, group.values[-len(_PERCENTILES) :], strict=True):
        if value is not None and label != _OTHER:
            gauge.setdefault((label, str(percentile)), _number(value) / 1e3)


def _number(value: Value | None) -> float:
    return cast(float, value.content) if value else 0


def _label(key: Value | None) -> str:
    return key.text[:_LONGEST_LABEL] if key else ""


class _Gauges(Collector):
    def __init__(self, by_namespace: dict[str, Samples]) -> None:
        self._by_namespace = by_namespace

    def collect(self) -> Iterator[Metric]:
        for name, (meaning, *labels) in _GAUGES.items():
            family = GaugeMetricFamily(f"runglass_{name}", meaning, labels=["namespace", *labels])
            for namespace, samples in self._by_namespace.items():
                for values, number in samples[name].items():
                    family.add_metric([namespace, *values], float(number))
            yield family


route = Route("/metrics/workflows", json_handler(_scrape, lambda _, error: error_response(error)))
