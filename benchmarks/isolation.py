"""One tenant's small requests, alone and while another floods the gateway with aggregates or ingests."""

import time
from contextlib import closing
from itertools import cycle, islice
from random import Random

import orjson

from testkit.drivers import connect
from testkit.figures import Figure, Measured, Spread, check_equal, milliseconds, percentile
from testkit.gateways import request_body

from .databases import Bench
from .dataset import NAMESPACE
from .gateways import Client, Json, Stream, gateway, rate_of, token_for
from .programs import find
from .queries import AGGREGATE, COUNT, P95, PAGE, Condition, ids_of, type_is
from .realistic import SEED, TYPES
from .writes import stream_file

_QUIET = "billing"
_MAX_INGESTS = 128  # the default quota
_FLOODS = ((64, 100), (8, 2_000), (2 * _MAX_INGESTS, 100))  # producers, and the events in each request
_QUOTAS = (4, 64)  # one that suits a small machine, and the default
_ROUNDS = 3
_PAGE_SIZE = 10
_HEAVY = [
    request_body(AGGREGATE, {"groupBy": [{"field": "WORKFLOW_TYPE"}, by], "measures": [COUNT, P95]})
    for by in ({"attribute": "Region"}, {"attribute": "Priority"}, {"field": "STATUS"})
]


def isolation(bench: Bench) -> Measured:
    find("wrk")
    beside_aggregates = [_at_quota(bench, quota) for quota in _QUOTAS if bench.kind == "postgresql"]
    beside_ingests = [figure for flood in _FLOODS for figure in _beside_ingests(bench, *flood)]
    return Measured([*beside_aggregates, *beside_ingests])


def _at_quota(bench: Bench, quota: int) -> Figure:
    url, policy = bench.loaded("small"), bench.workspace / "quotas.json"
    policy.write_bytes(orjson.dumps({"default": {"max_concurrent": quota}}))
    runs, conditions = bench.dataset.newest[:2_000], [type_is(name) for name in TYPES]
    with (
        gateway(url, variables={"RUNGLASS_QUOTA_FILE": str(policy)}) as noisy,
        closing(Client(noisy.port, token_for(_QUIET))) as quiet,
    ):

        def page(condition: Condition) -> Json:
            return quiet.query(PAGE, {"where": condition.where, "first": _PAGE_SIZE})

        def p99(seconds: float) -> float:
            ends, upcoming, times = time.monotonic() + seconds, cycle(conditions), []
            while time.monotonic() < ends:
                times.append(milliseconds(page, next(upcoming)))
            return percentile(times, 99)

        quiet.post(f"/ingest/{_QUIET}", b"".join(run.summary() for run in runs))
        for condition in conditions:
            check_equal(condition.text, ids_of(page(condition)), condition.first_of(runs, _PAGE_SIZE))
        for body in _HEAVY:
            groups = noisy.post("/graphql", body)["data"]["aggregate"]["nodes"]
            counted = sum(group["values"][0]["number"] for group in groups)
            check_equal("Runs in a heavy aggregate", counted, bench.dataset.count("small"))
        rate_of(noisy.start_wrk(_HEAVY, quota, 1))  # opens the pool's connections
        _wait_until_idle(bench)
        alone, beside, completed, seconds = [], [], 0.0, bench.seconds(2.5)
        for _ in range(min(_ROUNDS, bench.dataset.scaled(10 * _ROUNDS))):
            alone.append(p99(bench.seconds(1.5)))
            with noisy.start_wrk(_HEAVY, quota, int(seconds) + 1) as wrk:
                time.sleep(0.3)
                beside.append(p99(seconds))
                completed += rate_of(wrk)
            _wait_until_idle(bench)
    check_equal("Whether any heavy aggregate was answered meanwhile", completed > 0, True)
    work = f"p99 of small pages, beside {quota} requests for heavy aggregates"
    return Figure(work, "ms", Spread.of(beside), "the same pages alone", Spread.of(alone), ("at most", 3))


def _beside_ingests(bench: Bench, producers: int, size: int) -> list[Figure]:
    url, lines = bench.create("flood"), (line for run in bench.dataset.newest for line in run.lines())
    with gateway(url) as noisy, closing(Client(noisy.port, token_for(_QUIET))) as quiet:
        requests = {
            "small pages": lambda _: quiet.query(PAGE, {"first": _PAGE_SIZE}),
            "one-event ingests": lambda _: quiet.post(f"/ingest/{_QUIET}", next(lines)),
            "100-event ingests": lambda _: quiet.post(f"/ingest/{_QUIET}", b"".join(islice(lines, 100))),
        }

        def times(seconds: float) -> dict[str, list[float]]:
            """The pauses keep the samples from crowding into the moments when the gateway is free."""
            ends, found = time.monotonic() + seconds, {name: list[float]() for name in requests}
            while time.monotonic() < ends:
                for name, request in requests.items():
                    found[name].append(milliseconds(request, None))
                    time.sleep(chance.uniform(0, 0.02))
            return found

        chance, flood = Random(SEED), Stream(noisy, stream_file(bench, 20_000))
        quiet.post(f"/ingest/{_QUIET}", b"".join(islice(lines, 1_000)))
        alone = times(bench.seconds(6))
        seconds, is_refused = int(bench.seconds(8)) + 2, producers > _MAX_INGESTS
        if is_refused:  # they would soon use up the stream, so they repeat one request
            wrk = noisy.start_wrk([b"".join(flood.take(size))], producers, seconds, f"/ingest/{NAMESPACE}")
        else:
            wrk = flood.start(size, producers, seconds)
        with wrk:
            time.sleep(0.5)
            beside = times(bench.seconds(8))
            if not is_refused:
                flood.finish(wrk)
    with connect(url) as driver:  # wrk would leave out the requests that are under way at its end
        [(stored,)] = driver.fetch("SELECT last_position FROM namespaces WHERE name = ?", NAMESPACE)
    bench.drop("flood")
    figures = [
        Figure(
            f"p{rank} of {name}, beside {producers} producers of {size:,} events a request",
            "ms",
            Spread.of([percentile(beside[name], rank)]),
            "the same alone",
            Spread.of([percentile(alone[name], rank)]),
            ("at most", 3),
        )
        for name in requests
        for rank in (50, 95)
    ]
    if not is_refused:
        figures.append(
            Figure("The rate that those producers kept", "events/s", Spread.of([stored / seconds]))
        )
    return figures


def _wait_until_idle(bench: Bench) -> None:
    """Hanging up cancels the aggregates, and the gateway's deadline ends any that it does not."""
    while bench.server.query("SELECT 1 FROM pg_stat_activity WHERE datname = 'small' AND state = 'active'"):
        time.sleep(0.1)
