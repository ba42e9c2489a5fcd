"""Measures what bounds a write: the database's time for our statements, Python's for the rest, and disk."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import nullcontext
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

from runglass.backends.connections.transaction import Transaction
from runglass.backends.store import open_store
from runglass.core.access import Grant
from runglass.gateway.settings.deployment import cluster_of
from runglass.sources.files.entries import Entry
from runglass.sources.ingest import FILE_BATCH_LINES, Ingest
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


class Limits(NamedTuple):
    """Events a second, if only that part took any time."""

    statements: float  # in the database and its driver, with the commit
    python: float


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


def limits(url: str, file: Path, size: int, count: int, untimed: int = 0) -> Limits:
    """Writes batches one after another in this process, with no HTTP and nothing overlapped."""

    async def measure() -> Limits:
        async with open_store(cluster_of(settings_for(url))) as store:
            (backend,), watch = store.cluster.backends.values(), _Stopwatch()
            dialect, grant = backend.runner.dialect, Grant.for_operator("benchmark")

            async def write(most: int) -> int:
                entries: list[Entry] = [(number, 0, line) for number, line in islice(lines, most)]

                async def batches() -> AsyncIterator[list[Entry]]:
                    yield entries

                ingest = Ingest(store, grant, NAMESPACE, print, FILE_BATCH_LINES)
                await ingest.run(batches())
                check_equal("Events stored", ingest.report.stored, len(entries))
                return len(entries)

            await write(untimed)
            timed = {name: watch.timed(getattr(dialect, name)) for name in ("begin", "fetch", "insert")}
            with patch.multiple(dialect, **timed), patch.object(Transaction, "overlapping", nullcontext):
                began = time.perf_counter()
                events = sum([await write(size) for _ in range(count)])
                seconds = time.perf_counter() - began
        return Limits(events / watch.seconds, events / (seconds - watch.seconds))

    with file.open("rb") as opened:
        lines = enumerate(opened, start=1)
        return asyncio.run(measure())


def parts_of_disk(kind: str, url: str) -> dict[str, int]:
    """The bytes that a store would take with less in it."""
    with connect(url) as driver:
        sizes = driver.fetch(_SIZES[kind])
    return {
        "The same, without the steps": sum(size for table, _, size in sizes if table != "steps"),
        "The same, with no index but primary keys": sum(size for _, is_needed, size in sizes if is_needed),
    }
