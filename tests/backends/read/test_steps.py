"""What the model of steps does not cover: clocks, cursors, namespaces, gaps and limits."""

import pytest

from runglass.backends.tables import namespaces
from runglass.core import instants, limits
from testkit import stores
from testkit.gateways import event, settings_for
from testkit.model_aggregates import AGGREGATE_STEPS, COUNT, rows, with_budget
from testkit.subscribers import subscribed

NOON = 1_800_000_000_000


def step(run, sequence, name, status="scheduled", **members):
    return event(run, sequence, node_id=name, node_name=name, node_status=status, **members)


def set_clock(monkeypatch, milliseconds):
    monkeypatch.setattr(instants, "now", lambda: milliseconds * 1_000)


def test_later_pages_count_ages_to_the_instant_of_the_first(sqlite_tenant, monkeypatch):
    sqlite_tenant.ingest(*(step(f"run {age}", 1, "a", at=NOON - age) for age in (10, 20, 30)))
    arguments = "where: {ageMs: {lt: 25}}, orderBy: {field: AGE_MS}, first: 1, after: $after"
    oldest = {"ageMs": "20"}

    for field, selection, node in (
        ("executions", "ageMs", oldest),
        ("steps", "ageMs execution { ageMs }", oldest | {"execution": oldest}),
    ):
        document = f"""query ($after: String) {{
            {field}({arguments}) {{ totalCount nodes {{ {selection} }} pageInfo {{ endCursor }} }}
        }}"""
        set_clock(monkeypatch, NOON)
        cursor = sqlite_tenant.query(document)[field]["pageInfo"]["endCursor"]
        set_clock(monkeypatch, NOON + 1_000)
        second = sqlite_tenant.query(document, after=cursor)[field]

        assert (second["totalCount"], second["nodes"]) == ("2", [node])
        assert sqlite_tenant.query(document)[field]["totalCount"] == "0"


def test_a_cached_statement_takes_each_requests_own_time(sqlite_tenant, monkeypatch):
    sqlite_tenant.ingest(step("run", 1, "a", at=NOON))
    query = {"groupBy": [{"field": "AGE_MS"}], "measures": [{"op": "MAX", "field": "AGE_MS"}]}

    for age in (5, 7):
        set_clock(monkeypatch, NOON + age)
        assert rows(sqlite_tenant.query(AGGREGATE_STEPS, **query)["aggregate"]) == [(age, age)]


def test_one_executions_steps_page_in_order_and_count_at_the_cursors_time(tenant, monkeypatch):
    tenant.ingest(*(step("run", at, name, at=NOON - at) for at, name in enumerate("cab", 1)))
    document = """query ($after: String) { execution(id: "run") {
        steps(where: {ageMs: {lt: 10}}, first: 2, after: $after) {
            totalCount nodes { name } pageInfo { endCursor }
        }
    } }"""
    set_clock(monkeypatch, NOON)
    first = tenant.query(document)["execution"]["steps"]
    set_clock(monkeypatch, NOON + 1_000)
    second = tenant.query(document, after=first["pageInfo"]["endCursor"])["execution"]["steps"]

    assert [node["name"] for node in first["nodes"] + second["nodes"]] == ["c", "a", "b"]
    assert second["totalCount"] == "3"


def test_an_execution_shows_its_attempt_error_type_and_first_run_and_a_record_gives_no_url(sqlite_tenant):
    facts = {"run_attempt": 3, "error_type": "Declined", "first_execution_id": "first", "status": "failed"}
    sqlite_tenant.ingest(event("run", url="https://engine.example/runs/7", **facts), event("other"))
    where = '{attempt: {gt: 2}, errorType: {eq: "Declined"}, firstExecutionId: {eq: "first"}}'

    found = sqlite_tenant.query(
        f"{{ executions(where: {where}) {{ nodes {{ attempt errorType firstExecutionId url }} }} }}"
    )

    assert [list(node.values()) for node in found["executions"]["nodes"]] == [[3, "Declined", "first", None]]


def test_namespaces_with_the_same_ids_are_merged_and_never_mixed(gateway):
    one, other = sorted((gateway.tenant(), gateway.tenant()), key=lambda each: each.namespace)
    for tenant, name in ((one, "ours"), (other, "theirs")):
        tenant.ingest(step("run", 1, "same", workflow_type=name), step("run", 2, name))
    by_type = {"groupBy": [{"executionField": "WORKFLOW_TYPE"}], "measures": [COUNT]}
    theirs = '{ steps(where: {execution: {workflowType: {eq: "theirs"}}}) { totalCount nodes { name } } }'

    assert one.workflow_ids({"hasStep": {"name": {"eq": "theirs"}}}) == []
    assert one.query(theirs)["steps"] == {"totalCount": "0", "nodes": []}
    assert rows(one.query(AGGREGATE_STEPS, **by_type)["aggregate"]) == [("ours", 2)]
    both = [one.namespace, other.namespace]
    assert one.error(AGGREGATE_STEPS, namespaces=both, **by_type)["code"] == "FORBIDDEN"

    one.token, after, seen = gateway.token(*both), None, []
    document = """query ($in: [String!], $after: String) {
        steps(namespaces: $in, orderBy: {field: NAME}, first: 1, after: $after) {
            edges { cursor node { name execution { workflowType } } }
        }
    }"""
    while edges := one.query(document, **{"in": both, "after": after})["steps"]["edges"]:
        after, node = edges[0].values()
        seen.append((node["name"], node["execution"]["workflowType"]))
    by_namespace = {"groupBy": [{"executionField": "NAMESPACE"}], "measures": [COUNT], "namespaces": both}

    assert seen == [("ours", "ours"), ("same", "ours"), ("same", "theirs"), ("theirs", "theirs")]
    assert rows(one.query(AGGREGATE_STEPS, **by_namespace)["aggregate"]) == [(name, 2) for name in both]


@pytest.fixture(scope="module")
def untended(tmp_path_factory):
    """A gateway that does no work in the background."""
    settings = settings_for(f"sqlite:///{tmp_path_factory.mktemp('steps') / 'runglass.db'}")
    with stores.gateway_that_leaves_values_stale(settings) as gateway:
        yield gateway


@pytest.mark.parametrize("fillers", [{}, stores.POOL_FILLERS], ids=["column", "side table"])
def test_the_steps_of_an_execution_with_a_stale_value_are_in_no_group(untended, fillers):
    tenant = untended.tenant()
    tenant.register(**fillers)
    tenant.ingest(step("old", 1, "a", attributes={"Region": "eu"}), step("bare", 1, "a"))
    with stores.opened(untended.settings, tenant.namespace) as store:
        store.declare("Region", "keyword")
    tenant.ingest(step("new", 1, "a", attributes={"Region": "us"}))

    grouped = tenant.query(AGGREGATE_STEPS, measures=[COUNT], groupBy=[{"attribute": "Region"}])["aggregate"]

    assert rows(grouped) == [(None, 1), ("us", 1)]
    assert grouped["degraded"] == [{"key": "Region", "staleCount": "1", "unparseableCount": "0"}]
    assert (
        tenant.error('{ steps(query: "Execution.Region = eu") { nodes { name } } }')["code"] == "UNAVAILABLE"
    )


def test_until_the_backfill_ends_no_answer_that_needs_steps_passes_for_complete(untended):
    tenant = untended.tenant()
    tenant.ingest(step("run", 1, "a"))
    needing = [
        "steps { nodes { name } }",
        "steps { totalCount }",
        "steps { nodes { name } degraded { staleCount } }",
        "aggregateSteps(measures: {op: COUNT}) { nodes { values { text } } }",
        "aggregate(measures: {op: COUNT, where: {hasStep: {}}}) { nodes { values { text } } }",
        "executions(where: {not: {hasStep: {}}}) { nodes { id: executionId } }",
        'executions(query: "HAS STEP (Name = a)") { totalCount }',
        "executions { nodes { steps { nodes { name } } } }",
    ]

    def set_backlog(count):
        own = namespaces.update().where(namespaces.c.name == tenant.namespace)
        change = own.values(step_backlog=count, registry_token=namespaces.c.registry_token - 1)
        stores.on_connection(untended.settings.backends["main"].url, lambda each: each.execute(change))

    set_backlog(1)
    for field in needing:
        error = tenant.error(f"{{ {field} }}")
        assert (error["code"], "runglass migrate" in error["message"]) == ("UNAVAILABLE", True), field
    with subscribed(tenant, where={"hasStep": {}}) as socket:
        assert socket.error()["code"] == "UNAVAILABLE"
    partial = tenant.query("{ steps { nodes { name } freshness { complete } pageInfo { endCursor } } }")
    assert list(partial["steps"].values()) == [[{"name": "a"}], {"complete": False}, {"endCursor": None}]
    assert tenant.workflow_ids() == ["run"]

    set_backlog(0)
    for field in needing:
        tenant.query(f"{{ {field} }}")


@pytest.mark.parametrize("never", [{"or": []}, {"name": {"in": []}}, {"not": {"execution": {}}}])
def test_a_filter_that_no_step_can_pass(tenant, never):
    tenant.ingest(step("run", 1, "a"))
    beside = {"executionId": {"eq": "other"}}

    assert tenant.workflow_ids({"or": [beside, {"hasStep": never}]}) == []
    assert tenant.workflow_ids({"or": [beside, {"not": {"hasStep": never}}]}) == ["run"]


def deepest(levels, hops):
    """Goes to the steps and back, beneath as many other levels."""
    where = {"ageMs": {"notIn": [1, 2]}} if hops % 2 else {"isLatest": True}
    for hop in range(hops, 0, -1):
        where = {"hasStep" if hop % 2 else "execution": where}
    for level in range(levels):
        where = (
            {"and": [{"isRoot": True}, where]}
            if level % 2
            else {"or": [{"executionId": {"eq": "none"}}, where]}
        )
    return where


def test_the_deepest_and_widest_filters_work_and_larger_ones_are_refused(tenant):
    tenant.ingest(step("hit", 1, "a", at=0), event("miss"))
    document = "query ($where: Filter) { executions(where: $where) { totalCount } }"
    hops, most = limits.MAX_RELATED_DEPTH, limits.MAX_FILTER_CONDITIONS
    levels = limits.MAX_FILTER_DEPTH - hops

    for where in (deepest(levels, hops), {"and": [deepest(0, hops)] * most}):
        assert tenant.workflow_ids(where) == ["hit"]
    for where in (deepest(levels + 1, hops), deepest(0, hops + 1), {"and": [deepest(0, hops)] * (most + 1)}):
        assert tenant.error(document, where=where)["code"] == "INVALID_QUERY"


def test_budgets_and_the_limits_on_documents_bound_steps(sqlite_tenant):
    sqlite_tenant.ingest(*(step("run", at, name) for at, name in enumerate("abc")))
    by_name = {"groupBy": [{"field": "NAME"}], "measures": [COUNT]}
    answers = {
        "max_rows": with_budget(sqlite_tenant, {"max_rows": 2}, "{ steps { nodes { name } } }"),
        "max_groups": with_budget(sqlite_tenant, {"max_groups": 2}, AGGREGATE_STEPS, **by_name),
    }
    nested = "{ executions(first: 1000) { nodes { steps(first: 1000) { nodes { name } } } } }"

    for bound, answer in answers.items():
        assert answer["errors"][0]["extensions"]["bound"] == bound
    assert "Nested pages multiply" in sqlite_tenant.error(nested)["message"]


@pytest.mark.parametrize(
    "dimension",
    [
        {},
        {"field": "NAME", "executionField": "EXECUTION_ID"},
        {"attribute": "Unknown"},
        {"field": "AGE_MS", "bucket": "HOUR"},
    ],
)
def test_a_dimension_must_name_one_thing_that_it_can_group_by(sqlite_tenant, dimension):
    assert (
        sqlite_tenant.error(AGGREGATE_STEPS, groupBy=[dimension], measures=[COUNT])["code"] == "INVALID_QUERY"
    )


def test_a_run_is_retried_only_if_the_next_one_has_a_higher_attempt(tenant):
    attempts = [1, 2, 1, 2, 3, None, None, 2]
    tenant.ingest(
        *(
            event("job", execution_id=str(n), at=NOON + n, run_attempt=each)
            for n, each in enumerate(attempts)
        ),
        event("other", at=NOON + 1, run_attempt=9),
    )

    found = tenant.query('{ executions(query: "IsRetried ORDER BY Id") { nodes { id: executionId } } }')[
        "executions"
    ]

    assert [node["id"] for node in found["nodes"]] == ["0", "2", "3", "6"]
    with subscribed(tenant, where={"isRetried": False}) as socket:
        assert socket.error()["field"] == "isRetried"


def test_no_subquery_is_lost_among_others_that_begin_alike(tenant):
    """MariaDB takes two subqueries to be one if a function is given them and their text starts alike."""
    tenant.register(**stores.POOL_FILLERS, Amount="double")
    tenant.ingest(*(step(f"run {amount}", 1, "a", attributes={"Amount": amount}) for amount in (1, 2, 3)))
    between = [{"attribute": {"key": "Amount", "double": bound}} for bound in ({"gt": 1}, {"lt": 3})]
    always = [{"attribute": {"key": "Amount", "double": {"gt": -number}}} for number in range(8)]

    steps = tenant.query(
        "query ($where: StepFilter) { steps(where: $where) { nodes { execution { workflowId } } } }",
        where={"execution": {"and": between}},
    )["steps"]["nodes"]

    assert steps == [{"execution": {"workflowId": "run 2"}}]
    assert tenant.workflow_ids({"and": always + between}) == ["run 2"]
