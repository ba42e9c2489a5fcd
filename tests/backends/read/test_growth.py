"""Ten times the input may cost about ten times as much. A page costs the same however long its list is."""

import functools
from random import Random

import pytest

from runglass.backends.write import pending
from testkit.database_work import bytes_of_text, work_of
from testkit.gateways import event, running_gateway, settings_for
from testkit.stores import intercepting, on_connection, statements_on_runs
from testkit.subscribers import changes_cursor, run, subscribed

SIZES = (300, 3_000)
START = 1_800_000_000_000


@pytest.fixture(scope="module")
def url(server):
    with server.database() as url:
        yield url


@pytest.fixture(scope="module")
def own_gateway(url):
    with running_gateway(settings_for(url)) as gateway:
        yield gateway


@pytest.fixture(scope="module")
def tenants(own_gateway, url):
    """For each size: that many runs of one workflow, children of one run, and events of one run."""
    tenants = {size: own_gateway.tenant() for size in SIZES}
    for size, tenant in tenants.items():
        ids = Random(1).sample(range(1, size + 1), size)  # in another order than the sequences
        tenant.ingest(
            *(run(f"r{n}", at=START + n, parent_workflow_id="long") for n in range(size)),
            *(event("long", n, event_id=id, attributes={"Step": n}) for n, id in enumerate(ids)),
            event("short"),
        )
    if not url.startswith("sqlite"):
        analyze = "ANALYZE" if url.startswith("postgresql") else "ANALYZE TABLE"
        on_connection(url, lambda connection: connection.exec_driver_sql(f"{analyze} executions, events"))
    return tenants


def growth(url, tenants, action):
    small, large = (work_of(url, functools.partial(action, tenants[size], size)) for size in SIZES)
    return large / small


def asking(field):
    return lambda tenant, _: tenant.query(f"{{ {field} }}")


@pytest.mark.parametrize(
    "field",
    [
        "executions(where: {isLatest: true}) { nodes { id: executionId } }",
        "executions(where: {isLatest: false}, first: 1) { totalCount }",
        "aggregate(where: {isLatest: true}, groupBy: {field: STATUS}, measures: {op: COUNT}) { __typename }",
    ],
)
def test_finding_the_latest_runs_does_not_compare_every_pair(url, tenants, field):
    assert growth(url, tenants, asking(field)) < 20


def test_innodb_fetches_no_batch_of_siblings_for_each_run(url, tenants):
    def pages_read():
        status = "SHOW GLOBAL STATUS LIKE 'Innodb_buffer_pool_read_requests'"
        return int(on_connection(url, lambda connection: connection.exec_driver_sql(status).one()[1]))

    if url.startswith(("sqlite", "postgresql")):
        pytest.skip("only InnoDB prefetches rows")
    before = pages_read()
    page = tenants[3_000].query(
        '{ executions(where: {isLatest: true, workflowId: {eq: "flow"}}) { nodes { id: executionId } } }'
    )

    assert page["executions"]["nodes"] == [{"id": "r2999"}]
    assert pages_read() - before < 60 * 3_000


def test_nor_does_it_when_the_runs_have_no_start(url, own_gateway):
    tenants = {size: own_gateway.tenant() for size in SIZES}
    for size, tenant in tenants.items():
        tenant.ingest(*(run(f"r{n}", run_number=n) for n in range(size // 3)))

    def latest(tenant, size):
        nodes = tenant.query("{ executions(where: {isLatest: true}) { nodes { id: executionId } } }")[
            "executions"
        ]["nodes"]
        assert nodes == [{"id": f"r{size // 3 - 1}"}]

    assert growth(url, tenants, latest) < 30


ROOTS = 'executions(where: {workflowId: {in: ["long", "short"]}})'


@pytest.mark.parametrize(
    "field",
    [
        f"{ROOTS} {{ nodes {{ events(first: 10) {{ nodes {{ sequence }} }} }} }}",
        f"{ROOTS} {{ nodes {{ children(first: 10) {{ nodes {{ id: executionId }} }} }} }}",
        f'{ROOTS} {{ nodes {{ attribute(key: "Step") {{ history(first: 10) {{ nodes {{ raw }} }} }} }} }}',
        'execution(id: "r7") { workflow { latestExecution { id: executionId } } }',
        'executions(where: {executionId: {in: ["r7", "short"]}}) { nodes { '
        "workflow { latestExecution { id: executionId } } } }",
        'events(where: {workflowId: "long"}, first: 10) { nodes { sequence } }',
        'events(where: {executionId: "long"}, first: 10) { nodes { sequence } }',
    ],
)
def test_a_page_of_a_long_list_does_not_read_all_of_it(url, tenants, field):
    assert growth(url, tenants, asking(field)) < 4


def test_long_nested_lists_have_the_right_pages_and_cursors(tenants):
    document = """query ($ids: [String!], $after: String) { executions(where:
        {executionId: {in: $ids}}) { nodes { id: executionId
        children(first: 2, after: $after) {
            nodes { id: executionId workflow { latestExecution { id: executionId } } } pageInfo { endCursor }
        }
    } } }"""
    tenant = tenants[3_000]

    def children(**variables):
        nodes = tenant.query(document, **variables)["executions"]["nodes"]
        return {node["id"]: node["children"] for node in nodes}

    first = children(ids=["long", "short"])
    second = children(ids=["long"], after=first["long"]["pageInfo"]["endCursor"])

    assert first["short"]["nodes"] == []
    assert first["long"]["nodes"] + second["long"]["nodes"] == [
        {"id": f"r{n}", "workflow": {"latestExecution": {"id": "r2999"}}} for n in range(2_999, 2_995, -1)
    ]


def test_a_page_of_one_runs_events_by_id_does_not_read_its_history(url, tenants):
    def middle_page(tenant, size):
        parameters = {"after": size // 2, "limit": 10}
        page = tenant.request("GET", "/api/ehdb/executions/long/events", params=parameters).json()
        assert [int(each["event_id"]) - size // 2 for each in page["events"]] == list(range(1, 11))

    assert growth(url, tenants, middle_page) < 2


@pytest.mark.parametrize("direction", ["ASC", "DESC"])
def test_nor_does_a_later_page_of_a_workflow_with_several_long_runs(url, own_gateway, direction):
    document = f"""query ($first: Int, $after: String) {{
        events(where: {{workflowId: "flow"}}, direction: {direction}, first: $first, after: $after) {{
            nodes {{ sequence }} pageInfo {{ endCursor }}
    }} }}"""
    sizes = (600, 1_800)
    costs = []
    for size in sizes:
        tenant = own_gateway.tenant()
        tenant.ingest(*(run(f"r{n % 2}", n) for n in range(size)))
        after = tenant.query(document, first=size // 2)["events"]["pageInfo"]["endCursor"]
        wanted = list(range(size))[:: 1 if direction == "ASC" else -1][size // 2 :][:5]

        def page(tenant=tenant, after=after, wanted=wanted):
            nodes = tenant.query(document, first=5, after=after)["events"]["nodes"]
            assert [int(node["sequence"]) for node in nodes] == wanted

        costs.append(work_of(url, page))

    assert costs[1] < 1.5 * costs[0]


def test_sending_two_old_events_again_does_not_read_those_between_them(url, tenants):
    def repeat(tenant, size):
        ids = Random(1).sample(range(1, size + 1), size)
        again = (event("long", n, event_id=ids[n], attributes={"Step": n}) for n in (0, size - 1))
        assert tenant.ingest(*again)["repeated"] == 2

    assert growth(url, tenants, repeat) < 2


def test_telling_a_subscriber_of_a_new_latest_run_does_not_read_the_older_ones(url, tenants):
    def resume(after, size, tenant):
        with subscribed(tenant, where={"isLatest": True}, after=after) as socket:
            assert [socket.change(), socket.change()] == [(f"r{size - 1}", False), ("newest", True)]

    costs = []
    for size, tenant in tenants.items():
        after = changes_cursor(tenant)
        tenant.ingest(run("newest", at=START + size))
        costs.append(work_of(url, functools.partial(resume, after, size, tenant)))

    assert costs[1] < 2 * costs[0]


def test_a_new_key_does_not_decode_the_keys_that_a_run_has(sqlite_tenant, monkeypatch):
    sqlite_tenant.register(key7="int")
    sqlite_tenant.ingest(*(event("flow", n, attributes={f"key{n}": n}) for n in range(2_000)))
    decoded = []

    def unpack_writes(text, original=pending.unpack_writes):
        decoded.extend(writes := original(text))
        return writes

    monkeypatch.setattr(pending, "unpack_writes", unpack_writes)

    sqlite_tenant.ingest(event("flow", 2_000, attributes={"key2000": 1}))

    assert 0 < len(decoded) < 50
    assert sqlite_tenant.workflow_ids({"attribute": {"key": "key7", "int": {"eq": 7}}}) == ["flow"]


def test_the_histories_of_many_keys_do_not_each_search_the_events(sqlite_tenant):
    writes = [{f"key{n % 400}": n, "Step": n} if n < 800 else {"Step": n} for n in range(1_100)]
    writes.append({"key7": "late"})
    sqlite_tenant.ingest(*(event("flow", n, attributes=each) for n, each in enumerate(writes)))
    document = """{ execution(id: "flow") { attributes {
        key history(first: 3) { nodes { raw } pageInfo { hasNextPage } }
    } } }"""

    with statements_on_runs() as statements:
        attributes = sqlite_tenant.query(document)["execution"]["attributes"]

    assert len(statements) < 10
    assert len(attributes) == 401
    for attribute in attributes:
        written = [{"raw": str(each[attribute["key"]])} for each in writes if attribute["key"] in each]
        assert attribute["history"] == {"nodes": written[:3], "pageInfo": {"hasNextPage": len(written) > 3}}


def test_small_changes_to_a_run_with_large_attributes_write_little(url, own_gateway):
    tenant = own_gateway.tenant()
    tenant.register(Note="text", Name="keyword", Tags="keyword_list", Labels="keyword_list")
    large = {"Note": "word " * 400, "Name": "N" * 2_000, "Other": "o" * 2_000}
    tenant.ingest(event("flow", attributes=large | {"Tags": [f"tag-{n}" for n in range(500)]}))
    before, sent = bytes_of_text(url, "past_executions"), []

    with intercepting(lambda _, parameters: sent.append(repr(parameters))):
        tenant.ingest(event("flow", 2))
        assert len("".join(sent)) < 3_000
        tenant.ingest(event("flow", 3, attributes={"Labels": ["new"]}))
        assert "".join(sent).count("tag-499") == 1  # among the raw attributes, and not for the side table

    assert bytes_of_text(url, "past_executions") - before < 1_000
