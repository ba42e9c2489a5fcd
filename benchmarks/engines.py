"""Follows Airflow, Prefect, Dagster or DBOS with PostgreSQL behind it, and prints a table for its docs page.

scripts/install-engines airflow prefect dagster-postgresql dbos
.venv/bin/python -m benchmarks.engines airflow
"""

import argparse
import random
import signal
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from runglass.core.instants import now, parse_instant
from testkit.commands import started
from testkit.engines.copies import Copy, eventually, settings_file
from testkit.engines.proxy import proxy_to
from testkit.engines.servers import Engine
from testkit.figures import check_equal
from testkit.gateways import Tenant, running_gateway, settings_for
from testkit.servers import start_own
from testkit.source_databases import EngineDatabase, engine_database

from .engine_runs import RECIPES, copy_run
from .programs import clean_environment

_FAILED_ONE_IN = 10
_LAG_SAMPLES = 7
_IDLE_SECONDS = 30  # this takes in one poll with the whole overlap
_COUNTS = "{ executions { totalCount } steps { totalCount } }"
_CLOSED_AT = "query ($id: String!) { executions(where: { executionId: { eq: $id } }) { nodes { closedAt } } }"
_STATEMENTS = """SELECT coalesce(sum(calls), 0) FROM pg_stat_statements
WHERE userid::regrole::text LIKE 'reader%' AND query ILIKE 'SELECT%'"""


class Meter:
    """Prints a row for each stage. The engine's time includes whatever its server does by itself."""

    def __init__(self, engine: Engine, database: EngineDatabase, requests: Callable[[], int]) -> None:
        ((backend,),) = database.run("SELECT pg_backend_pid()")
        self._postgres = psutil.Process(backend).parent()
        self._server = engine.server and psutil.Process(engine.server.pid)
        self._requests = requests
        print("| Stage | Seconds | Requests | Engine's CPU seconds | PostgreSQL's CPU seconds |")
        print("|---|---|---|---|---|")

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        before = self._read()
        yield
        seconds, requests, engine, postgres = (
            new - old for new, old in zip(self._read(), before, strict=True)
        )
        print(f"| {name} | {seconds:.1f} | {requests:,.0f} | {engine:.1f} | {postgres:.1f} |", flush=True)

    def _read(self) -> tuple[float, ...]:
        return time.monotonic(), self._requests(), _cpu_seconds(self._server), _cpu_seconds(self._postgres)


def _cpu_seconds(root: psutil.Process | None) -> float:
    total = 0.0
    for process in (root, *root.children(recursive=True)) if root else ():
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])  # with its children that have ended
    return total


def _fill(kind: str, engine: Engine, database: EngineDatabase, tenant: Tenant, count: int) -> int:
    """Returns the number of steps. Of the runs, most have three steps and succeed, and the rest fail."""
    recipe, copy = RECIPES[kind], Copy(tenant, **engine.source)

    def status_of(id: str) -> str | None:
        copy.poll()
        return copy.runs().get(id, {}).get("status")

    eventually(partial(status_of, small := recipe.run(engine, "small")), "COMPLETED")
    eventually(partial(status_of, failing := recipe.run(engine, "payment")), "FAILED")
    time.sleep(3)  # Prefect records tasks late
    copy.reconcile()
    numbers = f"SELECT n FROM generate_series(1, {count}) n WHERE n % {_FAILED_ONE_IN}"
    copy_run(database, recipe.tables, small, f"{numbers} > 0")
    copy_run(database, recipe.tables, failing, f"{numbers} = 0")
    database.run("ANALYZE")
    failed = count // _FAILED_ONE_IN
    return (count - failed + 1) * len(copy.steps(small)) + (failed + 1) * len(copy.steps(failing))


def _lag(kind: str, engine: Engine, tenant: Tenant) -> float:
    """From a new run's end, as the engine dates it, until a query shows that it has ended."""
    time.sleep(random.uniform(0, 2))  # out of step with the polls
    id, give_up_at = RECIPES[kind].run(engine, "small"), time.monotonic() + 60
    while time.monotonic() < give_up_at:
        for run in tenant.query(_CLOSED_AT, id=id)["executions"]["nodes"]:
            if run["closedAt"]:
                return (now() - parse_instant(run["closedAt"])) / 1e6
        time.sleep(0.05)
    raise TimeoutError("the run's end was not copied")


def measure(kind: str, count: int, folder: Path) -> None:
    with ExitStack() as running:
        options = {"shared_preload_libraries": "pg_stat_statements"}
        server = running.enter_context(start_own("postgresql", options=options))
        database = running.enter_context(engine_database(server))
        engine = running.enter_context(RECIPES[kind].running(folder, database.url))
        store = folder / "runglass.db"
        gateway = running.enter_context(running_gateway(settings_for(f"sqlite:///{store}")))
        steps, tenant = _fill(kind, engine, database, gateway.tenant(), count), gateway.tenant()
        if engine.server:
            proxy = running.enter_context(proxy_to(engine.source["url"]))
            url, requests = proxy.url, partial(len, proxy.requests)
        else:
            database.run("CREATE EXTENSION pg_stat_statements")
            database.grant_as_documented("dbos.workflow_status")
            url, requests = database.reader_url, lambda: int(database.run(_STATEMENTS)[0][0])
        settings = settings_file(tenant, engine.source | {"url": url}, folder)
        variables = clean_environment() | {"RUNGLASS_CONFIG": settings, "RUNGLASS_DATA_DIR": str(folder)}

        def source() -> dict[str, Any]:
            return next(iter(tenant.query("{ sources { phase reconciledAt } }")["sources"]), {})

        print(f"{kind} on PostgreSQL {server.version}: {count + 2:,} runs, {steps:,} steps\n")
        meter = Meter(engine, database, requests)
        with meter.stage("Idle, with no follower"):
            time.sleep(5)
        with meter.stage("Backfill, from starting `runglass follow`"):
            running.enter_context(started(variables, "follow"))
            eventually(lambda: source().get("phase"), "CAUGHT_UP", 600)
        totals = [int(each["totalCount"]) for each in tenant.query(_COUNTS).values()]
        check_equal("The runs and steps", totals, [count + 2, steps])
        with meter.stage("A reconciliation"):
            eventually(lambda: bool(source()["reconciledAt"]), True, 600)
        with meter.stage("Idle, with the follower"):
            time.sleep(_IDLE_SECONDS)
        lags = [_lag(kind, engine, tenant) for _ in range(_LAG_SAMPLES)]
        print(f"\nLag of {len(lags)} runs: median {statistics.median(lags):.1f} s, most {max(lags):.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kind", choices=RECIPES)
    parser.add_argument("--runs", type=int, default=5_000, help="how many copies to make; default: 5000")
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    with tempfile.TemporaryDirectory() as folder:
        measure(arguments.kind, arguments.runs, Path(folder))


if __name__ == "__main__":
    main()
