"""Temporal's list and count against ours, both on SQLite and both from Python.

Temporal cannot sort on SQLite: it lists open runs first, then by close time. Ours are by start time.
So each page is checked against the generated runs in that server's own order, and the counts are equal.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from statistics import geometric_mean
from typing import Any

import orjson
from temporalio.api.workflowservice import v1 as service

from testkit.figures import Contenders, Figure, Measured, Spread, check_equal, race

from .databases import Bench
from .dataset import NAMESPACE
from .gateways import Client, Json, gateway
from .programs import find
from .queries import (
    AGGREGATE,
    ANY,
    COUNT,
    FIELDS,
    PAGE_SIZE,
    Condition,
    all_of,
    attribute_is,
    ids_of,
    status_is,
)
from .realistic import CUSTOMERS, REGIONS
from .temporal_server import Temporal, loaded_temporal

# With the attributes, as Temporal always sends them.
_PAGE = f"""query($where: Filter) {{ executions(where: $where, first: {PAGE_SIZE}) {{
    nodes {{ {FIELDS} attributes {{ key raw }} }} pageInfo {{ endCursor }} }} }}"""
_TOTAL = "query($where: Filter) { executions(where: $where, first: 1) { totalCount } }"
_STILL_OPEN = 2**63


def temporal(bench: Bench) -> Measured:
    find("temporal")
    url, file = bench.loaded("small"), bench.workspace / "temporal.db"
    with (
        loaded_temporal(file, bench.dataset) as theirs,
        gateway(url, variables=bench.replica_variables("small-replica")) as ours,
    ):
        bench.await_replica("small-replica")
        lists = list(_lists(bench, ours, theirs))
        counts = [_count_by_status(bench, ours, theirs), _count_of_one(bench, ours, theirs)]
        version = theirs.call("get_system_info", service.GetSystemInfoRequest()).server_version
    means = [
        Spread.of([geometric_mean(getattr(each, side).median for each in lists)])
        for side in ("ours", "theirs")
    ]
    mean = Figure("Geometric mean of the lists", "ms", means[0], "Temporal", means[1], ("at least", 2), True)
    return Measured([*lists, mean, *counts], {"Temporal": version})


def _compare(
    bench: Bench, work: str, contenders: Contenders[Condition], conditions: Sequence[Condition], target: int
) -> Figure:
    times = race(contenders, conditions, bench.seconds(2))
    return Figure(work, "ms", times["ours"], "Temporal", times["theirs"], ("at least", target), True)


def _our_page(ours: Client, condition: Condition) -> Json:
    return ours.query(_PAGE, {"where": condition.where})


def _their_page(theirs: Temporal, condition: Condition) -> Any:
    request = service.ListWorkflowExecutionsRequest(
        namespace=NAMESPACE, page_size=PAGE_SIZE, query=condition.text
    )
    return theirs.call("list_workflow_executions", request).executions


def _their_count(theirs: Temporal, query: str) -> Any:
    request = service.CountWorkflowExecutionsRequest(namespace=NAMESPACE, query=query)
    return theirs.call("count_workflow_executions", request)


def _lists(bench: Bench, ours: Client, theirs: Temporal) -> Iterator[Figure]:
    newest, failed = bench.dataset.newest, status_is("failed")
    in_their_order = sorted(
        newest, key=lambda run: (run.closed_at or _STILL_OPEN, run.started_at), reverse=True
    )
    filters = {
        f"Newest {PAGE_SIZE}": [ANY],
        "Failed": [failed],
        "One customer": [attribute_is("Customer", name) for name in CUSTOMERS[:20]],
        "Status and two attributes": [
            all_of(failed, attribute_is("Region", region), attribute_is("Priority", priority))
            for priority, region in enumerate([*REGIONS] * 2, start=1)
        ],
    }
    contenders = {"ours": partial(_our_page, ours), "theirs": partial(_their_page, theirs)}
    for work, conditions in filters.items():
        for each in conditions:
            check_equal(work, ids_of(_our_page(ours, each)), each.first_of(newest))
            listed = [run.execution.run_id for run in _their_page(theirs, each)]
            check_equal(f"{work}, from Temporal", listed, each.first_of(in_their_order))
        yield _compare(bench, work, contenders, conditions, 1)


def _count_by_status(bench: Bench, ours: Client, theirs: Temporal) -> Figure:
    def our_counts(_: Condition) -> dict[str, int]:
        groups = ours.query(AGGREGATE, {"groupBy": [{"field": "STATUS"}], "measures": [COUNT]})["nodes"]
        return {group["keys"][0]["text"].lower(): group["values"][0]["number"] for group in groups}

    def their_counts(_: Condition) -> dict[str, int]:
        groups = _their_count(theirs, "GROUP BY ExecutionStatus").groups
        return {orjson.loads(group.group_values[0].data): group.count for group in groups}

    work, expected = "Count by status", Counter(run.status for run in bench.dataset.newest)
    check_equal(work, our_counts(ANY), dict(expected))
    spelled = {status.title().replace("_", "").replace("ll", "l"): n for status, n in expected.items()}
    check_equal(f"{work}, from Temporal", their_counts(ANY), spelled)
    return _compare(bench, work, {"ours": our_counts, "theirs": their_counts}, [ANY], 5)


def _count_of_one(bench: Bench, ours: Client, theirs: Temporal) -> Figure:
    contenders = {
        "ours": lambda condition: int(ours.query(_TOTAL, {"where": condition.where})["totalCount"]),
        "theirs": lambda condition: _their_count(theirs, condition.text).count,
    }
    work, conditions = "Count of one region", [attribute_is("Region", region) for region in REGIONS]
    for condition in conditions:
        for count in contenders.values():
            check_equal(work, count(condition), sum(map(condition.holds, bench.dataset.newest)))
    return _compare(bench, work, contenders, conditions, 5)
