"""The text language as GraphQL's `query` argument."""

import re

import httpx2
import pytest

from runglass.core import instants
from testkit.docs import ROOT
from testkit.gateways import event, wait_until

PAGE = """query ($query: String, $first: Int! = 50, $after: String) {
    executions(query: $query, first: $first, after: $after) { nodes { workflowId } pageInfo { endCursor } }
}"""
MANUAL = (ROOT / "docs" / "query-language.md").read_text(encoding="utf-8")
EXAMPLES = "".join(re.findall(r"```query\n(.*?)```", MANUAL, re.DOTALL)).splitlines()
STEP_EXAMPLES = "".join(re.findall(r"```step-query\n(.*?)```", MANUAL, re.DOTALL)).splitlines()


def ids(page):
    return "".join(node["workflowId"] for node in page["executions"]["nodes"])


def test_text_selects_and_orders_executions(tenant):
    tenant.register(Items="int", Labels="keyword_list")
    tenant.ingest(
        event("a", at="2020-01-01T00:00:00Z", attributes={"Items": 3, "Labels": ["red"], "Via": "web"}),
        event("a", 2, at="2020-01-01T00:10:00Z", status="failed"),
        event("b", at="2020-01-02T00:00:00Z", attributes={"Items": 7, "Labels": ["blue"]}),
        event("b", 2, at="2020-01-02T00:00:01Z", status="cancelled"),
        event("c", at="2020-01-03T00:00:00Z", parent_workflow_id="a"),
    )
    expected = {
        "": "cba",
        "Status = failed": "a",
        "ExecutionStatus IN ('Canceled', 'Running')": "cb",
        "NOT (Items > 5 OR NOT IsRoot)": "a",
        "Items NOT BETWEEN 1 AND 3": "b",
        "Items IS NULL OR Duration >= 10m": "ca",
        "Labels NOT IN (red)": "cb",
        "Labels NOT CONTAINS red": "b",
        "`Via` = web": "a",
        "StartTime BETWEEN 2020-01-02 AND now - 1h ORDER BY StartTime": "bc",
        "ORDER BY Items DESC": "bac",
    }
    assert {query: ids(tenant.query(PAGE, query=query)) for query in expected} == expected


def test_a_list_is_empty_if_it_has_no_member_or_is_missing(tenant):
    tenant.register(Labels="keyword_list", Empty="int")
    held = {"a": {"Labels": ["red", "blue"]}, "b": {"Labels": [], "Empty": 1}, "c": {}, "d": {"Labels": [""]}}
    tenant.ingest(*(event(id, at=ord(id), attributes=each) for id, each in held.items()))
    expected = {
        "Labels IS EMPTY": "cb",
        "Labels is not empty": "da",
        "NOT (Labels IS EMPTY) AND Labels != red": "d",
        "Labels IS EMPTY AND Empty = 1": "b",
    }

    assert {query: ids(tenant.query(PAGE, query=query)) for query in expected} == expected
    assert "Only a keyword list" in tenant.error(PAGE, query="Empty IS EMPTY")["message"]


def test_a_mistake_reaches_the_caller_with_its_position(sqlite_tenant):
    error = sqlite_tenant.error(PAGE, query="IsRoot AND Staus = failed")
    assert (error["code"], error["field"], error["position"]) == ("INVALID_QUERY", "query", 11)
    assert "position 11" in error["message"]
    assert 'Did you mean "Status"?' in error["message"]


def test_a_cursor_keeps_the_now_of_its_first_page(sqlite_tenant):
    query = "StartedAt <= now ORDER BY StartedAt"
    sqlite_tenant.ingest(event("a", at="2020-01-01T00:00:00Z"), event("b", at="2020-01-02T00:00:00Z"))
    first = sqlite_tenant.query(PAGE, query=query, first=1)
    sqlite_tenant.ingest(event("c", at=instants.format_instant(instants.now() + 1_000)))
    wait_until(lambda: ids(sqlite_tenant.query(PAGE, query=query)) == "abc")

    rest = sqlite_tenant.query(PAGE, query=query, after=first["executions"]["pageInfo"]["endCursor"])
    assert (ids(first), ids(rest)) == ("a", "b")


@pytest.mark.parametrize("query", EXAMPLES + STEP_EXAMPLES)
def test_the_manuals_examples_find_something_in_the_demo(demo, query):
    field = "steps" if query in STEP_EXAMPLES else "executions"
    document = f"query ($query: String) {{ found: {field}(query: $query) {{ totalCount }} }}"
    answer = httpx2.post(
        f"{demo.url}/graphql",
        json={"query": document, "variables": {"query": query}},
        headers={"Authorization": f"Bearer {demo.token}"},
        trust_env=False,
    ).json()
    assert "errors" not in answer, answer["errors"]
    assert answer["data"]["found"]["totalCount"] != "0"


def test_the_checkers_refusals_give_their_position_too(sqlite_tenant):
    sqlite_tenant.register(Items="int", Labels="keyword_list")
    groups = "query ($query: String) { aggregate(query: $query, measures: {op: COUNT}) { __typename } }"
    for document, marked in (
        (PAGE, "IsRoot AND ^Items CONTAINS 1"),
        (PAGE, "ORDER BY Items, ^Labels"),
        (PAGE, "ORDER BY ^`Unregistered`"),
        (PAGE, f"ORDER BY {'Id, ' * 16}^Items"),
        (PAGE, f"{'Items = 1 OR ' * 256}^Items = 2"),
        (PAGE, f"Items IN ({'1,' * 999}1) OR " * 10 + "^Items = 2"),
        (
            PAGE,
            f"{'IsRoot AND (IsRoot OR (' * 8}^Items = 1 AND IsRoot{'))' * 8}".replace("IsRoot", "Items = 0"),
        ),
        (groups, "IsRoot ORDER BY ^Items"),
    ):
        error = sqlite_tenant.error(document, query=marked.replace("^", ""))
        assert error["position"] == marked.index("^")
        assert f"position {error['position']}." in error["message"]


def test_text_may_have_exactly_the_stated_number_of_conditions(sqlite_tenant):
    sqlite_tenant.ingest(event("a"))
    most = " OR ".join(["IsRoot"] * 256)

    assert ids(sqlite_tenant.query(PAGE, query=most)) == "a"
    assert "more than 256 conditions" in sqlite_tenant.error(PAGE, query=f"{most} OR IsRoot")["message"]


def test_the_texts_of_an_aggregate_share_the_limit_on_characters(sqlite_tenant):
    document = """query ($one: String, $other: String) {
        aggregate(query: $one, measures: [{op: COUNT, query: $other}]) { nodes { values { number } } } }"""
    half = "IsRoot".ljust(32_768)

    sqlite_tenant.query(document, one=half, other=half)
    assert "of text in all" in sqlite_tenant.error(document, one=half, other=f"{half} ")["message"]
