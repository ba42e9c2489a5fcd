"""The registry while stored values are still being read under a new definition."""

import signal
import subprocess
import sys
from collections import Counter
from random import Random

import pytest

from runglass.gateway.compat.durable_workflow.control_plane import VERSION, VERSION_HEADER
from testkit import stores
from testkit.docs import ROOT
from testkit.gateways import event, running_gateway, settings_for, wait_until
from testkit.listing import executions

RUNS = 20
BATCH = 6
EVERY_RUN = {f"run-{number}" for number in range(RUNS)}


@pytest.fixture(scope="module")
def database_url(server):
    with server.database() as url:
        yield url


@pytest.fixture(scope="module")
def idle_gateway(database_url):
    with stores.gateway_that_leaves_values_stale(settings_for(database_url)) as running:
        yield running


@pytest.fixture
def tenant(idle_gateway):
    tenant = idle_gateway.tenant()
    tenant.ingest(*(event(name, attributes={"Amount": "5"}) for name in EVERY_RUN))
    return tenant


@pytest.fixture
def store(tenant, monkeypatch):
    stores.reproject_in_batches_of(monkeypatch, BATCH)
    with stores.opened(tenant.gateway.settings, tenant.namespace) as opened:
        yield opened


def recount(tenant, key):
    """Each run's state for the key, after checking the kept counts against them."""
    found = executions(tenant, f'attribute(key: "{key}") {{ state }}')
    states = {name: node["attribute"]["state"] for name, node in found.items() if node["attribute"]}
    counts = Counter(states.values())
    kept = tenant.query("{ attributeDefinitions { key valueCount staleCount unparseableCount } }")
    assert {
        "key": key,
        "valueCount": str(len(states)),
        "staleCount": str(counts["STALE"]),
        "unparseableCount": str(counts["UNPARSEABLE"]),
    } in kept["attributeDefinitions"]
    return states


def matching(tenant, where):
    """Asks for the answer even if it is incomplete."""
    document = """query ($where: Filter) {
      executions(where: $where, first: 1000) { nodes { workflowId } freshness { complete } }
    }"""
    return {node["workflowId"] for node in tenant.query(document, where=where)["executions"]["nodes"]}


def having(tenant, key, **tests):
    return matching(tenant, {"attribute": {"key": key, **tests}})


def in_state(states, wanted):
    return {name for name, state in states.items() if state == wanted}


@pytest.mark.parametrize(
    ("type", "tests"), [("int", {"int": {"lt": 9}}), ("keyword_list", {"containsAny": ["5"]})]
)
def test_stale_values_match_nothing_until_their_batch_is_done(tenant, store, type, tests):
    tenant.register(Amount="datetime")
    store.declare("Amount", type)

    for done in (0, BATCH):
        valid = in_state(recount(tenant, "Amount"), "VALID")
        assert len(valid) == done
        assert having(tenant, "Amount", **tests) == having(tenant, "Amount", exists=True) == valid
        assert having(tenant, "Amount", exists=False) == set()
        assert matching(tenant, {"not": {"attribute": {"key": "Amount", **tests}}}) == set()
        store.reproject_batch("Amount")

    tenant.query('mutation { reprojectAttribute(key: "Amount") { version } }')
    assert in_state(recount(tenant, "Amount"), "VALID") == having(tenant, "Amount", **tests) == EVERY_RUN


@pytest.mark.parametrize(
    "field",
    [
        'executions(query: "Amount > 0") { nodes { id: executionId } %s }',
        'executions(orderBy: [{attribute: "Amount"}]) { nodes { id: executionId } %s }',
        'aggregate(query: "Amount > 0", measures: [{op: COUNT}]) { nodes { values { number } } %s }',
        'aggregate(measures: [{op: SUM, attribute: "Amount"}]) { nodes { values { number } } %s }',
        'aggregate(measures: [{op: RATIO, query: "Amount > 0"}]) { nodes { values { number } } %s }',
        'workflow(id: "run-1") { executions(orderBy: [{attribute: "Amount"}]) '
        "{ nodes { id: executionId } %s } }",
    ],
)
def test_an_answer_that_needs_stale_values_is_refused_unless_it_shows_that(tenant, store, field):
    plain, shown = (f"{{ {field % more} }}" for more in ("", "freshness { complete }"))
    store.declare("Amount", "int")
    store.reproject_batch("Amount")

    refusal = tenant.error(plain)

    assert refusal["code"] == "UNAVAILABLE"
    assert f'{RUNS - BATCH} values of the attribute "Amount"' in refusal["message"]
    assert "'complete': False" in str(tenant.query(shown))
    assert len(tenant.workflow_ids()) == RUNS
    tenant.query('mutation { reprojectAttribute(key: "Amount") { version } }')
    assert "'complete': True" in str(tenant.query(shown))
    tenant.query(plain)


def test_a_total_is_true_or_refused(tenant, store):
    total = '{ executions(query: "Amount > 0") { totalCount freshness { complete } } }'
    store.declare("Amount", "int")
    store.reproject_batch("Amount")

    assert tenant.error(total)["code"] == "UNAVAILABLE"
    while not store.reproject_batch("Amount"):
        pass
    assert tenant.query(total)["executions"] == {"totalCount": str(RUNS), "freshness": {"complete": True}}


def test_the_shims_give_no_short_answer_for_a_whole_one(tenant, store):
    def ask():
        query = {"filters": [{"column": "Amount", "op": ">", "value": "0"}]}
        body = {"namespace": tenant.namespace, "query": query}
        headers = {VERSION_HEADER: VERSION, "X-Namespace": tenant.namespace}
        return (
            tenant.request("POST", "/api/workflows/query", json=body),
            tenant.request("GET", "/api/workflows", headers=headers, params={"query": "Amount > 0"}),
        )

    store.declare("Amount", "int")
    store.reproject_batch("Amount")
    hopskip, durable = ask()

    assert hopskip.json()["freshness"]["complete"] is False
    assert hopskip.json()["result"]["degradation"]["Amount"]["stale"] == str(RUNS - BATCH)
    assert (durable.status_code, durable.json()["reason"]) == (503, "unavailable")
    while not store.reproject_batch("Amount"):
        pass
    hopskip, durable = ask()
    assert hopskip.json()["freshness"]["complete"] is True
    assert len(hopskip.json()["result"]["rows"]) == len(durable.json()["workflows"]) == RUNS


def test_a_reused_column_never_shows_the_attribute_that_had_it_before(tenant, store):
    tenant.register(Amount="int")
    tenant.query('mutation { unregisterAttribute(key: "Amount") }')
    store.declare("Age", "int")
    tenant.ingest(event("child", attributes={"Age": 3}))

    def check():
        assert having(tenant, "Age", int={"gt": 0}) == having(tenant, "Age", exists=True) == {"child"}
        assert having(tenant, "Age", int={"ne": 3}) == set()
        assert having(tenant, "Age", exists=False) == EVERY_RUN
        assert tenant.workflow_ids(order_by=[{"attribute": "Age", "direction": "DESC"}])[0] == "child"

    check()
    while not store.reproject_batch("Age"):
        check()
    check()


def test_counts_and_matches_stay_true_through_ingest_and_retyping_between_batches(tenant, store):
    random = Random(1)
    for sequence, type in enumerate(("int", None, "bool", None, "int", None, None, None), start=2):
        if type:
            store.declare("Amount", type)
        names = [*random.sample(sorted(EVERY_RUN), 3), f"new-{sequence}"]
        written = ({"Amount": value} for value in random.sample((7, "x", True, None), 4))
        tenant.ingest(*(event(name, sequence, attributes=next(written)) for name in names))
        finished = store.reproject_batch("Amount")

        states = recount(tenant, "Amount")
        assert having(tenant, "Amount", exists=True) == in_state(states, "VALID")

    while not finished:
        finished = store.reproject_batch("Amount")
    assert set(recount(tenant, "Amount").values()) == {"VALID", "UNPARSEABLE"}


def test_a_server_finishes_the_reprojection_of_a_process_that_was_killed(tenant, store, database_url):
    store.declare("Amount", "int")
    arguments = f"input(), {tenant.namespace!r}, 'Amount', {BATCH}"
    command = [
        sys.executable,
        "-c",
        f"from testkit import stores; stores.die_while_reprojecting({arguments})",
    ]

    killed = subprocess.run(command, input=database_url, text=True, cwd=ROOT)

    assert killed.returncode == -signal.SIGKILL
    assert len(in_state(recount(tenant, "Amount"), "VALID")) == BATCH
    with running_gateway(tenant.gateway.settings):
        wait_until(lambda: having(tenant, "Amount", int={"eq": 5}) == EVERY_RUN)
    assert in_state(recount(tenant, "Amount"), "STALE") == set()
