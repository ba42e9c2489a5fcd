"""Ingest over HTTP and from files.

SQLite and PostgreSQL are measured beside release 0.1.0, which wrote no steps and had no replica. MariaDB and
MySQL are compared with what the same part gave on PostgreSQL, earlier in the same run.
"""

import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from runglass.sources.ingest import FILE_BATCH
from testkit.drivers import connect
from testkit.figures import Figure, Measured, Skipped, Spread, check_equal

from . import realistic
from .databases import Bench
from .dataset import NAMESPACE
from .gateways import Release, Stream, gateway
from .programs import find
from .write_limits import limits, parts_of_disk

_Rates = dict[str, list[float]]  # of each release, in each round

_OURS, _FIRST = "ours", "release 0.1.0"
_DATABASES = {_OURS: "writes", _FIRST: "writes_first"}
_ROUNDS = 3
_RUNS_A_SECOND = 40  # in the stream's own time, which decides how its runs interleave
_rates_on_postgresql: dict[str, Spread] = {}


class _Work(NamedTuple):
    name: str
    lines: int
    producers: int
    least: float  # times the first release's rate


_OVER_HTTP = (
    _Work("One event to a request, 20 producers", 1, 20, 10),
    _Work("One event to a request, one producer", 1, 1, 1),
    _Work("100 events to a request, one producer", 100, 1, 2),
    _Work("100 events to a request, four producers", 100, 4, 2),
)


class _Load(NamedTuple):
    events_a_second: float
    peak_bytes: int
    disk_bytes: int
    parts_of_disk: dict[str, int]


def writes(bench: Bench) -> Measured:
    find("wrk")
    file, figures = stream_file(bench, 20_000), list[Figure]()
    with ExitStack() as running:
        streams, urls = dict[str, Stream](), dict[str, str]()
        for name, release in _releases(bench).items():
            url = urls[name] = bench.create(_DATABASES[name], release)
            running.callback(bench.drop, _DATABASES[name])
            replica = {} if release.folder else bench.replica_variables("writes-replica", fresh=True)
            streams[name] = Stream(running.enter_context(gateway(url, release, replica)), file)
            streams[name].rate(lines=100, producers=1, seconds=1)  # so that updates find runs to update
        for work in _OVER_HTTP:
            rates: _Rates = {name: [] for name in streams}
            for _ in range(_ROUNDS):
                for name, stream in streams.items():
                    rates[name].append(stream.rate(work.lines, work.producers, seconds=2))
            figures.append(figure := _rate(bench, work.name, rates, work.least))
            if _is_missed(figure):
                figures += _beside(figure, _limits_over_http(urls[_OURS], streams[_OURS], work))
    return Measured(figures)


def files(bench: Bench) -> Measured:
    rounds = _ROUNDS if bench.dataset.scale >= 1 else 1
    figures = list(_new_runs(bench, bench.dataset.count("small"), rounds))
    count = bench.dataset.scaled(20_000)
    rates, loads = _loads(bench, file := stream_file(bench, count), count, rounds)
    figure = _rate(bench, f"A file of the stream, {count:,} runs", rates, 1)
    figures += _with_limits(bench, figure, file, FILE_BATCH.lines)
    work, ours = "Disk for each of those runs", loads[_OURS]
    disk = Spread.of([ours.disk_bytes / count])
    if _FIRST not in loads:
        return Measured([*figures, Figure(work, "bytes", disk)])
    theirs = Spread.of([loads[_FIRST].disk_bytes / count])
    figures.append(Figure(work, "bytes", disk, _FIRST, theirs, ("at most", 1)))
    for part, size in ours.parts_of_disk.items():
        figures.append(Figure(part, "bytes", Spread.of([size / count]), _FIRST, theirs))
    return Measured(figures)


def large_file(bench: Bench) -> Measured:
    if not bench.has_large_files:
        raise Skipped("it needs --large-files")
    return Measured(list(_new_runs(bench, bench.dataset.count("large"), rounds=1)))


def stream_file(bench: Bench, count: int) -> Path:
    """The events of so many runs, in order of time."""
    runs = realistic.runs(count, days=count / _RUNS_A_SECOND / 86_400)
    return bench.file(f"stream-{count}.jsonl", lambda: realistic.in_order_of_time(runs))


def _releases(bench: Bench) -> dict[str, Release]:
    return {_OURS: Release()} | ({_FIRST: bench.first_release()} if _is_beside_first(bench) else {})


def _is_beside_first(bench: Bench) -> bool:
    return bench.kind in ("sqlite", "postgresql")


def _rate(bench: Bench, work: str, rates: _Rates, least: float) -> Figure:
    ours = Spread.of(rates[_OURS])
    if bench.kind == "postgresql":
        _rates_on_postgresql[work] = ours
    if _FIRST in rates:
        return Figure(work, "events/s", ours, _FIRST, Spread.of(rates[_FIRST]), ("at least", least))
    if theirs := _rates_on_postgresql.get(work):
        return Figure(work, "events/s", ours, "ourselves on PostgreSQL", theirs, ("at least", 0.5))
    return Figure(work, "events/s", ours)


def _is_missed(figure: Figure) -> bool:
    return figure.headroom is not None and figure.headroom < 1


def _beside(figure: Figure, rates: Mapping[str, float]) -> list[Figure]:
    return [
        Figure(work, "events/s", Spread.of([rate]), figure.against, figure.theirs)
        for work, rate in rates.items()
    ]


def _limits_over_http(url: str, stream: Stream, work: _Work) -> dict[str, float]:
    """The rate that each part of the work would reach alone, on the store as the rounds have left it."""
    size = work.lines * work.producers  # their requests share a commit
    rates = limits(url, stream.take(size * min(150, 12_000 // size)), size)
    rates["Its requests alone"] = stream.rate_of_blanks(work.lines, work.producers, seconds=2)
    return rates | {"The three in turn": 1 / sum(1 / rate for rate in rates.values())}


def _with_limits(bench: Bench, figure: Figure, file: Path, size: int) -> Iterator[Figure]:
    yield figure
    if _is_missed(figure):
        rates = limits(bench.create(_DATABASES[_OURS]), file.read_bytes().splitlines(), size)
        bench.drop(_DATABASES[_OURS])
        yield from _beside(figure, rates)


def _new_runs(bench: Bench, count: int, rounds: int) -> Iterator[Figure]:
    file = bench.file(f"new-{count}.jsonl", lambda: (run.summary() for run in realistic.runs(count)))
    rates, loads = _loads(bench, file, count, rounds)
    figure = _rate(bench, f"A file of {count:,} new runs, one event each", rates, 2)
    yield from _with_limits(bench, figure, file, FILE_BATCH.runs)
    peak = Spread.of([loads[_OURS].peak_bytes / 1e6])
    yield Figure("Peak memory for that file", "MB", peak, target=("at most", 300))


def _loads(bench: Bench, file: Path, count: int, rounds: int) -> tuple[_Rates, dict[str, _Load]]:
    """Returns each release's rates, and its last load."""
    rates: _Rates = {}
    loads: dict[str, _Load] = {}
    for _ in range(rounds):
        for name, release in _releases(bench).items():
            loads[name] = _load(bench, name, release, file, count)
            rates.setdefault(name, []).append(loads[name].events_a_second)
    return rates, loads


def _load(bench: Bench, name: str, release: Release, file: Path, count: int) -> _Load:
    database = _DATABASES[name]
    url = bench.create(database, release)
    empty = bench.disk_bytes(database)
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
    parts = parts_of_disk(bench.kind, url) if name == _OURS and _is_beside_first(bench) else {}
    load = _Load(int(events) / seconds, peak, bench.disk_bytes(database) - empty, parts)
    bench.drop(database)
    return load
