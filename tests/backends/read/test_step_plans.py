"""A selective question about steps reads few rows, by each database's own count."""

import os

import pytest

from runglass.backends.maintenance import statistics
from testkit.database_work import work_of
from testkit.gateways import event, running_gateway, settings_for, wait_until
from testkit.stores import on_connection

pytestmark = pytest.mark.skipif(
    "RUNGLASS_TEST_CITUS_WORKER_URLS" in os.environ,
    reason="a coordinator's plan leaves out the workers' rows",
)

RUNS, START = 1_000, 1_600_000_000_000
EARLY = "2020-09-13T12:26:45Z"  # five runs start before this


def steps(arguments="", selection="nodes { name }"):
    return f"steps(first: 5, {arguments}) {{ {selection} }}"


def history(n):
    facts = {"business_key": f"key-{n}", "workflow_type": f"type-{n % 2}"}
    for at, name in enumerate(("common", f"rare-{n // 2}")):
        step = {"node_id": name, "node_name": name, "at": START + n * 1_000 + at}
        yield event(f"run-{n}", 2 * at, node_status="scheduled" if at else "started", **step, **facts)
        if n >= 3:
            yield event(f"run-{n}", 2 * at + 1, node_status="completed", **step)


@pytest.fixture(scope="module")
def work(server):
    with server.database() as url, running_gateway(settings_for(url)) as gateway:
        tenant = gateway.tenant()
        tenant.ingest(*(record for n in range(RUNS) for record in history(n)))
        if not url.startswith("sqlite"):
            analyze = "ANALYZE" if url.startswith("postgresql") else "ANALYZE TABLE"
            on_connection(url, lambda each: each.exec_driver_sql(f"{analyze} executions, steps"))
        yield lambda field: work_of(url, lambda: tenant.query(f"{{ {field} }}"))


@pytest.mark.parametrize(
    "field",
    [
        steps(),
        steps('query: "Name = common"'),
        steps("query: \"Name = 'rare-1'\""),
        steps("query: \"Name = 'rare-1' AND Status = completed\""),
        steps('query: "IsOpen"'),
        steps('query: "Age > 1h ORDER BY Age DESC"'),
        steps(f"query: \"ScheduledAt < '{EARLY}'\""),
        steps(f"query: \"StartedAt < '{EARLY}'\"", "totalCount"),
        steps(f"query: \"ClosedAt < '{EARLY}'\"", "totalCount"),
        steps("query: \"Name = common AND Execution.Id = 'run-1'\""),
        steps("query: \"Execution.BusinessKey = 'key-1'\""),
        'executions(first: 5, where: {not: {hasStep: {name: {eq: "absent"}}}}) { nodes { id: executionId } }',
        "executions(first: 5) { nodes { steps(where: {status: {eq: COMPLETED}}) { totalCount } } }",
        'execution(id: "run-9") { steps(orderBy: {field: STARTED_AT}) { nodes { name } } }',
        f"aggregateSteps(query: \"ClosedAt < '{EARLY}'\", groupBy: {{executionField: WORKFLOW_TYPE}},"
        " measures: {op: COUNT}) { __typename }",
        "aggregateSteps(query: \"Name = 'rare-1'\", groupBy: {executionField: STATUS}, measures: {op: COUNT})"
        " { __typename }",
    ],
)
def test_a_selective_question_costs_less_than_a_walk(work, field):
    assert work(field) < work(steps('query: "Kind = none"')) / 2


@pytest.mark.parametrize(
    "field",
    [
        steps("query: \"Execution.WorkflowType = 'type-1'\""),
        "executions(first: 5, where: {hasStep: {status: {eq: COMPLETED}}}) { nodes { id: executionId } }",
    ],
)
def test_a_page_stops_early_when_most_related_rows_match(work, server, field):
    if server.kind in ("mysql", "mariadb"):
        pytest.skip("MySQL orders its joins with no regard to LIMIT")
    assert work(field) < work(steps('query: "Kind = none"')) / 2


def test_a_small_tenant_beside_a_larger_one_gets_no_quadratic_join(server_of, monkeypatch):
    monkeypatch.setattr(statistics, "LEAST_SECONDS_APART", 0)
    with server_of("postgresql").database() as url, running_gateway(settings_for(url)) as gateway:
        for table in ("executions", "steps"):
            change = f"ALTER TABLE {table} SET (autovacuum_enabled = false)"
            on_connection(url, lambda each, change=change: each.exec_driver_sql(change))
        gateway.tenant().ingest(*(record for n in range(RUNS) for record in history(n)))
        on_connection(url, lambda each: each.exec_driver_sql("ANALYZE"))
        small, document = gateway.tenant(), '{ executions(query: "HAS STEP (Wait > 1s)") { totalCount } }'
        small.ingest(*(record for n in range(200) for record in history(n)))

        assert wait_until(lambda: work_of(url, lambda: small.query(document)) < 200 * 50)
