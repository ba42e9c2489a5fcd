"""A shard's server crashes or freezes, and comes back. Each server here is the tests' own."""

import asyncio
import itertools
import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import pytest
import sqlalchemy as sa

from runglass.backends.connections.request_budget import RequestBudget
from runglass.backends.tables import sources
from runglass.core.budget import Budget
from runglass.core.errors import DeadlineExceeded, Unavailable
from runglass.core.identity import hash_of_workflow
from testkit import gateways, servers
from testkit.databases import BACKENDS
from testkit.deployments import ORDERS, deployment_on, post
from testkit.gateways import event, wait_until

IDS = [f"w{number:02}" for number in range(12)]
ON_MAIN = [id for id in IDS if hash_of_workflow(id) < 0]
ON_EAST = [id for id in IDS if hash_of_workflow(id) >= 0]
PAGE = """{ executions(first: 2) {
  edges { cursor node { id: executionId } } pageInfo { endCursor } freshness { complete missingShards }
} }"""
COUNT = "{ executions { totalCount } }"
IN_TRANSACTION = {
    "postgresql": "SELECT pid FROM pg_stat_activity WHERE application_name = 'runglass' AND state <> 'idle'",
    "mariadb": "SELECT trx_id FROM information_schema.innodb_trx",
}
outages = pytest.mark.parametrize("outage", ["stop", "freeze"])


@pytest.fixture(scope="module", params=list(IN_TRANSACTION))
def own_server(request, pytestconfig):
    if request.param not in pytestconfig.stash[BACKENDS] or not servers.is_installed(request.param):
        pytest.skip(f"{request.param} is left out, or cannot be started here")
    with servers.start_own(request.param, durable=True) as server:
        yield server


@pytest.fixture
def deployment(tmp_path, own_server, server_of):
    with deployment_on(tmp_path, main=server_of("sqlite"), east=own_server) as deployment:
        deployment.place("main", "east").load(map(event, IDS))
        deployment.load([event("unharmed")], "neighbour")
        deployment.pool_size = 4  # so that a few leaks would use the pool up
        deployment.variables = {"RUNGLASS_SHARD_TIMEOUT_MS": "400"}
        deployment.variables |= dict.fromkeys(
            ("RUNGLASS_QUERY_TIMEOUT_MS", "RUNGLASS_WRITE_TIMEOUT_MS"), "2000"
        )
        try:
            yield deployment
        finally:
            own_server.process.bring_back()


@contextmanager
def repeating(*actions):
    """Each in a thread of its own, so that the outage finds some of them half way."""
    done = threading.Event()

    def repeat(action):
        while not done.wait(0.01):
            action()

    with ThreadPoolExecutor(len(actions)) as threads:
        running = [threads.submit(repeat, action) for action in actions]
        try:
            yield
        finally:
            done.set()
        for each in running:
            each.result()


def is_whole(tenant):
    return "errors" not in tenant.graphql(COUNT)


@outages
def test_an_outage_is_named_loses_nothing_acknowledged_and_leaks_nothing(deployment, own_server, outage):
    acknowledged, numbers = [], itertools.count()

    def ingest():
        ids = [f"new-{next(numbers)}" for _ in range(4)]
        status = post(tenant, *map(event, ids)).status_code
        assert status in (200, 503, 504)
        acknowledged.extend(ids if status == 200 else ())

    def count():
        at_least = len(IDS) + len(acknowledged)
        answer = tenant.graphql(COUNT)
        assert "errors" in answer or int(answer["data"]["executions"]["totalCount"]) >= at_least

    with deployment.serving() as tenant:
        neighbour = tenant.gateway.tenant("neighbour")
        with repeating(ingest, count):
            wait_until(lambda: len(acknowledged) > 12)
            getattr(own_server.process, outage)()

        page = tenant.query(PAGE)["executions"]
        assert page["freshness"] == {"complete": False, "missingShards": ["east"]}
        assert ([edge["cursor"] for edge in page["edges"]], page["pageInfo"]["endCursor"]) == (["", ""], None)
        assert tenant.error(COUNT)["missingShards"] == ["east"]
        assert tenant.error(f'{{ execution(id: "{ON_EAST[0]}") {{ id: executionId }} }}')[
            "missingShards"
        ] == ["east"]
        if outage == "stop":  # with no other shard to set the pace, a frozen one runs out the deadline
            routed = tenant.error(f'{{ workflow(id: "{ON_EAST[0]}") {{ id: workflowId }} }}')
            assert (routed["missingShards"], routed["message"][:11]) == (["east"], "Shard east:")
        assert tenant.query(f'{{ workflow(id: "{ON_MAIN[0]}") {{ id: workflowId }} }}')["workflow"]
        saved = tenant.error('mutation { registerAttribute(key: "Total", type: DOUBLE) { version } }')
        assert "The registry is saved" in saved["message"]
        neighbour.ingest(event("unharmed", 2))
        assert neighbour.workflow_ids() == ["unharmed"]

        own_server.process.bring_back()

        wait_until(lambda: is_whole(tenant))
        assert tenant.ingest(event(ON_EAST[0], 2))["stored"] == 1
        assert tenant.ingest(*map(event, acknowledged))["stored"] == 0
        wait_until(lambda: not own_server.query(IN_TRANSACTION[own_server.kind]))
        with ThreadPoolExecutor(8) as threads:
            wait_until(lambda: all(threads.map(is_whole, [tenant] * 8)))


@outages
def test_a_transaction_cut_half_way_fails_whole_and_gives_back_its_connection_and_permit(
    deployment, own_server, outage, monkeypatch
):
    # The permit must not wait for the KILL to get through.
    monkeypatch.setattr("runglass.backends.dialects.mysql.dialect.CONNECT_SECONDS", 600)

    async def run(cluster):
        shard, settled = cluster.shards(ORDERS)[1], asyncio.Event()
        pool = cluster.backends["east"].runner.pool

        async def read(transaction, _):
            getattr(own_server.process, outage)()
            await transaction.fetch(sa.select(sources))

        async def write(transaction, stored):
            await transaction.execute(sources.insert().values(namespace_id=stored.id, name="a", state="b"))
            await read(transaction, stored)

        with RequestBudget(Budget(max_time_ms=500), on_settled=settled.set) as request_budget:
            await cluster.backends["east"].verify()
            with pytest.raises((Unavailable, DeadlineExceeded)):
                await cluster.read([shard], read, request_budget)
        await asyncio.wait_for(settled.wait(), 30)  # with the server still away
        own_server.process.bring_back()
        with pytest.raises((Unavailable, DeadlineExceeded)):
            await cluster.write(shard, write)
        own_server.process.bring_back()
        await asyncio.to_thread(wait_until, lambda: not pool.in_use)

    deployment.with_cluster(run)

    assert "sources" not in deployment.rows("east")


def test_a_writer_that_has_gone_silent_loses_its_lock(deployment):
    async def stall(*_):
        # This blocks the writer's own deadline too, as when its process is stopped or its host is lost.
        wait_until(lambda: post(tenant, event(ON_EAST[0], 2)).status_code == 200)

    with deployment.serving() as tenant, pytest.raises((Unavailable, DeadlineExceeded)):
        deployment.write("east", stall)


def test_a_connection_that_the_server_closed_for_idling_after_a_write_is_replaced(
    tmp_path, own_server, caplog
):
    with deployment_on(tmp_path, main=own_server) as deployment:
        deployment.variables = {"RUNGLASS_WRITE_TIMEOUT_MS": "700"}
        with deployment.serving() as tenant:
            for ask in (
                tenant.workflow_ids,
                partial(tenant.query, COUNT),
                partial(tenant.ingest, event("b")),
            ):
                tenant.workflow_ids()
                tenant.ingest(event("a"))
                time.sleep(1.5)

                assert ask()
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_a_gateway_starts_without_a_dead_backend_and_uses_it_once_it_returns(
    deployment, own_server, monkeypatch
):
    monkeypatch.setattr(gateways, "migrate", lambda _: None)
    own_server.process.stop()

    with deployment.serving() as tenant:
        page = tenant.query("{ executions { nodes { id: executionId } freshness { complete } } }")[
            "executions"
        ]
        assert sorted(node["id"] for node in page["nodes"]) == ON_MAIN
        assert not is_whole(tenant)

        own_server.process.bring_back()

        wait_until(lambda: is_whole(tenant))
        assert sorted(tenant.workflow_ids()) == IDS
