"""Scans of realistic runs over HTTP, beside bare DuckDB and SQL on PostgreSQL, and the replica's costs."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from statistics import geometric_mean

import duckdb
import orjson

from runglass.backends.replica.folder import Status
from runglass.core.slices import in_slices
from testkit.drivers import connect
from testkit.figures import Figure, Measured, Spread, check_equal, milliseconds, percentile, race
from testkit.gateways import wait_until

from . import realistic
from .databases import Bench
from .dataset import NAMESPACE
from .gateways import Client, Release, gateway, gateway_process, token_for
from .peers import duckdb_peer, on_postgresql, postgresql_peer, store_as_peer
from .queries import PAGE
from .questions import FURTHER, ORDINARY, Question, rows_of
from .surfaces import surfaces

_FOLDER, _DUCKDB = "replica", "bare DuckDB"
_EVENTS_A_SECOND, _POSTS_A_SECOND, _PRODUCERS = 1_000, 10, 4
_IN_2020 = 1_580_000_000_000  # the runs that are ingested meanwhile are purged by their age


def scans(bench: Bench) -> Measured:
    count, url = bench.dataset.count("large"), bench.loaded("large")
    variables = bench.replica_variables(_FOLDER, fresh=True)
    bench.settle("large")  # a kept server has lost its counts of changes, as after a crash
    with connect(url) as store:  # a store that is being served has its runs in the cache
        store.fetch(
            "SELECT MAX(LENGTH(packed_attributes)) FROM executions WHERE namespace_id > 0 AND position > 0"
        )
    with gateway(url, variables=variables) as client:
        upkeep = _first_fill(bench, client)
    began = time.perf_counter()
    with gateway(url, variables=variables) as client:
        wait_until(partial(_is_from_replica, client))
        upkeep.append(
            _figure("From starting the server to a fast answer", "s", time.perf_counter() - began, 3)
        )
        figures = _questions(bench, client, count)
        figures += surfaces(bench, client)
        idle = _mean_time(bench, client)
        with _ingesting(url, client.port) as rate:
            busy = _mean_time(bench, client)
        work = f"The seven, while {_EVENTS_A_SECOND:,} events a second are ingested"
        figures.append(Figure(work, "ms", busy, "ourselves, idle", idle, ("at most", 2.5)))
        figures.append(
            Figure("The rate that the ingest kept", "events/s", Spread.of(rate), target=("at least", 990))
        )
        server = gateway_process()
        upkeep.append(
            _figure("The server's memory after all that", "MB", server.memory_info().rss / 1e6, 1_000)
        )
    return Measured([*figures, *upkeep], {"DuckDB": duckdb.__version__})


def _figure(work: str, unit: str, value: float, most: float | None = None) -> Figure:
    return Figure(work, unit, Spread.of([value]), target=None if most is None else ("at most", most))


def _until(is_done: Callable[[], bool], meanwhile: Callable[[], object]) -> None:
    give_up_at = time.monotonic() + 1_200
    while not is_done():
        check_equal("The replica became ready", time.monotonic() < give_up_at, True)
        meanwhile()


def _is_from_replica(client: Client) -> bool:
    """A store that answers in its place is stopped at once."""
    body = {"query": ORDINARY[-1].document, "extensions": {"budget": {"max_time_ms": 150}}}
    return client.post("/graphql", orjson.dumps(body), may_fail=True)["extensions"]["cost"][
        "answered_by"
    ] == ["replica"]


def _first_fill(bench: Bench, client: Client) -> list[Figure]:
    def has(reached: Callable[[Status], bool]) -> bool:
        return any(map(reached, bench.replica_statuses(_FOLDER)))

    def page(times: list[float]) -> None:
        times.append(milliseconds(partial(client.query, PAGE), {}))
        time.sleep(0.01)

    began, during, after = time.perf_counter(), list[float](), list[float]()
    _until(partial(has, lambda status: status.behind is not None), partial(page, during))
    executions = time.perf_counter() - began
    _until(partial(has, lambda status: status.has_steps and status.state == "ready"), partial(page, during))
    steps = time.perf_counter() - began
    _until(lambda: len(after) >= min(len(during), 1_000), partial(page, after))
    size = sum(path.stat().st_size for path in bench.workspace.glob(f"{bench.kind}-{_FOLDER}/*/*.duckdb"))
    busy, idle = (Spread.of([percentile(times, 99)]) for times in (during, after))
    return [
        _figure("First fill of the executions", "s", executions, 30),
        _figure("First fill of the steps too", "s", steps),
        Figure("p99 of a page during the fill", "ms", busy, "the same afterwards", idle, ("at most", 2)),
        _figure("The replica's file", "MB", size / 1e6),
    ]


def _questions(bench: Bench, client: Client, count: int) -> list[Figure]:
    times: dict[str, dict[str, Spread]] = {}
    with ExitStack() as peers:
        bare, postgresql = (
            peers.enter_context(duckdb_peer(bench, count)),
            peers.enter_context(on_postgresql(bench)),
        )
        narrow = peers.enter_context(postgresql_peer(postgresql, count))
        store = peers.enter_context(store_as_peer(postgresql.loaded("large")))
        contenders: dict[str, Callable[[Question], object]] = {
            "ours": lambda question: client.query(question.document, {}),
            _DUCKDB: lambda question: bare.execute(question.sql).fetchall(),
        }
        by_sql = {
            "SQL on PostgreSQL, in narrow tables": lambda each: list(map(tuple, narrow.fetch(each.sql))),
            "SQL on the store's own tables": lambda each: list(
                map(tuple, store.fetch(each.sql_in_store or each.sql))
            ),
        }
        for question in (*ORDINARY, *FURTHER):
            ours = rows_of(client.query(question.document, {}))
            for name, peer in ((_DUCKDB, contenders[_DUCKDB]), *by_sql.items()):
                check_equal(f"{question.work}, on {name}", ours, peer(question))
            times[question.work] = race(contenders, [question], bench.seconds(2)) | race(
                by_sql, [question], 0
            )

    def mean(questions: Sequence[Question], name: str) -> Spread:
        return Spread.of([geometric_mean(times[each.work][name].median for each in questions)])

    figures: list[Figure] = []
    for questions, number in ((ORDINARY, "seven ordinary"), (FURTHER, "five further")):
        work, ours = f"**Geometric mean of {number} questions**", mean(questions, "ours")
        figures += [
            Figure(work, "ms", ours, name, mean(questions, name), ("at least", 15), True) for name in by_sql
        ]
        figures.append(Figure(work, "ms", ours, _DUCKDB, mean(questions, _DUCKDB), ("at most", 2)))
        figures += [
            Figure(
                each.work, "ms", times[each.work]["ours"], _DUCKDB, times[each.work][_DUCKDB], ("at most", 4)
            )
            for each in questions
        ]
    return figures


def _mean_time(bench: Bench, client: Client) -> Spread:
    contenders = {each.work: partial(client.query, each.document) for each in ORDINARY}
    return Spread.of(
        [geometric_mean(each.median for each in race(contenders, [{}], bench.seconds(10)).values())]
    )


@contextmanager
def _ingesting(url: str, port: int) -> Iterator[list[float]]:
    """Sends events in order of time, so that a run changes in several requests. Gives the final rate."""
    end = _IN_2020 + int(time.time()) % 10**9  # this seeds new ids, as the last ones have tombstones
    runs = (run for run in realistic.runs(2_000, end, days=26 / 86_400) if run.closed_at)
    lines = realistic.in_order_of_time(runs)
    size, is_over, began = _EVENTS_A_SECOND // _POSTS_A_SECOND, threading.Event(), time.monotonic()
    waiting, stored = deque(enumerate(in_slices(lines, size))), list[int]()
    rate: list[float] = []

    def send() -> None:
        """Several take turns, so that one slow write does not hold back the rate."""
        with closing(Client(port, token_for(NAMESPACE))) as sender:
            while not is_over.is_set():
                turn, batch = waiting.popleft()
                time.sleep(max(0, began + turn / _POSTS_A_SECOND - time.monotonic()))
                stored.append(sender.post(f"/ingest/{NAMESPACE}", b"".join(batch))["stored"])

    with ThreadPoolExecutor(_PRODUCERS) as producers, closing(Client(port, token_for(NAMESPACE))) as client:
        sending = [producers.submit(send) for _ in range(_PRODUCERS)]
        try:
            yield rate
        finally:
            is_over.set()
            for each in sending:
                each.result()
            rate.append(sum(stored) / (time.monotonic() - began))
            client.post(f"/ingest/{NAMESPACE}", b"".join(line for _, batch in waiting for line in batch))
            Release().run(url, ["purge", NAMESPACE, "--older-than", "2000d", "--yes"])
