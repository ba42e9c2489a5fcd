"""Tries each limit on ids, namespaces, keys, files, monitors and views at its real value, and one past it."""

import gzip
import json
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from runglass.backends.saved.trial import MAX_POINTS, MAX_TRIAL_ALERTS
from runglass.core import limits
from runglass.core.instants import format_instant
from runglass.core.monitors.definition import (
    MAX_ACTIVE_GROUPS,
    MAX_CHANNELS,
    MAX_MONITORS,
    MAX_SECONDS,
)
from runglass.core.records import MAX_ERROR_TYPE_CHARACTERS
from runglass.core.saved import MAX_SAVED_NAME_BYTES
from runglass.core.views import MAX_VIEW_TEXT_BYTES, MAX_VIEWS
from runglass.schema.bounds import MAX_ARGUMENT_VALUES
from runglass.schema.global_ids import GlobalId, Kind
from runglass.sources.engines.temporal.exports import MAX_HISTORY_EVENTS
from runglass.sources.files.entries import MAX_RECORD_BYTES
from testkit import monitors, servers
from testkit.deployments import deployment_on, post
from testkit.figures import NAMES, Measured, WrongAnswer, check_equal
from testkit.gateways import Tenant, event, wait_until

from .context import Context, measured
from .gateways import TIMEOUT_SECONDS
from .ledger import Record

_SAVE_VIEW = "mutation ($view: ViewInput!) { saveView(view: $view) { name } }"
_SILENT = {"name": "silent", "condition": "> 1000000", "everySeconds": MAX_SECONDS}
_CHANNELS = [f"channel-{number}" for number in range(MAX_CHANNELS + 1)]
_AT = 1_700_000_000_000


class _Cap(NamedTuple):
    name: str
    limit: int
    # Given a tenant and a size, it returns the refusal. The same tenant gets the limit, and then one more.
    attempt: Callable[[Tenant, int], str | None]
    words: str  # of the refusal


def _refusal(tenant: Tenant, document: str, path: str = "/graphql", **variables: object) -> str | None:
    answer = tenant.request("POST", path, json={"query": document, "variables": variables}).json()
    return answer["errors"][0]["message"] if "errors" in answer else None


def _ingest(tenant: Tenant, records: Iterable[Record]) -> str | None:
    response = post(tenant, *records)
    return None if response.is_success else response.text


def _ids(tenant: Tenant, size: int) -> list[str]:
    tenant.ingest(event("0"))
    return [GlobalId(Kind.WORKFLOW, tenant.namespace, name=str(number)).encode() for number in range(size)]


def _nodes(tenant: Tenant, size: int) -> str | None:
    return _refusal(tenant, "query ($ids: [ID!]!) { nodes(ids: $ids) { id } }", ids=_ids(tenant, size))


def _representations(tenant: Tenant, size: int) -> str | None:
    given = [{"__typename": "RunglassWorkflow", "id": id} for id in _ids(tenant, size)]
    document = "query ($given: [_Any!]!) { _entities(representations: $given) { __typename } }"
    return _refusal(tenant, document, "/graphql/subgraph", given=given)


def _last(tenant: Tenant, size: int) -> str | None:
    tenant.ingest(*(event("run", at, node_name="a", node_status="started") for at in range(size)))
    return _refusal(tenant, "query ($last: Int) { steps(last: $last) { nodes { id } } }", last=size)


def _matches(tenant: Tenant, size: int) -> str | None:
    """A pattern matches the namespaces that a token names, whether or not they hold anything."""
    tenant.token = tenant.gateway.token(*(f"n{number}" for number in range(size)))
    return _refusal(tenant, '{ executions(namespaces: "n*") { totalCount nodes { id } } }')


def _keys(tenant: Tenant, size: int, run_of: Callable[[int], int]) -> str | None:
    step = limits.MAX_ATTRIBUTES_PER_RECORD
    starts = [size - 1] if size % step else range(0, size, step)
    for at in starts:
        attributes = {f"k{number}": 1 for number in range(at, min(at + step, size))}
        if refusal := _ingest(tenant, [event(f"run-{run_of(at)}", at, attributes=attributes)]):
            return refusal
    return None


def _attempt(tenant: Tenant, size: int) -> str | None:
    record = event("run", size, node_name="a", node_status="started", attempt=size, run_attempt=size)
    return _ingest(tenant, [record]) or _refusal(
        tenant, "{ steps { nodes { attempt execution { attempt } } } }"
    )


def _file(tenant: Tenant, content: str | bytes, media_type: str) -> str | None:
    path, headers = f"/ingest/{tenant.namespace}", {"Content-Type": media_type}
    response = tenant.request("POST", path, content=content, headers=headers)
    return None if response.is_success else response.text


def _json_record(tenant: Tenant, size: int) -> str | None:
    return _file(tenant, f"[{_padded(json.dumps(event('run')), size)}]", "application/json")


def _lines_above_header(tenant: Tenant, size: int) -> str | None:
    return _file(tenant, "A title\n" * size + "workflow_id,sequence,event_type\nrun,1,started\n", "text/csv")


def _expansion(tenant: Tenant, size: int) -> str | None:
    """Blank lines shrink far more than is allowed for a larger file."""
    blank = (b" " * (2**20 - 1) + b"\n") * (size // 2**20) + b" " * (size % 2**20)
    return _file(tenant, gzip.compress(blank), "application/jsonl")


def _error_type(tenant: Tenant, size: int) -> str | None:
    """A longer one may be a message, so the record is stored without it."""
    report = tenant.ingest(event(str(size), status="failed", error_type="E" * size))
    return ", ".join(report["ignored_members"]) or None


def _related(tenant: Tenant, size: int) -> str | None:
    where: Record = {}
    for level in reversed(range(size)):
        where = {"execution" if level % 2 else "hasStep": where}
    return _refusal(
        tenant, "query ($where: Filter) { executions(where: $where) { totalCount } }", where=where
    )


def _view(tenant: Tenant, **view: object) -> str | None:
    return _refusal(tenant, _SAVE_VIEW, view={"name": "view"} | view)


def _monitor(tenant: Tenant, **monitor: object) -> str | None:
    return _refusal(tenant, monitors.SAVE, monitor=_SILENT | monitor)


def _several(tenant: Tenant, size: int, save: Callable[..., str | None], held: str) -> str | None:
    first = len(tenant.query(f"{{ {held} {{ name }} }}")[held])
    return next(filter(None, (save(tenant, name=str(number)) for number in range(first, size))), None)


def _points(tenant: Tenant, size: int) -> str | None:
    tenant.ingest(event("run", at=_AT))
    document = "query ($m: MonitorInput!, $n: Int) { tryMonitor(monitor: $m, points: $n) { points { at } } }"
    return _refusal(tenant, document, m=_SILENT | {"everySeconds": 1}, n=size)


def _trial(tenant: Tenant, monitor: Record, seconds: int, points: int) -> Record:
    document = """query ($m: MonitorInput!, $from: DateTime, $to: DateTime, $points: Int) {
      tryMonitor(monitor: $m, from: $from, to: $to, points: $points) { hasMoreAlerts }
    }"""
    start, end = (format_instant((_AT + 1_000 * each) * 1_000) for each in (0, seconds))
    return tenant.graphql(document, m=_SILENT | monitor, to=end, points=points, **{"from": start})


def _trial_seconds(tenant: Tenant, size: int) -> str | None:
    return next((error["message"] for error in _trial(tenant, {}, size, 1).get("errors", ())), None)


def _trial_alerts(tenant: Tenant, size: int) -> str | None:
    """Half of them fire at each of two points, as fewer may fire at once."""
    tenant.ingest(*(event(str(number), at=_AT + 60_000 * (number % 2)) for number in range(size)))
    monitor = {
        "query": "StartedAt > now - 30s",
        "groupBy": ["WorkflowId"],
        "condition": "> 0",
        "everySeconds": 60,
    }
    return "more" if _trial(tenant, monitor, 60, 2)["data"]["tryMonitor"]["hasMoreAlerts"] else None


def _history(tenant: Tenant, size: int) -> str | None:
    started = {"workflowId": str(size), "originalExecutionRunId": "run", "workflowType": {"name": "long"}}
    first = {"eventType": "WorkflowExecutionStarted", "workflowExecutionStartedEventAttributes": started}
    later = {"eventType": "WorkflowTaskScheduled", "workflowTaskScheduledEventAttributes": {"attempt": 1}}
    return _ingest(
        tenant,
        (
            {"eventId": number + 1, "eventTime": "2026-01-01T00:00:00Z", **(later if number else first)}
            for number in range(size)
        ),
    )


def _groups(tenant: Tenant, size: int) -> str | None:
    """Past this limit a monitor reports a problem, and goes on with the groups that it has."""
    tenant.ingest(*(event(str(number).ljust(limits.MAX_NAME_BYTES, "n"), at=_AT) for number in range(size)))
    tenant.query(
        monitors.SAVE,
        monitor=_SILENT | {"groupBy": ["WorkflowId"], "condition": "> 0", "description": str(size)},
    )
    wait_until(lambda: monitors.monitor_named(tenant, "silent")["evaluatedAt"], TIMEOUT_SECONDS)
    monitor = monitors.monitor_named(tenant, "silent")
    check_equal("The groups that fire", monitor["firingCount"], MAX_ACTIVE_GROUPS)
    return monitor["problem"]


def _padded(text: str, size: int) -> str:
    return text.replace(" ", " " * (size - len(text) + 1), 1)


_CAPS = (
    _Cap("Ids given to `nodes`", limits.MAX_NODES, _nodes, "at most"),
    # Each is three values, which count in the variable and again in the argument.
    _Cap("Representations", MAX_ARGUMENT_VALUES // 6, _representations, "values"),
    _Cap("`last`", limits.MAX_PAGE_SIZE, _last, "last"),
    _Cap("Namespaces that a pattern matches", limits.MAX_NAMESPACES, _matches, "namespaces"),
    _Cap("Attribute keys of a run", limits.MAX_KEYS_PER_RUN, partial(_keys, run_of=lambda _: 0), "more than"),
    _Cap("Attribute keys of a shard", limits.MAX_KEYS_PER_SHARD, partial(_keys, run_of=int), "more than"),
    _Cap("An attempt", limits.MAX_ATTEMPT, _attempt, "at most"),
    _Cap("Characters of an error's type", MAX_ERROR_TYPE_CHARACTERS, _error_type, "error_type"),
    _Cap("Moves between executions and steps", limits.MAX_RELATED_DEPTH, _related, "more than"),
    _Cap("Bytes of a record in a JSON array", MAX_RECORD_BYTES, _json_record, "longer than"),
    _Cap("Lines above a table's header", 50, _lines_above_header, "header"),
    _Cap("Bytes that gzip data may expand to at any rate", 8 * 2**20, _expansion, "expands"),
    _Cap("Views", MAX_VIEWS, partial(_several, save=_view, held="views"), "views"),
    _Cap("Bytes of a view's name", MAX_SAVED_NAME_BYTES, lambda t, n: _view(t, name="n" * n), "name"),
    _Cap(
        "Bytes of its query", MAX_VIEW_TEXT_BYTES, lambda t, n: _view(t, query=_padded("Id = a", n)), "query"
    ),
    _Cap("Bytes of its fragment", MAX_VIEW_TEXT_BYTES, lambda t, n: _view(t, fragment="\1" * n), "fragment"),
    _Cap("Monitors", MAX_MONITORS, partial(_several, save=_monitor, held="monitors"), "monitors"),
    _Cap("Bytes of a monitor's query", 4_096, lambda t, n: _monitor(t, query=_padded("Id = a", n)), "query"),
    _Cap(
        "Bytes of its measure",
        4_096,
        lambda t, n: _monitor(t, measure=_padded("count where IsRoot", n)),
        "measure",
    ),
    _Cap("Bytes of its condition", 1_000, lambda t, n: _monitor(t, condition=_padded("> 1", n)), "condition"),
    _Cap("Bytes of its description", 1_000, lambda t, n: _monitor(t, description="d" * n), "description"),
    _Cap("Its channels", MAX_CHANNELS, lambda t, n: _monitor(t, channels=_CHANNELS[:n]), "channels"),
    _Cap("Its `forSeconds`", MAX_SECONDS, lambda t, n: _monitor(t, forSeconds=n), "forSeconds"),
    _Cap("Its groups that fire", MAX_ACTIVE_GROUPS, _groups, "More than"),
    _Cap("Points of a trial", MAX_POINTS, _points, "points"),
    _Cap("Seconds of a trial", 366 * 86_400, _trial_seconds, "366 days"),
    _Cap("Alerts of a trial", MAX_TRIAL_ALERTS, _trial_alerts, "more"),
    _Cap("Events of an exported history", MAX_HISTORY_EVENTS, _history, "more than"),
)


def caps(context: Context) -> Measured:
    with (
        servers.start(context.kind) as server,
        deployment_on(context.folder, main=server) as deployment,
        monitors.webhook() as hook,
    ):
        for name in _CHANNELS:
            deployment.sections[f"channels.{name}"] = {"url": hook.url, "namespaces": ["*"]}
        with deployment.serving() as first:
            for cap in _CAPS:
                tenant = first.gateway.tenant()
                check_equal(f"{cap.name}: the refusal at the limit", cap.attempt(tenant, cap.limit), None)
                if cap.words not in (refusal := cap.attempt(tenant, cap.limit + 1) or ""):
                    raise WrongAnswer(f"{cap.name}: past the limit, the refusal was {refusal!r}")
                print(f"{cap.name}: {cap.limit:,}", flush=True)
    return measured(
        {"Limits tried at their value and past it": len(_CAPS)}, {NAMES[context.kind]: server.version}
    )
