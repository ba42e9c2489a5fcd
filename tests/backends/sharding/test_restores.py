"""A database goes back in time under a running gateway, so that its ids, epochs and positions repeat."""

import asyncio
import os
from contextlib import ExitStack

import pytest

from runglass.core.records import EventRecord
from runglass.gateway.compat.durable_workflow.control_plane import VERSION, VERSION_HEADER
from runglass.sources.following import Phase, Progress
from runglass.sources.following.runner import Runner
from testkit.backups import backup_of
from testkit.deployments import deployment_on
from testkit.followers import source_with, with_store
from testkit.gateways import event, running_gateway, settings_for, wait_until
from testkit.listing import having
from testkit.subscribers import EVENTS, changes_cursor, run, subscribed

pytestmark = pytest.mark.skipif(
    "RUNGLASS_TEST_CITUS_WORKER_URLS" in os.environ, reason="a Citus cluster is not copied as one database"
)

READS = (
    "{ executions { nodes { workflowId attributes { key raw } } } }",
    "{ executions { totalCount } }",
    "{ aggregate(groupBy: [{field: WORKFLOW_ID}], measures: [{op: COUNT}]) { nodes { keys { text } } } }",
    "{ events { nodes { type } } workflows { nodes { id: workflowId } } unregisteredAttributes { key } }",
)


@pytest.fixture(scope="module")
def restorable(server):
    with server.database() as url, running_gateway(settings_for(url)) as gateway:
        yield gateway


@pytest.fixture
def tenant(restorable):
    return restorable.tenant()


@pytest.fixture
def back_up(server, restorable):
    """Gives the function that restores."""
    with ExitStack() as backups:
        yield lambda: backups.enter_context(backup_of(server, restorable.settings.backends["main"].url))


def everything(tenant):
    headers = {VERSION_HEADER: VERSION, "X-Namespace": tenant.namespace}
    shims = (
        tenant.request("GET", "/api/workflows"),
        tenant.request("GET", "/api/workflows", headers=headers),
        tenant.request("GET", "/api/ehdb/executions"),
    )
    return str([*map(tenant.query, READS), *(response.text for response in shims)])


def test_a_namespace_that_is_lost_shows_nothing_of_the_one_that_gets_its_id(restorable, back_up):
    first, second = restorable.tenant(), restorable.tenant()
    restore = back_up()
    first.ingest(event("ours"))
    assert "ours" in everything(first)

    restore()
    second.ingest(event("secret", event_type="secret", attributes={"secret": 1}))

    assert "secret" not in everything(first)
    assert "ours" not in everything(first)
    first.ingest(event("again"))
    assert (first.workflow_ids(), second.workflow_ids()) == (["again"], ["secret"])


def test_an_attribute_that_is_lost_is_not_confused_with_the_one_that_gets_its_column(tenant, back_up):
    tenant.ingest(event("old", attributes={"A": "one", "B": "two"}))
    restore = back_up()
    tenant.register(A="keyword")
    tenant.query('mutation { reprojectAttribute(key: "A") { version } }')
    assert having(tenant, "A", text={"eq": "one"}) == {"old"}

    restore()
    with running_gateway(tenant.gateway.settings) as other:  # the first one sees none of these epochs pass
        other.tenant(tenant.namespace).register(B="keyword")
        other.tenant(tenant.namespace).query('mutation { reprojectAttribute(key: "B") { version } }')

    assert (
        "nor a registered attribute"
        in tenant.error("{ executions(query: \"A = 'two'\") { nodes { id: executionId } } }")["message"]
    )
    tenant.ingest(event("new", attributes={"A": "one", "B": "two"}))
    assert having(tenant, "B", text={"eq": "two"}) == {"old", "new"}


def test_a_cursor_from_after_the_backup_expires_and_one_from_before_it_resumes(tenant, back_up):
    tenant.ingest(run("kept"))
    before = changes_cursor(tenant)
    restore = back_up()
    tenant.ingest(*(run(f"lost-{number}") for number in range(5)))
    after = changes_cursor(tenant)

    restore()
    for number in range(10):
        tenant.ingest(run(f"new-{number}"))

    with subscribed(tenant, EVENTS, after=after) as socket:
        assert socket.error()["code"] == "CURSOR_EXPIRED"
    with subscribed(tenant, after=before) as socket:
        assert [socket.change()[0] for _ in range(10)] == [f"new-{number}" for number in range(10)]


def test_a_live_subscription_ends_when_what_it_was_sent_is_lost(server, tenant, back_up):
    tenant.ingest(run("kept"))
    restore = back_up()
    with subscribed(tenant) as socket:
        tenant.ingest(run("lost"))
        assert socket.change()[0] == "lost"

        restore()
        tenant.ingest(run("new"), run("newer"))

        # PostgreSQL's database is away for a moment, which a subscriber may notice first.
        endings = ["CURSOR_EXPIRED", *["UNAVAILABLE"] * (server.kind == "postgresql")]
        assert socket.error()["code"] in endings


@pytest.mark.parametrize("restored", ["main", "east"])
def test_a_follower_reads_again_what_a_shard_has_lost(tmp_path, server_of, restored):
    names, sqlite = [f"run-{number}" for number in range(12)], server_of("sqlite")
    restores = []

    async def step(follower):
        taken = follower.checkpoint.taken
        if taken == 3 and not restores:
            restores.append(backups.enter_context(backup_of(sqlite, deployment.urls[restored])))
        elif taken == 10 and len(restores) == 1:
            restores.append(restores[0]())
        await follower.store.put([EventRecord(names[taken - 1], "only", 1, "started")])
        await asyncio.sleep(0)
        return Progress(Phase.READING_RUNS if taken < len(names) else Phase.CAUGHT_UP)

    with (
        deployment_on(tmp_path, main=sqlite, east=sqlite) as deployment,
        deployment.place("main", "east").serving() as tenant,
        ExitStack() as backups,
    ):
        with_store(tenant, lambda store: Runner(store, source_with(tenant, step)).run(once=True))

        assert len(restores) == 2
        assert set(tenant.workflow_ids()) == set(names)


@pytest.mark.parametrize("restored", ["main", "east"])
def test_shards_come_to_agree_on_the_registry_of_the_first(tmp_path, server_of, restored):
    sqlite, names = server_of("sqlite"), {f"run-{number}" for number in range(12)}
    with (
        deployment_on(tmp_path, main=sqlite, east=sqlite) as deployment,
        deployment.place("main", "east").serving() as tenant,
    ):
        tenant.ingest(*(event(name, attributes={"A": 1, "B": 2}) for name in names))
        with backup_of(sqlite, deployment.urls[restored]) as restore:
            tenant.register(A="int")
            restore()
        tenant.register(B="int")

        def count(query):
            answer = tenant.graphql(f'{{ executions(query: "{query}") {{ totalCount }} }}')
            return "errors" not in answer and answer["data"]["executions"]["totalCount"]

        assert wait_until(lambda: count("B = 2")) == "12"
        if restored == "east":
            assert wait_until(lambda: count("A = 1")) == "12"
        else:
            assert (
                "nor a registered attribute"
                in tenant.error('{ executions(query: "A = 1") { totalCount } }')["message"]
            )
