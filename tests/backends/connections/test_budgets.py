"""A request's budget: what it refuses, and what the cost report says."""

import msgspec
import pytest

from runglass.gateway.quotas.policy import QuotaPolicy
from testkit.gateways import event, running_gateway, settings_for
from testkit.model_aggregates import with_budget

RUNS = 200
COUNTED = "{ aggregate(measures: [{op: COUNT}]) { nodes { values { text } } } }"
GROUPED = """{ aggregate(groupBy: [{field: WORKFLOW_ID}], measures: [{op: COUNT}], first: 1) {
    nodes { values { text } } pageInfo { endCursor }
} }"""


@pytest.fixture(scope="module")
def loaded(gateway):
    tenant = gateway.tenant()
    tenant.ingest(*(event(f"run-{number}", at=number, workflow_type="a") for number in range(RUNS)))
    return tenant


def assert_refused(answer, bound, code="RESOURCE_EXHAUSTED"):
    (error,) = answer["errors"]
    assert not any((answer["data"] or {}).values())
    assert (error["extensions"]["code"], error["extensions"]["bound"]) == (code, bound)
    assert answer["extensions"]["cost"]["bound_hit"] == bound


@pytest.mark.parametrize("bound", ["max_rows", "max_groups"])
def test_a_bound_admits_exactly_its_limit(loaded, bound):
    answer = with_budget(loaded, {bound: RUNS}, GROUPED)
    refusal = with_budget(loaded, {bound: RUNS - 1}, GROUPED)

    assert "errors" not in answer
    assert_refused(refusal, bound)
    assert refusal["extensions"]["cost"]["limits"][bound] == str(RUNS - 1)


@pytest.mark.parametrize(
    "arguments",
    [
        "groupBy: [{field: WORKFLOW_ID}], measures: [{op: COUNT}]",
        "measures: [{op: PERCENTILE, field: STARTED_AT, percentile: 50}]",
    ],
)
def test_too_little_working_state_refuses_the_query(loaded, arguments):
    document = f"{{ aggregate({arguments}) {{ nodes {{ estimated }} }} }}"

    assert_refused(with_budget(loaded, {"max_state_bytes": 16}, document), "max_state_bytes")


def test_the_fields_of_a_request_share_its_budget(loaded):
    twice = "{ one: executions { totalCount } two: executions(where: {isRoot: true}) { totalCount } }"

    assert (
        with_budget(loaded, {"max_rows": RUNS * 3 // 2}, twice)["extensions"]["cost"]["bound_hit"]
        == "max_rows"
    )


def test_a_query_is_stopped_at_its_budget_of_steps_or_of_time(sqlite_tenant):
    sqlite_tenant.ingest(*(event(f"run-{number}") for number in range(2_000)))

    assert_refused(with_budget(sqlite_tenant, {"max_vm_steps": 1}, GROUPED), "max_vm_steps")
    assert_refused(
        with_budget(sqlite_tenant, {"max_time_ms": 1}, GROUPED), "max_time_ms", "DEADLINE_EXCEEDED"
    )
    answer = with_budget(sqlite_tenant, {"max_vm_steps": 500_000}, GROUPED)
    assert "errors" not in answer
    assert int(answer["extensions"]["cost"]["vm_steps"]) > 0


@pytest.mark.parametrize("arguments", ["", 'where: {workflowType: {eq: "a"}}'])
def test_a_page_is_not_refused_for_the_size_of_its_namespace(loaded, arguments):
    budget = {"max_rows": 20, "max_groups": 1, "max_state_bytes": 1, "max_vm_steps": 2_000}

    answer = with_budget(
        loaded, budget, f"{{ executions(first: 5 {arguments}) {{ nodes {{ id: executionId }} }} }}"
    )

    assert len(answer["data"]["executions"]["nodes"]) == 5


@pytest.mark.of_stores
def test_the_report_holds_what_was_measured_and_admits_what_was_not(loaded):
    kinds = {backend.url.split(":")[0] for backend in loaded.gateway.settings.backends.values()}

    whole = loaded.graphql(GROUPED)["extensions"]["cost"]
    filtered = loaded.graphql(COUNTED.replace("(", '(query: "WorkflowId ENDS_WITH 99", '))["extensions"][
        "cost"
    ]

    assert (whole["rows_scanned"], whole["groups"], whole["bound_hit"]) == (str(RUNS), str(RUNS), None)
    assert (whole["unobserved_attempts"] == "0") == (kinds == {"sqlite"})
    assert "sqlite" in kinds or whole["vm_steps"] == "0"
    assert (filtered["rows_scanned"], filtered["groups"]) == ("2", "1")
    assert filtered["unobserved_attempts"] != "0"


def test_a_request_cannot_pass_the_operators_ceiling(tmp_path):
    quotas = msgspec.convert({"default": {"budget": {"max_groups": 2, "max_rows": 50}}}, QuotaPolicy)
    with running_gateway(settings_for(f"sqlite:///{tmp_path / 'runglass.db'}", quotas=quotas)) as gateway:
        tenant = gateway.tenant()
        tenant.ingest(event("a"), event("b"), event("c"))

        answer = with_budget(tenant, {"max_groups": 10, "max_rows": "40"}, GROUPED)

        assert_refused(answer, "max_groups")
        assert answer["extensions"]["cost"]["limits"].items() >= {("max_groups", "2"), ("max_rows", "40")}
        assert_refused(tenant.graphql(GROUPED), "max_groups")


@pytest.mark.parametrize("budget", [{"max_rows": 0}, {"max_rows": 1.5}, {"max_rows": 2**63}, {"rows": 1}, []])
def test_a_malformed_budget_is_refused(sqlite_tenant, budget):
    (error,) = with_budget(sqlite_tenant, budget, COUNTED)["errors"]

    assert (error["extensions"]["code"], error["extensions"]["field"]) == ("INVALID_QUERY", "budget")
