"""Questions that scan the realistic runs, in GraphQL and in SQL over the peers' plain tables."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

from .gateways import Json

_GROUPS = "nodes { keys { text } values { number } }"
_FAILED = '{op: RATIO, query: "Status = failed"}'
_FAILED_SQL = "count(*) FILTER (WHERE status = 'FAILED')::float8 / count(*)"
_P95 = "{op: PERCENTILE, field: DURATION_MS, percentile: 95}"
_P95_SQL = "percentile_disc(0.95) WITHIN GROUP (ORDER BY duration_ms)"
_ROW = "workflowId workflowType status durationMs"
_ROW_SQL = "workflow_id, type, status, duration_ms::text"


class Question(NamedTuple):
    work: str
    field: str
    sql: str
    sql_in_store: str | None = None  # where that differs on the views that `peers.py` puts over a store

    @property
    def document(self) -> str:
        return f"{{ {self.field} }}"


def _groups(by: str, measures: str, more: str = "first: 1000", field: str = "aggregate") -> str:
    return f"{field}(groupBy: [{by}], measures: [{measures}], {more}) {{ {_GROUPS} }}"


def _total(query: str) -> str:
    return f'aggregate(query: "{query}", measures: {{op: COUNT}}) {{ {_GROUPS} }}'


ORDINARY = [
    Question(
        "Count by type and status",
        _groups("{field: WORKFLOW_TYPE}, {field: STATUS}", "{op: COUNT}"),
        "SELECT type, status, count(*) FROM runs GROUP BY 1, 2 ORDER BY 1, 2",
    ),
    Question(
        "Failure rate and p95 by day and type",
        _groups("{field: STARTED_AT, bucket: DAY}, {field: WORKFLOW_TYPE}", f"{_FAILED}, {_P95}"),
        f"SELECT started_ms - started_ms % 86400000, type, {_FAILED_SQL}, {_P95_SQL} FROM runs "
        "GROUP BY 1, 2 ORDER BY 1, 2",
    ),
    Question(
        "The 20 customers with most failures",
        _groups(
            '{attribute: "Customer"}',
            "{op: COUNT}",
            'query: "Status = failed", orderBy: {measure: 0, direction: DESC}, first: 20',
        ),
        "SELECT customer, count(*) FROM runs WHERE status = 'FAILED' GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 20",
    ),
    Question(
        "Failure rate by label (a list)",
        _groups('{attribute: "Labels"}', _FAILED),
        f"SELECT label, {_FAILED_SQL} FROM (SELECT status, unnest(labels) AS label FROM runs) each_label "
        "GROUP BY 1 ORDER BY 1",
        f"SELECT label, {_FAILED_SQL} FROM runs JOIN labels USING (number) GROUP BY 1 ORDER BY 1",
    ),
    Question(
        "The 50 slowest runs",
        f'executions(query: "ORDER BY Duration DESC") {{ nodes {{ {_ROW} }} }}',
        f"SELECT {_ROW_SQL} FROM runs ORDER BY runs.duration_ms DESC NULLS LAST, started_ms DESC LIMIT 50",
    ),
    Question(
        "Workflow id contains",
        f'executions(query: "WorkflowId CONTAINS abc12") {{ nodes {{ {_ROW} }} }}',
        f"SELECT {_ROW_SQL} FROM runs WHERE workflow_id LIKE '%abc12%' ORDER BY started_ms DESC LIMIT 50",
    ),
    Question(
        "Count with two attribute tests",
        _total("Region = eu AND Priority >= 8"),
        "SELECT count(*) FROM runs WHERE region = 'eu' AND priority >= 8",
    ),
]
FURTHER = [
    Question(
        "Failure rate by an attribute outside the pool",
        _groups('{attribute: "Channel"}', _FAILED),
        f"SELECT channel, {_FAILED_SQL} FROM runs GROUP BY 1 ORDER BY 1",
        f"SELECT channel, {_FAILED_SQL} FROM runs JOIN channels USING (number) GROUP BY 1 ORDER BY 1",
    ),
    Question(
        "Count of a word search",
        _total("Note MATCHES glass"),
        "SELECT count(*) FROM runs WHERE note LIKE '%glass%'",
    ),
    Question(
        "p95 of each step",
        _groups("{field: NAME}", _P95, field="aggregateSteps"),
        f"SELECT name, {_P95_SQL} FROM steps GROUP BY 1 ORDER BY 1",
    ),
    Question(
        "Failed steps by error type and region",
        _groups(
            '{field: ERROR_TYPE}, {attribute: "Region"}',
            "{op: COUNT}",
            'query: "Status = failed"',
            "aggregateSteps",
        ),
        "SELECT error_type, region, count(*) FROM steps JOIN runs USING (number) "
        "WHERE steps.status = 'FAILED' GROUP BY 1, 2 ORDER BY 1, 2",
    ),
    Question(
        "Count of runs with a slow step",
        _total("HAS STEP (Name = activity_3 AND Duration > 30s)"),
        "SELECT count(*) FROM runs WHERE number IN "
        "(SELECT number FROM steps WHERE name = 'activity_3' AND duration_ms > 30000)",
    ),
]


def rows_of(answer: Json) -> list[Sequence[Any]]:
    """Gives our answer in the form of the SQL's."""
    return [
        (*(_key(each["text"]) for each in node["keys"]), *(each["number"] for each in node["values"]))
        if "keys" in node
        else tuple(node.values())
        for node in answer["nodes"]
    ]


def _key(text: str) -> str | int:
    return int(datetime.fromisoformat(text).timestamp()) * 1_000 if text.endswith("Z") else text
