"""The realistic runs as two plain tables, in DuckDB and in PostgreSQL."""

import asyncio
import csv
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import asyncpg
import duckdb

from runglass.backends.tables import POOL
from testkit.drivers import Driver, connect

from . import realistic
from .databases import Bench, kept_server

_TABLES = {
    "runs": "number int, workflow_id text, type text, status text, started_ms bigint, duration_ms bigint, "
    "customer text, region text, priority int, channel text, note text, labels text",
    "steps": "number int, name text, status text, duration_ms bigint, error_type text",
}
_AS_LIST = "ALTER TABLE runs ALTER labels TYPE text[] USING string_to_array(labels, ' ')"
_INDEXES = (
    "runs (number)",
    "runs (started_ms)",
    "runs (status)",
    "steps (number)",
    "steps (status)",
    "steps (name)",
)


def _files(bench: Bench, count: int) -> dict[str, Path]:
    paths = {table: bench.workspace / f"peer-{table}.csv" for table in _TABLES}
    if (done := bench.workspace / "peer-files-written").exists():
        return paths
    with paths["runs"].open("w", newline="") as of_runs, paths["steps"].open("w", newline="") as of_steps:
        runs, steps = csv.writer(of_runs), csv.writer(of_steps)
        for number, run in enumerate(realistic.runs(count)):
            facts = run.workflow_id, run.type, run.status.upper(), run.started_at, _duration(run)
            attributes = map(run.attributes.get, ("Customer", "Region", "Priority", "Channel", "Note"))
            runs.writerow((number, *facts, *attributes, " ".join(run.attributes["Labels"])))
            steps.writerows((number, s.name, s.status.upper(), _duration(s), s.error_type) for s in run.steps)
    done.touch()
    return paths


def _duration(work: realistic.Run | realistic.Step) -> int | None:
    return work.closed_at and work.closed_at - work.started_at


@contextmanager
def duckdb_peer(bench: Bench, count: int) -> Iterator[duckdb.DuckDBPyConnection]:
    with closing(duckdb.connect(bench.workspace / "peer.duckdb")) as database:
        if not database.execute("SHOW TABLES").fetchall():
            database.begin()
            for table, path in _files(bench, count).items():
                database.execute(
                    f"CREATE TABLE {table} ({_TABLES[table]}); COPY {table} FROM '{path}' (HEADER false)"
                )
            database.execute(f"COMMIT; {_AS_LIST}; CHECKPOINT")
        yield database


@contextmanager
def on_postgresql(bench: Bench) -> Iterator[Bench]:
    if bench.kind == "postgresql":
        yield bench
        return
    with kept_server("postgresql", bench.workspace) as server:
        yield replace(bench, kind="postgresql", server=server)


@contextmanager
def postgresql_peer(bench: Bench, count: int) -> Iterator[Driver]:
    async def load() -> None:
        connection = await asyncpg.connect(url)
        for table, path in _files(bench, count).items():
            await connection.execute(f"CREATE TABLE {table} ({_TABLES[table]})")
            await connection.copy_to_table(table, source=path, format="csv")
        for statement in (_AS_LIST, *(f"CREATE INDEX ON {each}" for each in _INDEXES), "VACUUM ANALYZE"):
            await connection.execute(statement)
        await connection.close()

    url = bench.url("peer")
    if not bench.server.query("SELECT 1 FROM pg_database WHERE datname = 'peer'"):
        bench.server.query("CREATE DATABASE peer TEMPLATE template0 LOCALE 'C'")
        asyncio.run(load())
    with connect(url) as driver:
        driver.fetch("SET work_mem = '256MB'")
        yield driver


@contextmanager
def store_as_peer(url: str) -> Iterator[Driver]:
    """Gives a PostgreSQL store's own tables the peers' names, in temporary views."""
    with connect(url) as driver:
        slots = dict(map(tuple, driver.fetch("SELECT attribute_key, slot FROM attribute_definitions")))
        own = f"namespace_id = {driver.fetch('SELECT id FROM namespaces')[0][0]}"
        pooled = ", ".join(
            f"{POOL[slots[key]]} AS {key}" for key in ("Customer", "Region", "Priority", "Note")
        )
        views = {
            "runs": "workflow_id, workflow_type AS type, status, start_order / 1000 AS started_ms, "
            f"duration_ms, {pooled} FROM executions WHERE {own}",
            "labels": f"text_value AS label FROM attribute_values WHERE {own} AND slot = {slots['Labels']}",
            "channels": (
                f"text_value AS channel FROM attribute_values WHERE {own} AND slot = {slots['Channel']}"
            ),
            "steps": f"name, status, duration_ms, error_type FROM public.steps WHERE {own}",
        }
        for name, rest in views.items():
            driver.fetch(f"CREATE TEMPORARY VIEW {name} AS SELECT execution_key AS number, {rest}")
        driver.fetch("SET work_mem = '256MB'")
        yield driver
