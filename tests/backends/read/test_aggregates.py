"""What each measure gives at its edges, and the questions that people ask on call."""

import math
import sys
from dataclasses import replace
from random import Random

import pytest

from testkit import stores
from testkit.gateways import event, settings_for
from testkit.model import instant
from testkit.model_aggregates import AGGREGATE, COUNT, aggregate, rows, with_budget

BY_TYPE = [{"field": "WORKFLOW_TYPE"}]
LARGEST = sys.float_info.max


def of_amount(op, **members):
    return {"op": op, "attribute": "Amount", **members}


def percentiles(*wanted):
    return [of_amount("PERCENTILE", percentile=percentile) for percentile in wanted]


def hold(tenant, type, **amounts):
    """Stores one execution for each amount, with its keyword as the workflow type."""
    tenant.register(Amount=type)
    tenant.ingest(
        *(
            event(f"{name}-{number}", workflow_type=name, attributes={"Amount": amount})
            for name, listed in amounts.items()
            for number, amount in enumerate(listed)
        )
    )
    return tenant


def over(*tenants):
    """A caller whose token grants them all, and their namespaces."""
    names = [tenant.namespace for tenant in tenants]
    return replace(tenants[0], token=tenants[0].gateway.token(*names)), names


def run(name, start, seconds, **members):
    started = instant(start).timestamp()
    closed = int(started + seconds) * 1000
    return event(name, at=closed, started_at=start, status="completed", **members)


def test_an_integer_sum_is_exact_to_64_bits_and_an_error_past_them(tenant):
    top, bottom = 2**63 - 1, -(2**63)
    hold(
        tenant,
        "int",
        up=[top] * 4 + [-top] * 3,
        down=[bottom, bottom, top, 1],
        over=[top, 1],
        under=[bottom, -1],
    )

    found = aggregate(tenant, of_amount("SUM"), groupBy=BY_TYPE, query="WorkflowType IN (up, down)")

    assert found == [("down", bottom), ("up", top)]
    for name, mean in (("over", 2.0**62), ("under", -(2.0**62))):
        error = tenant.error(AGGREGATE, measures=[of_amount("SUM")], query=f"WorkflowType = {name}")
        assert (error["code"], "64 bits" in error["message"]) == ("INVALID_QUERY", True)
        assert aggregate(tenant, of_amount("AVG"), query=f"WorkflowType = {name}") == [(mean,)]


def test_a_sum_of_doubles_that_is_not_finite_is_an_error(tenant):
    hold(tenant, "double", over=[LARGEST] * 2, back=[2.0**1023] * 3 + [-(2.0**1023)] * 3 + [0.5])

    error = tenant.error(AGGREGATE, measures=[of_amount("SUM")], query="WorkflowType = over")

    assert (error["code"], "not finite" in error["message"]) == ("INVALID_QUERY", True)
    assert aggregate(tenant, of_amount("AVG"), query="WorkflowType = over") == [(LARGEST,)]
    assert aggregate(tenant, of_amount("SUM"), query="WorkflowType = back") == [(0.5,)]


def test_a_sum_of_ordinary_doubles_is_correctly_rounded(tenant):
    random = Random(1)
    amounts = {
        "costs": [random.uniform(0, 0.0004) for _ in range(100)],
        "prices": [round(random.uniform(-50, 5_000), 2) for _ in range(100)],
        "sizes": [random.uniform(1e12, 1e15) for _ in range(100)],
        "tenths": [0.1] * 10,
    }
    hold(tenant, "double", **amounts)

    found = aggregate(tenant, of_amount("SUM"), groupBy=BY_TYPE)

    assert found == [(name, math.fsum(listed)) for name, listed in amounts.items()]


def test_a_percentile_is_the_value_of_the_nearest_rank(tenant):
    hold(tenant, "int", one=[7], spread=range(1, 1001), ties=[1] * 9 + [2])

    assert aggregate(tenant, *percentiles(0, 0.1, 0.11, 7, 90, 90.01, 99.9, 100), groupBy=BY_TYPE) == [
        ("one", *[7] * 8),
        ("spread", 1, 1, 2, 70, 900, 901, 999, 1000),
        ("ties", 1, 1, 1, 1, 1, 2, 2, 2),
    ]


def test_a_percentile_over_namespaces_that_are_nothing_alike_is_exact(gateway):
    low, high = range(300), range(10_000, 10_100)
    caller, names = over(hold(gateway.tenant(), "int", a=low), hold(gateway.tenant(), "int", a=high))

    found = aggregate(caller, *percentiles(1, 50, 75, 75.1, 99), of_amount("AVG"), namespaces=names)

    assert found == [(3, 199, 299, 10_000, 10_095, (sum(low) + sum(high)) / 400)]
    assert aggregate(caller, COUNT, groupBy=[{"field": "NAMESPACE"}], namespaces=names) == sorted(
        zip(names, (300, 100), strict=True)
    )


def test_distinct_counts_are_exact_while_they_fit_and_then_marked_estimates(gateway):
    tenants = [gateway.tenant(), gateway.tenant()]
    for tenant, first in zip(tenants, (0, 1_000), strict=True):
        many = [[f"{first + 250 * run + n:0100}" for n in range(250)] for run in range(12)]
        hold(tenant, "keyword_list", few=[[f"{n:0200}" for n in range(128)]], many=many)
    caller, names = over(*tenants)
    asked = {"measures": [COUNT, of_amount("COUNT_DISTINCT")], "groupBy": BY_TYPE, "namespaces": names}

    exact = caller.query(AGGREGATE, **asked)["aggregate"]
    tight = with_budget(caller, {"max_state_bytes": 300_000}, AGGREGATE, **asked)["data"]["aggregate"]

    assert rows(exact) == [("few", 2, 128), ("many", 24, 4_000)]
    assert [node["estimated"] for node in exact["nodes"]] == [[], []]
    assert rows(tight) == [("few", 2, 128), ("many", 24, pytest.approx(4_000, rel=3 * 0.008125))]
    assert [node["estimated"] for node in tight["nodes"]] == [[], [1]]

    blind = with_budget(caller, {"max_state_bytes": 300_000}, AGGREGATE.replace("estimated", ""), **asked)
    assert blind["data"] == {"aggregate": None}
    assert "Select the groups' `estimated`" in blind["errors"][0]["message"]


def test_namespaces_that_type_an_attribute_differently_are_not_merged(sqlite_gateway):
    caller, names = over(*(hold(sqlite_gateway.tenant(), type, a=[1]) for type in ("int", "double")))

    assert caller.error(AGGREGATE, measures=[of_amount("SUM")], namespaces=names)["field"] == "namespaces"


def test_unparseable_values_take_no_part_and_missing_ones_group_under_null(tenant):
    hold(tenant, "int", a=[1, 1, 4, "many", None])

    grouped = tenant.query(AGGREGATE, measures=[COUNT], groupBy=[{"attribute": "Amount"}])["aggregate"]

    assert rows(grouped) == [(None, 1), (1, 2), (4, 1)]
    assert grouped["degraded"] == [{"key": "Amount", "staleCount": "0", "unparseableCount": "1"}]
    assert aggregate(tenant, COUNT, of_amount("AVG"), of_amount("COUNT_DISTINCT")) == [(5, 2.0, 2)]


@pytest.mark.parametrize("fillers", [{}, stores.POOL_FILLERS], ids=["column", "side table"])
def test_stale_values_take_no_part_and_are_counted(tmp_path, fillers):
    settings = settings_for(f"sqlite:///{tmp_path / 'runglass.db'}")
    with stores.gateway_that_leaves_values_stale(settings) as gateway:
        tenant = gateway.tenant()
        tenant.register(**fillers)
        hold(tenant, "datetime", old=[5, 6, None])
        with stores.opened(settings, tenant.namespace) as store:
            store.declare("Amount", "int")
        tenant.ingest(event("new", attributes={"Amount": 7}))

        grouped = tenant.query(AGGREGATE, measures=[COUNT], groupBy=[{"attribute": "Amount"}])["aggregate"]

        assert rows(grouped) == [(None, 1), (7, 1)]
        assert grouped["degraded"] == [{"key": "Amount", "staleCount": "2", "unparseableCount": "0"}]
        assert aggregate(tenant, COUNT, of_amount("SUM"), *percentiles(0)) == [(4, 7, 7)]


def test_an_empty_namespace_has_one_empty_group_or_none(tenant):
    measures = [COUNT, {"op": "RATIO", "query": "IsRoot"}, {"op": "SUM", "field": "DURATION_MS"}]

    assert aggregate(tenant, *measures) == [(0, None, None)]
    assert aggregate(tenant, *measures, groupBy=BY_TYPE) == []


def test_having_tests_doubles_and_times_and_never_matches_a_missing_value(sqlite_tenant):
    sqlite_tenant.ingest(
        run("a", "2026-11-14T10:00:00Z", 1, workflow_type="a"),
        run("b", "2026-11-14T11:00:00Z", 3, workflow_type="b"),
        event("c", workflow_type="c"),
    )
    measures = [{"op": "AVG", "field": "DURATION_MS"}, {"op": "MAX", "field": "STARTED_AT"}]

    for having, kept in (
        ({"measure": 0, "double": {"gt": 1000.5}}, ["b"]),
        ({"measure": 0, "double": {"notIn": [3000]}}, ["a"]),
        ({"measure": 0, "double": {"exists": False}}, ["c"]),
        ({"measure": 1, "datetime": {"lt": "2026-11-14T11:00:00Z"}}, ["a"]),
    ):
        assert [
            row[0] for row in aggregate(sqlite_tenant, *measures, groupBy=BY_TYPE, having=[having])
        ] == kept


def test_duration_percentiles_pass_over_an_open_run(sqlite_tenant):
    sqlite_tenant.ingest(event("open"), *(run(f"run-{n}", "2026-11-14T10:00:00Z", n) for n in range(1, 101)))
    measures = [{"op": "PERCENTILE", "field": "DURATION_MS", "percentile": each} for each in (50, 95)]

    assert aggregate(sqlite_tenant, COUNT | {"query": "IsTerminal"}, *measures) == [(100, 50_000, 95_000)]


def test_the_share_of_closed_runs_that_succeeded_is_given_by_tag(sqlite_tenant):
    sqlite_tenant.register(Tags="keyword_list")
    statuses = enumerate(("completed", "completed", "completed", "failed", "running"))
    sqlite_tenant.ingest(
        *(event(str(n), status=status, attributes={"Tags": ["eu"]}) for n, status in statuses)
    )
    succeeded = {"op": "RATIO", "query": "Status = completed"}

    found = aggregate(sqlite_tenant, succeeded, groupBy=[{"attribute": "Tags"}], query="IsTerminal")

    assert found == [("eu", 0.75)]


def test_an_hourly_mean_shows_the_hour_with_no_runs(sqlite_tenant):
    runs = (("10:05", 10), ("10:50", 20), ("12:00", 60))
    sqlite_tenant.ingest(*(run(at, f"2026-11-14T{at}:00Z", seconds) for at, seconds in runs))
    hourly = {"field": "STARTED_AT", "bucket": "HOUR", "fillGaps": True}

    found = aggregate(sqlite_tenant, {"op": "AVG", "field": "DURATION_MS"}, groupBy=[hourly])

    assert [(hour.hour, mean) for hour, mean in found] == [(10, 15_000), (11, None), (12, 60_000)]


def test_counts_by_type_and_status_take_one_request(sqlite_tenant):
    runs = enumerate((("A", "running"), ("A", "running"), ("A", "failed"), ("B", "failed")))
    sqlite_tenant.ingest(*(event(str(n), workflow_type=type, status=status) for n, (type, status) in runs))

    found = aggregate(sqlite_tenant, COUNT, groupBy=[*BY_TYPE, {"field": "STATUS"}])

    assert found == [("A", "FAILED", 1), ("A", "RUNNING", 2), ("B", "FAILED", 1)]


def test_a_group_too_large_to_list_gets_its_percentile_by_ranks(tenant, monkeypatch):
    for dialect in ("sqlite", "mysql.dialect"):
        monkeypatch.setattr(f"runglass.backends.dialects.{dialect}.MOST_LISTED", 5)
    tenant.ingest(
        *(event(f"run-{n}", run_number=n, task_queue="small" if n < 3 else "large") for n in range(13))
    )

    groups = tenant.query(
        """{ aggregate(
            groupBy: {field: TASK_QUEUE}, measures: {op: PERCENTILE, field: RUN_NUMBER, percentile: 50}
        ) { nodes { values { text } } } }"""
    )["aggregate"]["nodes"]

    assert [group["values"][0]["text"] for group in groups] == ["7", "1"]


@pytest.mark.parametrize("direction", ["ASC", "DESC"])
def test_the_top_groups_by_count_keep_their_ties_in_order(tenant, direction):
    sizes = dict(zip("abcdefg", (2, 1, 3, 2, 1, 3, 2), strict=True))
    tenant.ingest(
        *(event(f"{type}{n}", task_queue=type) for type, size in sizes.items() for n in range(size))
    )
    query = {
        "groupBy": [{"field": "TASK_QUEUE"}],
        "measures": [COUNT, {"op": "COUNT_DISTINCT", "field": "EXECUTION_ID"}],
        "orderBy": [{"measure": 0, "direction": direction}],
    }
    expected = sorted(sizes.items(), key=lambda each: each[1], reverse=direction == "DESC")

    for first in range(8):
        page = tenant.query(AGGREGATE, **query, first=first)["aggregate"]

        assert rows(page) == [(type, size, size) for type, size in expected[:first]]
        assert page["pageInfo"]["hasNextPage"] == (first < 7)
