"""Measures what bounds a write: the database's time for our statements, Python's for the rest, and disk."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import nullcontext
from typing import Any
from unittest.mock import patch

from runglass.backends.connections.transaction import Transaction
from runglass.backends.store import Store, open_store
from runglass.core.access import Grant
from runglass.core.slices import in_slices
from runglass.gateway.settings.deployment import cluster_of
from runglass.sources.files.entries import Entry
from runglass.sources.ingest import FILE_BATCH, Ingest
from testkit.drivers import connect
from testkit.figures import check_equal
from testkit.gateways import settings_for

from .dataset import NAMESPACE

# SQLite names the index of a primary key itself.
_SIZES = {
    "sqlite": "SELECT tbl_name, type = 'table' OR name LIKE 'sqlite_autoindex%', SUM(pgsize) "
    "FROM dbstat JOIN sqlite_schema USING (name) GROUP BY 1, 2",
    "postgresql": "SELECT relname, true, pg_table_size(relid) FROM pg_stat_user_tables UNION ALL "
    "SELECT relname, indisprimary, pg_relation_size(indexrelid) "
    "FROM pg_stat_user_indexes JOIN pg_index USING (indexrelid)",
}


class _Stopwatch:
    def __init__(self) -> None:
        self.seconds = 0.0
        self._is_running = False

    def timed(self, call: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
        async def run(*arguments: Any) -> Any:
            if self._is_running:  # one of the dialect's methods has called another
                return await call(*arguments)
            self._is_running, began = True, time.perf_counter()
            try:
                return await call(*arguments)
            finally:
                self._is_running = False
                self.seconds += time.perf_counter() - began

        return run


def limits(url: str, lines: Sequence[bytes], size: int) -> dict[str, float]:
    """Returns the events a second if only the database, or only the rest, took any time.

    Batches are written one after another in this process, with no HTTP and nothing overlapped.
    The first tenth is not timed, as it opens the connection and compiles the statements.
    """
    batches = list(in_slices(lines, size))
    untimed, timed = batches[: len(batches) // 10], batches[len(batches) // 10 :]

    async def measure() -> dict[str, float]:
        async with open_store(cluster_of(settings_for(url))) as store:
            (backend,), watch = store.cluster.backends.values(), _Stopwatch()
            dialect = backend.runner.dialect
            await _write(store, untimed)
            calls = {name: watch.timed(getattr(dialect, name)) for name in ("begin", "fetch", "insert")}
            with patch.multiple(dialect, **calls), patch.object(Transaction, "overlapping", nullcontext):
                began = time.perf_counter()
                await _write(store, timed)
                seconds = time.perf_counter() - began
        events = sum(map(len, timed))
        return {
            "Its statements alone": events / watch.seconds,
            "Its Python alone": events / (seconds - watch.seconds),
        }

    return asyncio.run(measure())


async def _write(store: Store, batches: Sequence[Sequence[bytes]]) -> None:
    async def entries(lines: Sequence[bytes]) -> AsyncIterator[list[Entry]]:
        yield [(number, 0, line) for number, line in enumerate(lines, start=1)]

    for lines in batches:
        ingest = Ingest(store, Grant.for_operator("benchmark"), NAMESPACE, print, FILE_BATCH)
        await ingest.run(entries(lines))
        check_equal("Events stored", ingest.report.stored, len(lines))


def parts_of_disk(kind: str, url: str) -> dict[str, int]:
    """The bytes that a store would take with less in it."""
    with connect(url) as driver:
        sizes = driver.fetch(_SIZES[kind])
    return {
        "The same, without the steps": sum(size for table, _, size in sizes if table != "steps"),
        "The same, with no index but primary keys": sum(size for _, is_needed, size in sizes if is_needed),
    }
