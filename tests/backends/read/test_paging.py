import pytest

from runglass.core.limits import MAX_CURSOR_BYTES, MAX_PAGE_SIZE
from testkit.gateways import event
from testkit.listing import pages_of
from testkit.stores import statements_on_runs

PAGE = """query ($where: Filter, $orderBy: [Order!], $first: Int = 2, $after: String) {
    executions(where: $where, orderBy: $orderBy, first: $first, after: $after) {
        edges { cursor node { id: executionId } } pageInfo { hasNextPage endCursor }
    }
}"""
BY_RANK = [{"attribute": "Rank"}]


def fill(tenant):
    """Newest first, and by rank, they go a, b, c, d."""
    tenant.register(Rank="int")
    tenant.ingest(*(event(name, at=9 - rank, attributes={"Rank": rank}) for rank, name in enumerate("abcd")))
    return tenant


@pytest.fixture(scope="module")
def four(gateway):
    return fill(gateway.tenant())


def page(tenant, **variables):
    answer = tenant.query(PAGE, **variables)["executions"]
    return "".join(edge["node"]["id"] for edge in answer["edges"]), answer["pageInfo"]


def cursor(tenant, **variables):
    return page(tenant, **variables)[1]["endCursor"]


def assert_refused(tenant, document=PAGE, **variables):
    refusal = tenant.error(document, **variables)
    assert (refusal["code"], refusal["field"]) == ("INVALID_QUERY", "after")


def test_a_full_last_page_says_that_no_more_follow(four):
    ids, first = page(four)
    assert (ids, first["hasNextPage"]) == ("ab", True)
    ids, second = page(four, after=first["endCursor"])
    assert (ids, second["hasNextPage"]) == ("cd", False)
    assert page(four, after=second["endCursor"]) == ("", {"hasNextPage": False, "endCursor": None})


def test_any_edges_cursor_goes_on_with_any_page_size(four):
    edges = four.query(PAGE, first=4)["executions"]["edges"]

    assert [page(four, after=edge["cursor"], first=3)[0] for edge in edges] == ["bcd", "cd", "d", ""]


def test_page_sizes_run_from_nothing_to_the_limit(four):
    assert page(four, first=0) == ("", {"hasNextPage": True, "endCursor": None})
    assert page(four, first=MAX_PAGE_SIZE)[0] == "abcd"
    for first in (-1, MAX_PAGE_SIZE + 1):
        assert four.error(PAGE, first=first)["field"] == "first"


def test_a_cursor_is_bound_to_its_namespace_list_filter_and_order(four, tenant):
    after = cursor(four)

    assert_refused(fill(tenant), after=after)
    assert_refused(four, after=after, where={"isRoot": True})
    assert_refused(four, after=after, orderBy=[{"field": "STARTED_AT"}])
    assert_refused(
        four, after=cursor(four, where={"executionId": {"ne": "x"}}), where={"executionId": {"ne": "y"}}
    )
    for field in ("events", "workflows"):
        assert_refused(four, f"query ($c: String) {{ {field}(after: $c) {{ nodes {{ id }} }} }}", c=after)


def test_a_cursor_ends_only_when_an_attribute_that_it_uses_changes_type(tenant):
    by_start, by_rank = cursor(fill(tenant)), cursor(tenant, orderBy=BY_RANK)

    tenant.register(Rank="int", Other="keyword")
    assert page(tenant, after=by_rank, orderBy=BY_RANK)[0] == "cd"

    tenant.register(Rank="datetime")
    assert_refused(tenant, after=by_rank, orderBy=BY_RANK)
    assert page(tenant, after=by_start)[0] == "cd"


def test_a_damaged_cursor_is_refused(four):
    good = cursor(four)
    altered = (
        good[:at] + ("B" if good[at] == "A" else "A") + good[at + 1 :] for at in (0, 14, len(good) - 3)
    )

    for after in (*altered, good[:-4], good[1:], good + "AAAA", "", "2", "é", "A" * (MAX_CURSOR_BYTES + 1)):
        assert_refused(four, after=after)


def test_runs_that_close_or_start_during_paging_cause_no_repeat_or_gap(tenant):
    pages = pages_of(fill(tenant), "executions", "id: executionId", first=2)
    seen = next(pages)

    tenant.ingest(*(event(name, 2, at=99, status="completed") for name in "ad"), event("new", at=100))

    assert [node["id"] for nodes in (seen, *pages) for node in nodes] == list("abcd")


@pytest.mark.of_stores
def test_rows_are_counted_only_when_the_total_is_selected(four):
    def counts(selection):
        with statements_on_runs() as statements:
            four.query(f"{{ executions {{ {selection} }} }}")
        return any("count(" in statement.lower() for statement in statements)

    assert not counts("nodes { eventCount children { nodes { id: executionId } } } pageInfo { hasNextPage }")
    assert counts("totalCount")
    assert counts("nodes { children { totalCount } }")


@pytest.mark.parametrize("direction", ["ASC", "DESC"])
def test_equal_starts_are_ordered_by_a_second_key_across_pages(tenant, direction):
    runs = [(number // 4 * 1_000, f"run-{number * 7 % 11:02}") for number in range(11)]
    tenant.ingest(*(event(id, at=at) for at, id in runs))
    document = f"""query ($after: String) {{
        executions(first: 3, after: $after,
            orderBy: [{{field: STARTED_AT, direction: {direction}}}, {{field: EXECUTION_ID}}]) {{
            nodes {{ id: executionId }} pageInfo {{ hasNextPage endCursor }} }} }}"""

    listed, page = [], {"hasNextPage": True, "endCursor": None}
    while page["hasNextPage"]:
        answer = tenant.query(document, after=page["endCursor"])["executions"]
        listed, page = listed + [node["id"] for node in answer["nodes"]], answer["pageInfo"]

    sign = 1 if direction == "ASC" else -1
    assert listed == [id for _, id in sorted((sign * at, id) for at, id in runs)]
