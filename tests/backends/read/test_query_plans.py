"""SQLite has no statistics, so its plan for a few rows is its plan for millions. Its steps show which."""

from datetime import UTC, datetime, timedelta

import pytest

from testkit.gateways import event

RUNS = 3_000
FIRST_START = datetime(2026, 1, 1, tzinfo=UTC)
AN_HOUR = "StartTime >= '2026-01-03T00:00:00Z' AND StartTime < '2026-01-03T01:00:00Z'"


@pytest.fixture(scope="module")
def crowded(sqlite_gateway):
    tenant = sqlite_gateway.tenant()
    tenant.register(Customer="keyword", Tags="keyword_list")
    runs = (
        event(
            f"flow-{n}",
            execution_id=f"run-{n}",
            at=(FIRST_START + timedelta(minutes=n)).isoformat(),
            workflow_type=f"type-{n % 2}",
            status="failed" if n % 500 == 0 else "completed",
            attributes={"Customer": f"customer-{n // 3}", "Tags": ["common", f"tag-{n // 3}"]},
        )
        for n in range(RUNS)
    )
    tenant.ingest(*runs)
    return tenant


def listed(query):
    return f'executions(first: 5, query: "{query}") {{ nodes {{ id: executionId }} }}'


@pytest.mark.parametrize(
    "field",
    [
        'execution(id: "run-7") { id: executionId }',
        'execution(id: "run-7", workflowId: "flow-7") { id: executionId }',
        'events(where: {workflowId: "flow-2999"}) { nodes { type } }',
        'events(where: {executionId: "run-2999"}) { nodes { type } }',
        listed("WorkflowId IN ('flow-1', 'flow-2')"),
        listed("Status = completed AND Customer = 'customer-1'"),
        listed("Status = completed AND Tags = 'tag-1'"),
        listed("WorkflowType = 'type-0' AND Tags = common AND Status = failed"),
        "executions(first: 5) { nodes { children(where: {status: {eq: COMPLETED}}) { totalCount } } }",
        f'executions(first: 1, query: "{AN_HOUR}") {{ totalCount }}',
        f'aggregate(query: "{AN_HOUR}", groupBy: {{field: WORKFLOW_TYPE}}, measures: {{op: COUNT}})'
        " { __typename }",
    ],
)
def test_a_selective_question_does_not_walk_the_namespace(crowded, field):
    # Passing over every run takes at least three steps for each.
    request = {"query": f"{{ {field} }}", "extensions": {"budget": {"max_vm_steps": 3 * RUNS}}}

    assert "errors" not in crowded.request("POST", "/graphql", json=request).json()


def test_the_same_budget_does_stop_a_walk(crowded):
    request = {
        "query": f"{{ {listed('TaskQueue = none')} }}",
        "extensions": {"budget": {"max_vm_steps": 3 * RUNS}},
    }

    (error,) = crowded.request("POST", "/graphql", json=request).json()["errors"]

    assert error["extensions"]["bound"] == "max_vm_steps"
