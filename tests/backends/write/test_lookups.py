"""A write finds its runs by key, whatever PostgreSQL's statistics say."""

import os

import pytest
import sqlalchemy as sa

from runglass.backends.write.projector import project
from runglass.core.model import Status
from runglass.core.records import EventRecord

from .test_group_commit import SCOPE, with_store

ROWS_READ = sa.text(
    "SELECT SUM(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class WHERE relname ~ '^(executions|steps)'"
)


def step(run, sequence, **fields):
    fields["current_node"] = "charge"
    return EventRecord(f"run-{run}", "r", sequence, "step", node_id="1", node_status="started", fields=fields)


@pytest.mark.skipif(
    "RUNGLASS_TEST_CITUS_WORKER_URLS" in os.environ, reason="a coordinator does not count the workers' rows"
)
@pytest.mark.parametrize("has_old_statistics", [False, True])
def test_a_write_does_not_read_its_whole_namespace(empty_database_url, has_old_statistics):
    if not empty_database_url.startswith("postgresql"):
        pytest.skip("Only PostgreSQL counts the rows that a transaction reads")

    async def close_some(transaction, stored):
        before = await transaction.scalar(ROWS_READ)
        await project(transaction, stored, [step(run, 3, status=Status.FAILED) for run in range(20)])
        return await transaction.scalar(ROWS_READ) - before

    async def work(store):
        (shard,) = store.cluster.shards("orders")
        await store.project(SCOPE, [step(0, 0)])
        if has_old_statistics:
            await store.cluster.write(shard, lambda transaction, _: transaction.execute(sa.text("ANALYZE")))
        await store.project(SCOPE, [step(0, 1, status=Status.FAILED)])  # the plans are made now
        await store.project(SCOPE, [step(run, 2, status=Status.RUNNING) for run in range(600)])
        return await store.cluster.write(shard, close_some)

    assert 20 <= with_store(empty_database_url, work) < 300
