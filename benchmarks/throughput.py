"""Requests a second for pages of the small set on PostgreSQL, from servers of one process each."""

import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import NamedTuple

import orjson
import psutil

from runglass.core.instants import format_instant
from testkit.drivers import connect
from testkit.figures import Figure, Measured, Skipped, Spread, check_equal
from testkit.gateways import request_body
from testkit.servers import free_port

from .databases import Bench
from .dataset import NAMESPACE
from .gateways import Client, Json, gateway, rate_of
from .programs import HERE, find, output_of, serving
from .queries import FIELDS, PAGE_SIZE, ids_of, type_is
from .realistic import TYPES

CONNECTIONS = 8
_ROUNDS = 5
_POSTGRAPHILE, _FIRST, _BASELINE = "PostGraphile", "release 0.1.0", "hand-written asyncpg and orjson"
_OURS = """query($type: String!) { executions(where: {workflowType: {eq: $type} TESTS}, first: SIZE) {
    nodes { FIELDS } } }"""
_THEIRS = """query($namespace: Int!, $type: String!) { executions: allExecutions(
    condition: {namespaceId: $namespace, workflowType: $type TESTS},
    orderBy: [START_ORDER_DESC, EXECUTION_KEY_DESC], first: SIZE) { nodes { FIELDS } } }"""
_COSTS = ("Processor time for each, in the server", "The same, in the database")
_EVENTS = "{ nodes { sequence type nodeName } }"


class _Shape(NamedTuple):
    """Each pair is ours and then PostGraphile's, which names the pool's columns."""

    work: str
    tests: tuple[str, str] = ("", "")
    fields: tuple[str, str] = ("", "")
    is_repeated: bool = True

    def bodies(self, side: int, **variables: object) -> list[bytes]:
        fields = f"{FIELDS.replace('executionId', 'rowId') if side else FIELDS} {self.fields[side]}"
        document = (_OURS, _THEIRS)[side].replace("TESTS", self.tests[side]).replace("FIELDS", fields)
        document = document.replace("SIZE", str(PAGE_SIZE))
        # Both servers ignore the extra variable. The requests are then too many for the gateway's cache.
        extras: list[Json] = [{}] if self.is_repeated else [{"turn": turn} for turn in range(100)]
        return [
            request_body(document, {**variables, **each, "type": name}) for each in extras for name in TYPES
        ]


_PLAIN = _Shape(f"A page of {PAGE_SIZE} rows and 10 fields")
_SHAPES = (
    _PLAIN,
    _Shape("The same, checked and planned anew each time", is_repeated=False),
    _Shape("The same, also filtered by task queue", ('taskQueue: {eq: "shop"}', 'taskQueue: "shop"')),
    _Shape("The same, also filtered by status", ("status: {eq: FAILED}", 'status: "FAILED"')),
    _Shape(
        "The same, also filtered by an attribute",
        ('attribute: {key: "Region", text: {eq: "eu"}}', 'text1: "eu"'),
    ),
    _Shape(
        "The same, with two attributes",
        fields=('attributes(keys: ["Customer", "Region"]) { key raw }', "text0 text1"),
    ),
    _Shape(
        "The same, with 10 events of each run",
        fields=(f"events(first: 10) {_EVENTS}", f"events(first: 10, orderBy: SEQUENCE_ASC) {_EVENTS}"),
    ),
)


class _Server(NamedTuple):
    client: Client
    bodies: list[bytes]

    def pages(self) -> list[Json]:
        bodies = self.bodies[: len(TYPES)]
        return [self.client.post("/graphql", body)["data"]["executions"] for body in bodies]

    def rate(self, seconds: float) -> float:
        return rate_of(self.client.start_wrk(self.bodies, CONNECTIONS, max(1, round(seconds))))

    def costs(self, seconds: float) -> list[float]:
        """The processor's milliseconds for each request, in this server and in the database."""
        ours = psutil.Process().children(recursive=True)
        database = [each for each in ours if each.name() == "postgres"]
        server = [each for each in ours if self.client.port in _listening_ports(each)]
        before, began = list(map(_processor_seconds, (server, database))), time.monotonic()
        requests = self.rate(seconds) * (time.monotonic() - began)
        after = map(_processor_seconds, (server, database))
        return [1_000 * (now - then) / requests for now, then in zip(after, before, strict=True)]


def _listening_ports(process: psutil.Process) -> list[int]:
    with suppress(psutil.NoSuchProcess):
        return [each.laddr.port for each in process.net_connections() if each.status == psutil.CONN_LISTEN]
    return []


def _processor_seconds(processes: Sequence[psutil.Process]) -> float:
    """A process that has ended is counted by its parent."""
    seconds = 0.0
    for each in processes:
        with suppress(psutil.NoSuchProcess):
            seconds += sum(each.cpu_times()[:4])
    return seconds


def throughput(bench: Bench) -> Measured:
    find("wrk")
    versions, first_release = _node_versions(), bench.first_release()
    url, first_url = bench.loaded("small"), bench.loaded("small", first_release)
    with connect(url) as driver:
        namespace = driver.fetch("SELECT id FROM namespaces WHERE name = ?", NAMESPACE)[0][0]
    production = {"DATABASE_URL": url, "NODE_ENV": "production", "GRAPHILE_ENV": "production"}
    uvicorn = [sys.executable, "-m", "uvicorn", "benchmarks.baseline:app", "--log-level=warning"]
    uvicorn += ["--http=httptools", "--no-access-log", "--no-server-header", "--no-proxy-headers"]
    figures: list[Figure] = []
    with ExitStack() as stack:
        ours = stack.enter_context(gateway(url, variables=bench.replica_variables("small-replica")))
        first = stack.enter_context(gateway(first_url, first_release))
        node = stack.enter_context(
            _other_server([find("node"), str(HERE / "postgraphile.mjs")], "PORT", production)
        )
        baseline = stack.enter_context(_other_server(uvicorn, "UVICORN_PORT", production))
        bench.await_replica("small-replica")
        for shape in _SHAPES:
            own, theirs = shape.bodies(0), shape.bodies(1, namespace=namespace)
            least = 1.6 if shape is _PLAIN else 1.3 if shape.is_repeated else None
            others = {_POSTGRAPHILE: (_Server(node, theirs), least)}
            if shape is _PLAIN:
                others[_BASELINE] = _Server(baseline, theirs), 0.4
            if shape.tests[0]:
                others[_FIRST] = _Server(first, [body.replace(b"id: executionId", b"id") for body in own]), 2
            figures += _compare(bench, shape, _Server(ours, own), others)
    return Measured(figures, versions)


def _compare(
    bench: Bench, shape: _Shape, ours: _Server, others: Mapping[str, tuple[_Server, float | None]]
) -> list[Figure]:
    servers = {"ours": ours} | {name: server for name, (server, _) in others.items()}
    _check(bench, shape, servers)
    for server in servers.values():  # pools fill, and Node compiles what is hot
        server.rate(bench.seconds(3 if shape is _PLAIN else 1))
    rates: dict[str, list[float]] = {name: [] for name in servers}
    for _ in range(_ROUNDS):
        for name, server in servers.items():
            rates[name].append(server.rate(bench.seconds(2)))
    figures: list[Figure] = []
    for name, (other, least) in others.items():
        own, theirs = Spread.of(rates["ours"]), Spread.of(rates[name])
        figure = Figure(shape.work, "requests/s", own, name, theirs, ("at least", least) if least else None)
        figures.append(figure)
        if figure.headroom is not None and figure.headroom < 1:
            costs = zip(_COSTS, ours.costs(bench.seconds(2)), other.costs(bench.seconds(2)), strict=True)
            figures += [
                Figure(work, "ms", Spread.of([one]), name, Spread.of([two])) for work, one, two in costs
            ]
    return figures


def _node_versions() -> dict[str, str]:
    node = output_of(find("node"), "--version").removeprefix("v")
    if int(node.partition(".")[0]) < 22:
        raise Skipped(f"PostGraphile needs Node 22 or later, not {node}: name one in BENCHMARK_NODE")
    package = HERE / "node_modules/postgraphile/package.json"
    if not package.exists():
        raise Skipped("run `npm install --no-package-lock` in benchmarks/")
    return {"Node": node, "PostGraphile": orjson.loads(package.read_bytes())["version"]}


@contextmanager
def _other_server(
    command: Sequence[str], port_variable: str, variables: Mapping[str, str]
) -> Iterator[Client]:
    port = free_port()
    with serving(command, port, {**variables, port_variable: str(port)}), closing(Client(port)) as client:
        yield client


def _check(bench: Bench, shape: _Shape, servers: dict[str, _Server]) -> None:
    pages = {name: server.pages() for name, server in servers.items()}
    for name, page in zip(TYPES, pages["ours"], strict=True) if shape is _PLAIN else ():
        check_equal(name, ids_of(page), type_is(name).first_of(bench.dataset.newest))
    # PostGraphile gives the columns as they are stored, and is spared the work of writing times.
    for node in (node for page in pages[_POSTGRAPHILE] for node in page["nodes"]):
        for field in ("startedAt", "closedAt"):
            node[field] = node[field] and format_instant(int(node[field]))
        if "text0" in node:
            pairs = ("Customer", node.pop("text0")), ("Region", node.pop("text1"))
            node["attributes"] = [{"key": key, "raw": raw} for key, raw in pairs]
    for name in servers:
        check_equal(f"{shape.work}, from {name}", pages[name], pages["ours"])
