"""Aggregates that are malformed or past a limit of shape."""

import pytest

from testkit.gateways import event
from testkit.model_aggregates import AGGREGATE, COUNT, rows

HOURLY = {"field": "STARTED_AT", "bucket": "HOUR"}
LIMITS = {
    "groupBy": (8, {"field": "WORKFLOW_ID"}),
    "measures": (16, {"op": "AVG", "field": "EVENT_COUNT"}),
    "having": (32, {"measure": 0, "int": {"gte": 1}}),
    "orderBy": (16, {"measure": 0}),
}


def test_a_query_at_every_limit_is_answered(tenant):
    tenant.ingest(event("a"))

    answer = tenant.query(AGGREGATE, **{name: [entry] * most for name, (most, entry) in LIMITS.items()})

    assert rows(answer["aggregate"]) == [("a",) * 8 + (1.0,) * 16]


@pytest.mark.parametrize("argument", LIMITS)
def test_one_entry_past_a_limit_is_refused(sqlite_tenant, argument):
    most, entry = LIMITS[argument]

    error = sqlite_tenant.error(AGGREGATE, **{"measures": [COUNT], argument: [entry] * (most + 1)})

    assert (error["code"], error["field"]) == ("INVALID_QUERY", argument)
    assert f"the limit is {most}" in error["message"]


def test_an_answer_spans_at_most_256_namespaces(sqlite_gateway):
    tenant, names = sqlite_gateway.tenant("*"), [f"unwritten-{number}" for number in range(257)]

    assert rows(tenant.query(AGGREGATE, measures=[COUNT], namespaces=names[:256])["aggregate"]) == [(0,)]
    assert tenant.error(AGGREGATE, measures=[COUNT], namespaces=names)["code"] == "INVALID_QUERY"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"first": 1001}, "0 to 1000"),
        ({"query": "ORDER BY StartedAt"}, "use orderBy"),
        ({"groupBy": [{}]}, "either field or attribute"),
        ({"groupBy": [{"attribute": "Unknown"}]}, "Unknown"),
        ({"groupBy": [{"field": "STATUS", "bucket": "DAY"}]}, "not a time"),
        ({"groupBy": [{"field": "STARTED_AT", "fillGaps": True}]}, "need a bucket"),
        ({"groupBy": [HOURLY | {"timeZone": "Europe/Pariss"}]}, 'Did you mean "Europe/Paris"'),
        ({"groupBy": [HOURLY | {"timeZone": ""}]}, "not an IANA time zone"),
        ({"groupBy": [HOURLY | {"fillGaps": True}] * 2}, "Only one dimension"),
        ({"measures": [{"op": "SUM"}]}, "needs a field"),
        ({"measures": [{"op": "SUM", "field": "STATUS"}]}, "SUM takes int, double"),
        ({"measures": [{"op": "COUNT", "field": "STATUS"}]}, "takes no field"),
        ({"measures": [{"op": "RATIO"}]}, "needs a where"),
        ({"measures": [{"op": "PERCENTILE", "field": "DURATION_MS"}]}, "needs a percentile"),
        ({"measures": [{"op": "PERCENTILE", "field": "DURATION_MS", "percentile": 100.1}]}, "0 to 100"),
        ({"having": [{"measure": 1, "int": {"gt": 0}}]}, "counted from 0"),
        ({"having": [{"measure": 0}]}, "needs a test"),
        ({"having": [{"measure": 0, "datetime": {"gt": "2026-01-01T00:00:00Z"}}]}, "of type int"),
        ({"orderBy": [{"dimension": -1}]}, "counted from 0"),
        ({"orderBy": [{"dimension": 0, "measure": 0}]}, "either measure or dimension"),
    ],
)
def test_a_mistake_is_explained(sqlite_tenant, arguments, words):
    error = sqlite_tenant.error(AGGREGATE, **{"measures": [COUNT]} | arguments)

    assert error["code"] == "INVALID_QUERY"
    assert words in error["message"]


def test_a_cursor_belongs_to_its_query(sqlite_tenant):
    sqlite_tenant.ingest(event("a"), event("b"))
    asked = {"measures": [COUNT], "groupBy": [{"field": "WORKFLOW_ID"}], "first": 1}
    after = sqlite_tenant.query(AGGREGATE, **asked)["aggregate"]["pageInfo"]["endCursor"]

    assert rows(sqlite_tenant.query(AGGREGATE, **asked, after=after)["aggregate"]) == [("b", 1)]
    assert sqlite_tenant.error(AGGREGATE, **asked, after=after, query="IsRoot")["code"] == "INVALID_QUERY"
