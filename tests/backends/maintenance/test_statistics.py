"""PostgreSQL's statistics are refreshed when a namespace has doubled, and not at every start."""

import asyncio

import pytest

from runglass.backends.maintenance.statistics import Statistics
from runglass.backends.store import open_store
from runglass.core.access import Grant, Permission
from runglass.core.records import EventRecord
from runglass.gateway.settings.deployment import cluster_of
from testkit.gateways import migrate, settings_for, wait_until
from testkit.stores import on_connection

OTHERS = (
    "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
)
REFRESHES = "SELECT analyze_count FROM pg_stat_user_tables WHERE relname = 'executions'"


def test_a_start_refreshes_them_only_if_a_namespace_may_have_doubled(server, empty_database_url):
    if server.kind != "postgresql":
        pytest.skip("Only PostgreSQL needs telling")
    settings = settings_for(empty_database_url)
    migrate(settings)

    def scalar(sql):
        return on_connection(empty_database_url, lambda each: each.exec_driver_sql(sql).scalar())

    def in_new_store(work):
        async def run():
            async with open_store(cluster_of(settings)) as store:
                await work(store)

        asyncio.run(run())
        wait_until(lambda: not scalar(OTHERS))  # a session reports its counts as it ends

    def refreshes_after(namespace, numbers):
        scope = Grant.for_operator("tester").scope(namespace, Permission.INGEST)
        records = [EventRecord(f"run-{number}", "first", 1, "started") for number in numbers]
        in_new_store(lambda store: store.project(scope, records))
        in_new_store(lambda store: Statistics(store.cluster.backends["main"]).refresh())
        return scalar(REFRESHES)

    for table in ("executions", "events"):
        alter = f"ALTER TABLE {table} SET (autovacuum_enabled = false)"
        on_connection(empty_database_url, lambda each, alter=alter: each.exec_driver_sql(alter))

    assert refreshes_after("orders", range(1_000)) == 1
    assert refreshes_after("orders", range(1_000, 1_050)) == 1
    assert refreshes_after("billing", range(300)) == 2
