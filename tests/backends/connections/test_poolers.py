"""A store and a followed database behind a real PgBouncer, with its default settings, in both modes."""

import asyncio
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import replace
from urllib.parse import urlsplit

import pytest
import sqlalchemy as sa

from runglass.backends.connections import pool
from runglass.backends.connections.request_budget import RequestBudget
from runglass.backends.connections.runner import Runner
from runglass.backends.connections.snapshot import Mode
from runglass.backends.dialects import dialect_for
from runglass.backends.dialects.postgresql import citus
from runglass.core.budget import Budget
from runglass.core.errors import DeadlineExceeded
from testkit import noetl_tables, servers, tools
from testkit.deployments import ORDERS, Deployment
from testkit.gateways import event, running_gateway, settings_for, wait_until
from testkit.slow_queries import (
    SLOW_QUERIES,
    Database,
    assert_stopped,
    serving,
    unfinished_request,
)
from testkit.source_databases import READER_PASSWORD, Following, engine_database
from testkit.stores import intercepting
from testkit.subscribers import subscribed

SESSION = """
    SELECT pg_backend_pid()::text, '' UNION ALL SELECT name, setting FROM pg_settings
    UNION ALL SELECT 'prepared', name FROM pg_prepared_statements
    UNION ALL SELECT 'cursor', name FROM pg_cursors WHERE name <> ''
    UNION ALL SELECT 'lock', objid::text FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
"""
SETTINGS = sa.text(
    "SELECT current_setting('jit'), current_setting('statement_timeout'), "
    "current_setting('idle_in_transaction_session_timeout'), current_setting('search_path')"
)
ONE_SERVER_CONNECTION = {"default_pool_size": 1}


@pytest.fixture(scope="module")
def postgres(server_of):
    server = server_of("postgresql")
    tools.require(servers.find_pgbouncer() or "pgbouncer")
    return server


@pytest.fixture(scope="module", params=["session", "transaction"])
def mode(request):
    return request.param


@pytest.fixture(scope="module")
def pooler(postgres, mode):
    with servers.pgbouncer(postgres.url, mode) as pooler:
        yield pooler


@pytest.fixture(scope="module")
def database(postgres, pooler):
    with postgres.database() as url:
        yield Database(postgres, pooler.through(url))


@pytest.fixture(scope="module")
def pooled_gateway(database):
    with serving(database, 8) as gateway:
        yield gateway


@asynccontextmanager
async def running(url, size=1):
    runner = Runner(dialect_for(url), size)

    async def run(work, mode=Mode.READ, milliseconds=20_000):
        return await runner.run(work, RequestBudget(Budget(max_time_ms=milliseconds)), mode=mode)

    try:
        yield run
    finally:
        await runner.close()


def fetching(statement):
    return lambda transaction: transaction.fetch(sa.text(statement) if type(statement) is str else statement)


def next_clients_session(url):
    return sorted(servers.PostgresServer("postgresql", url).query(SESSION))


def test_tenants_write_read_and_subscribe_at_once(pooled_gateway):
    def use(number):
        tenant, ids = pooled_gateway.tenant(), [f"w{number}-{each}" for each in range(4)]
        tenant.register(Total="int")
        with subscribed(tenant) as socket:
            for total, id in enumerate(ids):
                tenant.ingest(event(id, attributes={"Total": total}))
                assert socket.change() == (id, True)
                assert sorted(tenant.workflow_ids()) == ids[: total + 1]
        return tenant.query('{ executions(query: "Total > 1") { totalCount } }')["executions"]["totalCount"]

    with ThreadPoolExecutor(4) as threads:
        assert [int(count) for count in threads.map(use, range(4))] == [2] * 4


def test_commands_migrate_ingest_move_and_purge(postgres, pooler, tmp_path):
    old = [event(f"old-{number}", status="completed", at=1_000_000_000_000) for number in range(5)]
    with postgres.database() as main, postgres.database() as east:
        postgres_east = servers.PostgresServer("postgresql", east)
        postgres_east.query('CREATE SCHEMA "Runs"')
        urls = {"main": pooler.through(main), "east": f"{pooler.through(east)}?schema=Runs"}
        deployment = Deployment(tmp_path, urls).place("main")

        deployment.succeed("migrate")
        deployment.load([*old, event("open")])
        deployment.place("east").succeed("move", ORDERS, "--to", "east")
        assert "5 executions" in deployment.succeed("purge", ORDERS, "--older-than", "30d", "--yes")
        deployment.succeed("check")

        assert postgres_east.query('SELECT count(*) FROM "Runs".executions') == [(1,)]


def test_a_statement_is_stopped_at_its_deadline_and_when_its_client_hangs_up(database, pooled_gateway):
    tenant = pooled_gateway.tenant()
    tenant.ingest(event("a"))
    assert tenant.workflow_ids() == ["a"]

    def slow_down(_, parameters):
        return database.slow_statement() if "make this slow" in repr(parameters) else None

    with serving(database, 1, query_timeout_ms=500) as hasty, intercepting(slow_down):
        assert replace(tenant, gateway=hasty).error(SLOW_QUERIES["root"])["code"] == "DEADLINE_EXCEEDED"
        assert_stopped(database, tenant, "digits")

        with unfinished_request(tenant, "/graphql", {"query": SLOW_QUERIES["root"]}):
            wait_until(lambda: database.is_running("digits"))
        assert_stopped(database, tenant, "digits")


@pytest.mark.anyio
async def test_cancelling_at_any_moment_harms_neither_other_work_nor_the_pooler(database):
    moments = random.Random(1).choices(range(1, 60), k=24)

    async with running(database.url, 4) as hasty, running(database.url) as patient:

        async def give_up(milliseconds):
            with pytest.raises(DeadlineExceeded):
                await hasty(fetching("SELECT pg_sleep(600)"), milliseconds=milliseconds)

        for start in range(0, len(moments), 4):
            await asyncio.gather(*[hasty(fetching("SELECT 1")) for _ in range(4)])
            rows, *_ = await asyncio.gather(
                patient(fetching("SELECT 7 FROM pg_sleep(0.06)")), *map(give_up, moments[start : start + 4])
            )
            assert rows == [(7,)]


@pytest.mark.anyio
async def test_every_transaction_has_our_limits_and_the_urls_settings(database):
    async with running(f"{database.url}?options=-c%20search_path%3Dshop") as run:
        for milliseconds in (19_750, 29_750, 29_750):
            limit = f"{milliseconds // 1_000 + 1}s"
            assert await run(fetching(SETTINGS), Mode.READ, milliseconds) == [("off", limit, limit, "shop")]


def test_a_store_leaves_nothing_in_the_servers_session(postgres, mode):
    async def use_the_rest(url):
        async def work(transaction):
            connection = transaction.live_connection()
            await connection.exec_driver_sql(citus.AWAIT_COMMITS)
            await connection.exec_driver_sql(citus.ANNOUNCE_COMMIT)
            await connection.exec_driver_sql("CREATE TYPE mood AS ENUM ('calm')")
            moods = []  # asyncpg has to look this type up
            await transaction.stream(sa.text("SELECT ARRAY['calm'::mood]"), moods.extend)
            return moods

        async with running(url) as run:
            assert await run(work, Mode.WRITE) == [(["calm"],)]

    with (
        postgres.database() as direct,
        servers.pgbouncer(postgres.url, mode, options=ONE_SERVER_CONNECTION) as pooler,
    ):
        url = pooler.through(direct)
        before = next_clients_session(url)
        asyncio.run(use_the_rest(f"{url}?work_mem=7MB"))
        assert next_clients_session(url) == before

        if mode == "transaction":
            with running_gateway(settings_for(f"{url}?schema=public&work_mem=7MB")) as gateway:
                tenant = gateway.tenant()
                tenant.ingest(event("a"))
                assert [tenant.workflow_ids() for _ in range(3)] == [["a"]] * 3
                assert next_clients_session(url) == before


def test_a_follower_reads_through_it_and_leaves_the_engines_session_untouched(postgres, mode, pooled_gateway):
    with engine_database(postgres) as noetl:
        noetl_tables.create(noetl)
        noetl.run(*noetl_tables.run(1, "playbook.completed"), *noetl_tables.run(2))
        accounts = {urlsplit(noetl.reader_url).username: READER_PASSWORD}
        with servers.pgbouncer(
            postgres.url, mode, accounts=accounts, options=ONE_SERVER_CONNECTION
        ) as pooler:
            url = pooler.through(noetl.reader_url)
            before = next_clients_session(url)
            following = Following(pooled_gateway.tenant(), kind="noetl", url=url)

            following.once()
            following.once()  # which takes the lease again

            assert following.values("status") == {"1": "COMPLETED", "2": "RUNNING"}
            assert next_clients_session(url) == before


@pytest.mark.anyio
async def test_idle_connections_are_given_up_for_other_clients(postgres, monkeypatch):
    monkeypatch.setattr(pool, "SURPLUS_SECONDS", 0.05)
    together = asyncio.Barrier(3)

    with servers.pgbouncer(postgres.url, "session", options={"default_pool_size": 3}) as pooler:
        async with running(pooler.url, 3) as first, running(pooler.url) as second:
            await asyncio.gather(*[first(lambda _: together.wait()) for _ in range(3)])

            assert await second(fetching("SELECT 7")) == [(7,)]
            assert await first(fetching("SELECT 8")) == [(8,)]


@pytest.mark.anyio
@pytest.mark.parametrize(("options", "keeps_statements"), [("", True), ("?pgbouncer=true", False)])
async def test_a_direct_connection_keeps_its_statements_and_settings(server_of, options, keeps_statements):
    async with running(server_of("postgresql").url + options) as run:
        assert (await run(fetching(SETTINGS)))[0][0] == "off"
        assert bool(await run(fetching("SELECT 1 FROM pg_prepared_statements"))) == keeps_statements
