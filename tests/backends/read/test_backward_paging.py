"""`last` and `before` slice a list as the Relay specification says."""

from random import Random

import pytest

from testkit.gateways import event

PAGE = "edges { cursor node { id } } pageInfo { hasNextPage hasPreviousPage startCursor endCursor }"
LISTS = {
    "executions": "executions(SLICE)",
    "sorted, with nulls": (
        "executions(SLICE, orderBy: [{field: BUSINESS_KEY}, {field: RUN_NUMBER, direction: DESC}])"
    ),
    "events": "events(SLICE, direction: DESC)",
    "steps": 'steps(SLICE, query: "ORDER BY Name")',
    "nested": 'execution(id: "run-0") { steps(SLICE)',
}


@pytest.mark.parametrize("field", LISTS.values(), ids=LISTS)
def test_every_slice_agrees_with_the_whole_list(tenant, field):
    chance = Random(17)
    tenant.ingest(
        *(
            event(
                f"run-{run}",
                sequence,
                at=1_800_000_000_000 + chance.randrange(3),
                business_key=chance.choice([None, "a", "b"]) if run % 2 else None,
                run_number=chance.choice([None, 1, 2]),
                node_name=chance.choice("xy"),
                node_status="started",
            )
            for run in range(7)
            for sequence in range(1 if run else 7)
        )
    )
    arguments = "first: $first, after: $after, last: $last, before: $before"
    body = f"{field.replace('SLICE', arguments)} {{ {PAGE} }}{' }' * field.count('{ steps')}"

    def page(**variables):
        data = tenant.query(
            f"query ($first: Int, $after: String, $last: Int, $before: String) {{ {body} }}", **variables
        )
        while "edges" not in data:
            (data,) = data.values()
        return data["edges"], data["pageInfo"]

    whole, _ = page()
    for _ in range(8):
        start, end, size = chance.randrange(-1, 3), chance.randrange(4, len(whole) + 1), chance.randrange(6)
        bounds = {"after": whole[start]["cursor"] if start >= 0 else None}
        bounds["before"] = whole[end]["cursor"] if end < len(whole) else None
        within = [edge["node"] for edge in whole[start + 1 : end]]

        edges, info = page(first=size, **bounds)
        assert [edge["node"] for edge in edges] == within[:size]
        assert info["hasPreviousPage"] == (start >= 0)
        assert info["hasNextPage"] == (len(within) > size)
        assert [edge["node"] for edge in page(first=size, last=2, **bounds)[0]] == within[:size][-2:]

        edges, info = page(last=size, **bounds)
        assert [edge["node"] for edge in edges] == within[max(0, len(within) - size) :]
        assert info["hasNextPage"] == (end < len(whole))
        assert info["hasPreviousPage"] == (len(within) > size)
        cursors = [edge["cursor"] for edge in edges] or [None]
        assert (info["startCursor"], info["endCursor"]) == (cursors[0], cursors[-1])
    _, info = page(last=2)
    assert page(first=1, after=info["startCursor"])[0][0]["node"] == whole[-1]["node"]


def test_each_parent_gets_its_own_last_rows(tenant):
    tenant.ingest(*(event(name, sequence) for name in "ab" for sequence in range(4)))
    found = tenant.query("{ executions { nodes { events(last: 2) { nodes { sequence } } } } }")["executions"]
    assert found["nodes"] == [{"events": {"nodes": [{"sequence": "2"}, {"sequence": "3"}]}}] * 2


def test_a_cursor_of_another_order_is_refused(sqlite_tenant):
    sqlite_tenant.ingest(event("a"), event("b"))
    cursor = sqlite_tenant.query("{ events(direction: DESC) { pageInfo { endCursor } } }")["events"][
        "pageInfo"
    ]
    for size in ("first", "last"):
        document = (
            f"query ($endCursor: String) {{ events({size}: 1, before: $endCursor) {{ nodes {{ id }} }} }}"
        )
        assert "not from this query" in sqlite_tenant.error(document, **cursor)["message"]
