"""Steps, events and ages in the text language."""

import pytest

from runglass.core import instants
from testkit.gateways import event
from testkit.steps import START, step_event

STEPS = "query ($query: String) { steps(query: $query) { nodes { name } } }"
RUNS = "query ($query: String) { executions(query: $query) { nodes { name: executionId } } }"


@pytest.fixture(scope="module")
def shop(sqlite_gateway):
    tenant = sqlite_gateway.tenant()
    tenant.register(Region="keyword")
    tenant.ingest(
        step_event("a", 0, "scheduled", "p", attributes={"Region": "eu", "Via": "web"}),
        step_event("a", 2, "started", "p"),
        step_event("a", 9, "failed", "p", error_type="Declined"),
        step_event("a", 10, "scheduled", "q", attempt=5),
        step_event("b", 3, "started", "r", attributes={"Region": "us"}),
        step_event("b", 4, "success", "r", status="completed"),
        step_event("c", 5, "skipped", "s"),
        event("d", at=START + 6_000),
    )
    return tenant


@pytest.mark.parametrize(
    ("document", "query", "expected"),
    [
        (STEPS, "", "qsrp"),
        (STEPS, "Duration > 5s AND Wait = 2s AND ErrorType = Declined", "p"),
        (STEPS, "Status IN (Skipped, 'Completed') ORDER BY Name", "rs"),
        (STEPS, "IsOpen AND Age = 50s", "q"),
        (STEPS, "NOT IsOpen ORDER BY Duration DESC", "prs"),
        (STEPS, "Execution.Region != eu", "r"),
        (STEPS, "NOT (Execution.Region = eu OR Name = none)", "r"),
        (STEPS, "Execution.Region IS NULL OR Execution.`Via` = web AND Attempt = 5", "qs"),
        (RUNS, "HAS STEP (Name = q AND Attempt >= 5)", "a"),
        (RUNS, "has step (Name = p AND Attempt >= 5)", ""),
        (RUNS, "NOT HAS STEP (Status != skipped)", "dc"),
        (RUNS, "NOT HAS EVENT (At > now - 55s)", "cb"),
        (RUNS, "HAS EVENT (NodeStatus = success) OR HAS STEP (IsOpen)", "ba"),
        (RUNS, "Age >= 55s ORDER BY Age DESC", "ac"),
    ],
)
def test_text_selects_and_orders(shop, monkeypatch, document, query, expected):
    monkeypatch.setattr(instants, "now", lambda: (START + 60_000) * 1_000)

    (found,) = shop.query(document, query=query).values()

    assert "".join(node["name"] for node in found["nodes"]) == expected


@pytest.mark.parametrize(
    ("document", "marked", "advice"),
    [
        (STEPS, "^Region = eu", "write Execution.Region"),
        (STEPS, "^Durration > 1s", 'Did you mean "Duration"?'),
        (STEPS, "Status = ^terminated", "not a status of steps"),
        (STEPS, "ORDER BY ^Execution.Region", "their own fields"),
        (STEPS, "^HAS STEP (IsOpen)", "test executions"),
        (RUNS, "HAS EVENT (^Name = p)", "not a field of events"),
        (RUNS, "Age > ^5", "is not a duration"),
    ],
)
def test_a_mistake_is_located_and_explained(shop, document, marked, advice):
    error = shop.error(document, query=marked.replace("^", ""))

    assert error["position"] == marked.index("^")
    assert advice in error["message"]


def test_attributes_keep_the_names_that_the_language_has_gained(sqlite_tenant):
    attributes = dict.fromkeys(("Age", "Attempt", "ErrorType", "Has", "Step"), 7)
    sqlite_tenant.register(**dict.fromkeys(attributes, "int"))
    sqlite_tenant.ingest(event("a", attributes=attributes, run_attempt=2), event("b", run_attempt=7))

    found = sqlite_tenant.query(
        RUNS, query=" AND ".join(f"{key} = 7" for key in attributes) + " AND attempt = 2"
    )

    assert found["executions"]["nodes"] == [{"name": "a"}]
