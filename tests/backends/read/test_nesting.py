import pytest

from testkit.gateways import event
from testkit.stores import statements_on_runs

FAMILIES = 60


@pytest.fixture(scope="module")
def families(gateway):
    tenant = gateway.tenant()
    tenant.ingest(
        *(event(f"p{number}", at=number) for number in range(FAMILIES)),
        *(
            event(f"p{number}-{child}", at=child, parent_workflow_id=f"p{number}", attributes={"Step": child})
            for number in range(FAMILIES)
            for child in range(3)
        ),
    )
    return tenant


@pytest.mark.of_stores
def test_the_number_of_statements_does_not_grow_with_the_page(families):
    document = """query ($first: Int) { executions(where: {isRoot: true}, first: $first) { nodes {
        eventCount workflow { latestExecution { id: executionId } executions(first: 2) { totalCount } }
        events(first: 2) { nodes { execution { id: executionId } } }
        children(first: 2) { totalCount nodes {
            parent { id: executionId } attribute(key: "Step") { history(first: 2) { nodes { raw } } }
        } }
    } } }"""

    def statements_for(first):
        with statements_on_runs() as statements:
            assert len(families.query(document, first=first)["executions"]["nodes"]) == first
        return len(statements)

    assert 0 < statements_for(FAMILIES) == statements_for(FAMILIES // 3) < FAMILIES


def test_each_parent_gets_its_own_page_under_each_alias(families):
    nodes = families.query(
        """{ executions(where: {isRoot: true}, first: 5) { nodes {
            id: executionId
            newest: children(first: 2) { nodes { id: executionId parent {
                id: executionId } } pageInfo { hasNextPage } }
            oldest: children(first: 1, orderBy: {field: STARTED_AT}) { totalCount nodes { id: executionId } }
        } } }"""
    )["executions"]["nodes"]

    assert nodes == [
        {
            "id": parent,
            "newest": {
                "nodes": [{"id": f"{parent}-{child}", "parent": {"id": parent}} for child in (2, 1)],
                "pageInfo": {"hasNextPage": True},
            },
            "oldest": {"totalCount": "3", "nodes": [{"id": f"{parent}-0"}]},
        }
        for parent in (f"p{FAMILIES - number}" for number in range(1, 6))
    ]


def test_a_nested_cursor_goes_on_under_its_own_parent_only(families):
    document = """query ($ids: [String!], $after: String) {
        executions(where: {executionId: {in: $ids}}) { nodes {
        children(first: 2, after: $after) { nodes { id: executionId } pageInfo { endCursor } }
    } } }"""
    of_p1, _ = families.query(document, ids=["p0", "p1"])["executions"]["nodes"]
    after = of_p1["children"]["pageInfo"]["endCursor"]

    (rest,) = families.query(document, ids=["p1"], after=after)["executions"]["nodes"]

    assert rest["children"]["nodes"] == [{"id": "p1-0"}]
    for ids in (["p0"], ["p0", "p1"]):
        assert families.error(document, ids=ids, after=after)["field"] == "after"


def test_a_child_finds_a_parent_that_arrives_later(tenant):
    document = '{ execution(id: "child") { parentWorkflowId parent { id: executionId } } }'
    tenant.ingest(event("child", parent_workflow_id="job", parent_execution_id="r2"))
    tenant.ingest(event("job", execution_id="r1"))
    assert tenant.query(document)["execution"] == {"parentWorkflowId": "job", "parent": None}

    tenant.ingest(event("job", execution_id="r2"))

    assert tenant.query(document)["execution"]["parent"] == {"id": "r2"}
