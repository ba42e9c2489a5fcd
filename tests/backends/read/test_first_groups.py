"""The first page of groups, which a single shard picks in SQL, and the pages after it."""

import operator
from random import Random

import pytest

from testkit.gateways import event
from testkit.model_aggregates import AGGREGATE, COUNT, aggregate, rows, with_budget

BY_QUEUE = [{"field": "TASK_QUEUE"}]
MEASURES = [
    COUNT,
    {"op": "RATIO", "query": "Status = failed"},
    {"op": "PERCENTILE", "attribute": "Size", "percentile": 50},
    {"op": "MAX", "attribute": "Price"},
    {"op": "COUNT_DISTINCT", "attribute": "Size"},
    {"op": "AVG", "attribute": "Size"},
    {"op": "MIN", "field": "WORKFLOW_ID"},
]
TESTS = {
    "gt": operator.gt,
    "lte": operator.le,
    "eq": operator.eq,
    "ne": operator.ne,
    "in": lambda value, listed: value in listed,
    "notIn": lambda value, listed: value not in listed,
}


@pytest.fixture(scope="module")
def stocked(gateway):
    """A tenant with 30 small groups, and those groups in the order of their keys."""
    tenant, random = gateway.tenant(), Random(5)
    queues = [None, *(f"{letter}{n}" for letter in "aZé" for n in range(10))]
    tenant.register(Size="int", Price="double")

    def run(number):
        attributes = {"Size": random.choice((1, 2, 3, 2**53 + 1)), "Price": random.choice((0.1, 0.3, -2.5))}
        return event(
            f"{random.choice('aZé')}{number}",
            status=random.choice(("failed", "completed")),
            task_queue=random.choice(queues),
            attributes=attributes if random.random() < 0.7 else {},
        )

    tenant.ingest(*map(run, range(80)))
    return tenant, aggregate(tenant, *MEASURES, groupBy=BY_QUEUE)


def check_pages(tenant, expected, **query):
    after = None
    for start in (0, 2):
        page = tenant.query(AGGREGATE, measures=MEASURES, groupBy=BY_QUEUE, first=2, after=after, **query)
        assert rows(page["aggregate"]) == expected[start : start + 2], query
        has_more, after = page["aggregate"]["pageInfo"].values()
        assert has_more == (len(expected) > start + 2), query
        if not has_more:
            break


@pytest.mark.parametrize("direction", ["ASC", "DESC"])
def test_each_measure_orders_the_groups(stocked, direction):
    tenant, groups = stocked
    for at in range(len(MEASURES)):
        expected = sorted(
            groups, key=lambda row: (row[1 + at] is not None, row[1 + at]), reverse=direction == "DESC"
        )
        check_pages(tenant, expected, orderBy=[{"measure": at, "direction": direction}])


@pytest.mark.parametrize(
    ("at", "kind", "name", "given"),
    [
        (0, "double", "gt", 2.5),
        (0, "int", "in", []),
        (1, "double", "eq", 1 / 3),
        (1, "int", "lte", 0),
        (2, "int", "notIn", [1, 2]),
        (2, "double", "gt", 2.0**53),
        (3, "double", "ne", 0.3),
        (3, "double", "in", [0.1, -2.5]),
        (4, "int", "gt", 100),
    ],
)
def test_having_compares_exactly(stocked, at, kind, name, given):
    tenant, groups = stocked
    expected = [row for row in groups if row[1 + at] is not None and TESTS[name](row[1 + at], given)]

    check_pages(tenant, expected, having=[{"measure": at, kind: {name: given}}])


def test_the_cost_counts_the_groups_that_are_not_returned(stocked):
    tenant, groups = stocked
    query = {
        "measures": [COUNT],
        "groupBy": BY_QUEUE,
        "having": [{"measure": 0, "int": {"gt": 99}}],
        "first": 1,
    }

    cost = with_budget(tenant, {}, AGGREGATE, **query)["extensions"]["cost"]
    refusal = with_budget(tenant, {"max_groups": len(groups) - 1}, AGGREGATE, **query)

    assert (cost["groups"], cost["rows_scanned"]) == (str(len(groups)), "80")
    assert refusal["extensions"]["cost"]["bound_hit"] == "max_groups"


@pytest.mark.parametrize(("type", "amount"), [("int", 2**62), ("double", 1e308)])
def test_a_sum_that_overflows_is_refused_even_if_its_group_is_not_on_the_page(tenant, type, amount):
    tenant.register(Amount=type)
    tenant.ingest(
        *(event(f"w{n}", task_queue=f"q{min(n, 4)}", attributes={"Amount": amount}) for n in range(6))
    )

    error = tenant.error(
        AGGREGATE, measures=[{"op": "SUM", "attribute": "Amount"}], groupBy=BY_QUEUE, first=1
    )

    assert error["message"].startswith("The SUM of measure 0")


def test_groups_too_large_for_the_databases_percentile_are_ordered_by_theirs(tenant, monkeypatch):
    for dialect in ("sqlite", "mysql.dialect"):
        monkeypatch.setattr(f"runglass.backends.dialects.{dialect}.MOST_LISTED", 1)
    tenant.ingest(*(event(f"w{n}", run_number=n, task_queue=f"q{n // 2}") for n in range(11)))
    median = {"op": "PERCENTILE", "field": "RUN_NUMBER", "percentile": 50}

    found = aggregate(
        tenant, median, groupBy=BY_QUEUE, orderBy=[{"measure": 0, "direction": "DESC"}], first=2
    )

    assert found == [("q5", 10), ("q4", 8)]
