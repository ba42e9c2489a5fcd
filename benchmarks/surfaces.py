"""Scans through the shims and the command line, and some that are unlike the twelve questions."""

import subprocess
from collections.abc import Callable
from functools import partial

import httpx2

from testkit.figures import Figure, race

from .databases import Bench
from .dataset import NAMESPACE
from .gateways import Client, Release
from .programs import clean_environment

_GROUPS = "{ nodes { keys { text } values { text } } }"
_GRAPHQL = {
    "A newest page that most runs match, on no index": 'executions(query: "Duration > 1s") { nodes { id } }',
    "The slowest steps": 'steps(query: "ORDER BY Duration DESC") { nodes { name execution { workflowId } } }',
    "Runs by hour in a time zone, and status": "aggregate(measures: {op: COUNT}, first: 1000, groupBy: "
    f'[{{field: STARTED_AT, bucket: HOUR, timeZone: "Europe/Paris"}}, {{field: STATUS}}]) {_GROUPS}',
    "Distinct customers by type": "aggregate(groupBy: {field: WORKFLOW_TYPE}, "
    f'measures: {{op: COUNT_DISTINCT, attribute: "Customer"}}) {_GROUPS}',
    "The 10 of 20,000 customers with the highest p95": "aggregate(first: 10, "
    'groupBy: {attribute: "Customer"}, measures: {op: PERCENTILE, field: DURATION_MS, percentile: 95}, '
    f"orderBy: {{measure: 0, direction: DESC}}) {_GROUPS}",
    "`compare` of the failed runs": 'compare(selection: "Status = failed") { differences { query } }',
}
_HOPSKIP = {
    "filters": [{"column": "Priority", "op": ">", "value": 8}],
    "orders": [{"column": "Amount", "order": "descending"}],
    "limit": 50,
}
_DURABLE_WORKFLOW = {"X-Durable-Workflow-Control-Plane-Version": "2", "X-Namespace": NAMESPACE}


def surfaces(bench: Bench, client: Client) -> list[Figure]:
    url = f"http://127.0.0.1:{client.port}"
    variables = {"RUNGLASS_URL": url, "RUNGLASS_TOKEN": client.authorization.removeprefix("Bearer ")}

    def command(*arguments: str) -> None:
        environment = clean_environment() | variables
        subprocess.run(
            [*Release().command, *arguments], env=environment, check=True, stdout=subprocess.DEVNULL
        )

    with httpx2.Client(
        base_url=url, headers={"Authorization": client.authorization}, trust_env=False
    ) as http:

        def rest(method: str, path: str, **options: object) -> Callable[[], object]:
            return lambda: http.request(method, path, **options).raise_for_status()

        calls: dict[str, Callable[[], object]] = {
            **{work: partial(client.query, f"{{ {field} }}", {}) for work, field in _GRAPHQL.items()},
            "Hopskip: a filter, sorted by an attribute": rest(
                "POST", "/api/workflows/query", json={"namespace": NAMESPACE, "query": _HOPSKIP}
            ),
            "Durable Workflow: a plain search": rest(
                "GET", "/api/workflows?query=abc12", headers=_DURABLE_WORKFLOW
            ),
            "NoETL: a page of executions": rest("GET", "/api/ehdb/executions?status=FAILED"),
            "`runglass aggregate --by WorkflowType`, with its start": partial(
                command, "aggregate", "--by=WorkflowType"
            ),
        }
        return [
            Figure(work, "ms", race({work: lambda call: call()}, [call], bench.seconds(1))[work])
            for work, call in calls.items()
        ]
