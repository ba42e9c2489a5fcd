"""The scans' questions over ten times the large set, beside the large set itself.

Ingesting so many events would take hours, so the large store's runs are copied by SQL, ten times each. The
copy has only what the replica reads: no events, no ledgers, and few indexes.
"""

import sqlite3
import time
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import psutil

from testkit.figures import Figure, Measured, Spread, check_equal, race

from .databases import Bench
from .gateways import Client, gateway, gateway_process
from .questions import FURTHER, ORDINARY, rows_of

_TIMES = 10
_NAME = "tenfold"
_INDEXES = ("executions_by_position", "executions_by_status")
_WHOLE = ("namespaces", "attribute_definitions", "attribute_keys", "commit_tokens")
# Each table's order is that of its main index, which keeps the inserts sequential.
_COPIED = {"executions": "position", "steps": "execution_key", "attribute_values": "execution_key"}
_CHANGED = {
    "execution_key": "CAST(substr(execution_key, 1, 15) || char(48 + copy) AS BLOB)",
    "position": f"position * {_TIMES} - copy",
    "workflow_id": "workflow_id || '-' || copy",
    "ledger": "''",
}


def tenfold(bench: Bench) -> Measured:
    large, count = bench.loaded("large"), bench.dataset.count("large")
    if not (done := bench.workspace / f"sqlite-{_NAME}.loaded").exists():
        _copy(bench, bench.workspace / "large.db")
        done.touch()
    with gateway(bench.url(_NAME), variables=bench.replica_variables(f"{_NAME}-replica")) as ten:
        server = gateway_process()
        fill_mb = _await_fill(bench, server)
        with gateway(large, variables=bench.replica_variables("replica")) as one:
            bench.await_replica("replica")
            figures = _questions(bench, one, ten, count)
        peaks = {"the server": _peak_mb(server), "the process that fills the replica": fill_mb}
    limit = ("at most", 1_000)
    figures += [
        Figure(f"Peak memory of {name}", "MB", Spread.of([mb]), target=limit) for name, mb in peaks.items()
    ]
    return Measured(figures)


def _copy(bench: Bench, source: Path) -> None:
    with closing(
        sqlite3.connect(bench.create(_NAME).removeprefix("sqlite:///"), isolation_level=None)
    ) as store:
        store.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -2000000"
        )
        indexes = (
            "SELECT name FROM sqlite_master WHERE type = 'index' AND sql NOT NULL AND tbl_name IN (?, ?, ?)"
        )
        for name in {name for (name,) in store.execute(indexes, [*_COPIED])} - {*_INDEXES}:
            store.execute(f"DROP INDEX {name}")
        store.execute("ATTACH ? AS large", [str(source)])
        for table in _WHOLE:
            store.executescript(
                f"DELETE FROM main.{table}; INSERT INTO main.{table} SELECT * FROM large.{table}"
            )
        store.execute(
            f"UPDATE main.namespaces SET last_position = last_position * {_TIMES}, purged_count = 0"
        )
        copies = " UNION ALL ".join(f"SELECT {copy} AS copy" for copy in reversed(range(_TIMES)))
        for table, order in _COPIED.items():
            names = [name for (name,) in store.execute("SELECT name FROM pragma_table_info(?)", [table])]
            rows = f"FROM large.{table} AS source CROSS JOIN ({copies}) ORDER BY namespace_id, source.{order}"
            values = ", ".join(_CHANGED.get(name, f'"{name}"') for name in names)
            store.execute(f"INSERT INTO main.{table} SELECT {values} {rows}")
        store.execute("PRAGMA main.journal_mode = WAL")


def _await_fill(bench: Bench, server: psutil.Process) -> float:
    """Returns the fill's peak memory. The workspace keeps that with the replica, which is filled once."""
    kept, peak = bench.workspace / f"sqlite-{_NAME}-fill-mb", 0.0
    while not any(
        each.has_steps and each.state == "ready" for each in bench.replica_statuses(f"{_NAME}-replica")
    ):
        with suppress(psutil.Error, OSError, StopIteration):  # it has just ended
            peak = max([peak, *map(_peak_mb, server.children())])
        time.sleep(1)
    if not kept.exists():
        kept.write_text(str(peak))
    return float(kept.read_text())


def _peak_mb(process: psutil.Process) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) * 1_024 / 1e6


def _questions(bench: Bench, one: Client, ten: Client, count: int) -> list[Figure]:
    counted = ORDINARY[0].document
    expected = [(*keys, runs * _TIMES) for *keys, runs in rows_of(one.query(counted, {}))]
    check_equal("The copy's counts", rows_of(ten.query(counted, {})), expected)
    against, figures = f"ourselves at {count:,}", list[Figure]()
    for questions, number in ((ORDINARY, "seven ordinary"), (FURTHER, "five further")):
        times = {
            each.work: race(
                {"one": partial(one.query, each.document), "ten": partial(ten.query, each.document)},
                [{}],
                bench.seconds(2),
            )
            for each in questions
        }
        small, large = (
            Spread.of([geometric_mean(each[name].median for each in times.values())])
            for name in ("one", "ten")
        )
        figures.append(
            Figure(f"**Geometric mean of {number} questions**", "ms", large, against, small, ("at most", 12))
        )
        figures += [Figure(work, "ms", each["ten"], against, each["one"]) for work, each in times.items()]
    return figures
