"""Ingest over HTTP and from files, beside release 0.1.0, which wrote no steps and had no replica."""

import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from testkit.drivers import connect
from testkit.figures import Figure, Measured, Spread, check_equal

from . import realistic
from .databases import Bench
from .dataset import NAMESPACE
from .gateways import Release, Stream, gateway
from .programs import find

_FIRST = "release 0.1.0"
_ROUNDS = 3
_RUNS_A_SECOND = 40  # in the stream's own time, which decides how its runs interleave
_rates_on_postgresql: dict[str, Spread] = {}


class _Load(NamedTuple):
    events_a_second: float
    peak_bytes: int
    disk_bytes: int


def writes(bench: Bench) -> Measured:
    find("wrk")
    releases = {"ours": Release(), _FIRST: bench.first_release()}
    figures = [*_over_http(bench, releases), *_from_files(bench, releases)]
    for name in releases:
        bench.drop(_database(name))
    rates = {each.work: each.ours for each in figures if each.unit == "events/s"}
    if bench.kind == "postgresql":
        _rates_on_postgresql.update(rates)
    elif bench.kind != "sqlite" and _rates_on_postgresql:
        figures += [
            Figure(
                work,
                "events/s",
                rate,
                "ourselves on PostgreSQL",
                _rates_on_postgresql[work],
                ("at least", 0.5),
            )
            for work, rate in rates.items()
        ]
    return Measured(figures)


def stream_file(bench: Bench, count: int) -> Path:
    """The events of so many runs, in order of time."""
    runs = realistic.runs(count, days=count / _RUNS_A_SECOND / 86_400)
    return bench.file(f"stream-{count}.jsonl", lambda: realistic.in_order_of_time(runs))


def _database(release: str) -> str:
    return "writes" if release == "ours" else "writes_first"


def _against_first(bench: Bench, work: str, rates: dict[str, list[float]], least: float) -> Figure:
    has_target = bench.kind in ("sqlite", "postgresql")
    ours, theirs = Spread.of(rates["ours"]), Spread.of(rates[_FIRST])
    return Figure(work, "events/s", ours, _FIRST, theirs, ("at least", least) if has_target else None)


def _over_http(bench: Bench, releases: dict[str, Release]) -> Iterator[Figure]:
    file = stream_file(bench, 20_000)
    works = {
        "One event to a request, 20 producers": (1, 20, 10),
        "One event to a request, one producer": (1, 1, 1),
        "100 events to a request, one producer": (100, 1, 2),
        "100 events to a request, four producers": (100, 4, 2),
    }
    with ExitStack() as running:
        streams: dict[str, Stream] = {}
        for name, release in releases.items():
            url = bench.create(_database(name), release)
            replica = {} if release.folder else bench.replica_variables("writes-replica", fresh=True)
            streams[name] = Stream(running.enter_context(gateway(url, release, replica)), file)
            streams[name].rate(lines=100, producers=1, seconds=1)  # so that updates find runs to update
        for work, (lines, producers, least) in works.items():
            rates: dict[str, list[float]] = {name: [] for name in streams}
            for _ in range(_ROUNDS):
                for name, stream in streams.items():
                    rates[name].append(stream.rate(lines, producers, seconds=2))
            yield _against_first(bench, work, rates, least)


def _from_files(bench: Bench, releases: dict[str, Release]) -> Iterator[Figure]:
    for count in (bench.dataset.count("small"), *[bench.dataset.count("large")] * bench.has_large_files):
        file = bench.file(
            f"new-{count}.jsonl", lambda count=count: (run.summary() for run in realistic.runs(count))
        )
        loads = {name: _load(bench, name, release, file, count) for name, release in releases.items()}
        rates = {name: [each.events_a_second] for name, each in loads.items()}
        yield _against_first(bench, f"A file of {count:,} new runs, one event each", rates, 2)
    yield Figure(
        "Its peak memory", "MB", Spread.of([loads["ours"].peak_bytes / 1e6]), target=("at most", 300)
    )
    count = bench.dataset.scaled(20_000)
    file = stream_file(bench, count)
    loads = {name: _load(bench, name, release, file, count) for name, release in releases.items()}
    rates = {name: [each.events_a_second] for name, each in loads.items()}
    yield _against_first(bench, f"A file of the stream, {count:,} runs", rates, 1)
    ours, theirs = (Spread.of([each.disk_bytes / count]) for each in loads.values())
    yield Figure("Disk for each of those runs", "bytes", ours, _FIRST, theirs, ("at most", 1))


def _load(bench: Bench, name: str, release: Release, file: Path, count: int) -> _Load:
    url = bench.create(_database(name), release)
    empty = bench.disk_bytes(_database(name))
    command = [*release.command, "ingest", str(file), "--namespace", NAMESPACE]
    began, peak = time.perf_counter(), 0
    with psutil.Popen(command, env=release.environment(url), stdout=subprocess.DEVNULL) as process:
        # The kernel's own peak for a child starts at its parent's size, so it is sampled instead.
        while process.poll() is None:
            time.sleep(0.05)
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, process.memory_info().rss)
    seconds = time.perf_counter() - began
    with connect(url) as driver:
        runs, events = driver.fetch("SELECT COUNT(*), SUM(event_count) FROM executions")[0]
    check_equal("Runs stored", runs, count)
    return _Load(int(events) / seconds, peak, bench.disk_bytes(_database(name)) - empty)
