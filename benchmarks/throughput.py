"""Requests a second for one page on PostgreSQL, from four servers of one process each."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import NamedTuple

import orjson

from runglass.core.instants import format_instant
from testkit.drivers import connect
from testkit.figures import ROUNDS, Figure, Measured, Skipped, Spread, check_equal
from testkit.gateways import request_body
from testkit.servers import free_port

from .databases import Bench
from .dataset import NAMESPACE, TYPES
from .gateways import Client, Json, gateway, rate_of
from .programs import HERE, find, output_of, serving
from .queries import FIELDS, PAGE_SIZE, ids_of, type_is

CONNECTIONS = 8
_POSTGRAPHILE, _STOCK, _BASELINE = "PostGraphile", "the stock executor", "hand-written asyncpg and orjson"
_TARGETS = {_POSTGRAPHILE: 1.2, _STOCK: 5, _BASELINE: 0.4}
_OUR_PAGE = f"""query($type: String!) {{
    executions(where: {{workflowType: {{eq: $type}}}}, first: {PAGE_SIZE}) {{ nodes {{ {FIELDS} }} }} }}"""
# The page above gets a statement, and so a kept plan, for each type. This one is planned on each request.
_PLANNED = "planned each time"
_FILTERED_PAGE = _OUR_PAGE.replace("where: {", 'where: {taskQueue: {eq: "shop"}, ')
_THEIR_PAGE = f"""query($namespace: Int!, $type: String!) {{
    executions: allExecutions(condition: {{namespaceId: $namespace, workflowType: $type}},
        orderBy: [START_ORDER_DESC, EXECUTION_KEY_DESC], first: {PAGE_SIZE}
    ) {{ nodes {{ {FIELDS.replace("executionId", "rowId")} }} }} }}"""
_THEIRS_FILTERED = "PostGraphile, with that filter"
_THEIR_FILTERED_PAGE = _THEIR_PAGE.replace("condition: {", 'condition: {taskQueue: "shop", ')


class _Server(NamedTuple):
    client: Client
    bodies: list[bytes]

    def pages(self) -> list[Json]:
        return [self.client.post("/graphql", body)["data"]["executions"] for body in self.bodies]

    def rate(self, seconds: float) -> float:
        return rate_of(self.client.start_wrk(self.bodies, CONNECTIONS, max(1, round(seconds))))


def throughput(bench: Bench) -> Measured:
    find("wrk")
    url, versions = bench.loaded("large"), _node_versions()
    with ExitStack() as stack:
        servers = _start(stack, url)
        _check(bench, servers)
        for server in servers.values():  # pools fill, and Node compiles what is hot
            server.rate(bench.seconds(3))
        rates: dict[str, list[float]] = {name: [] for name in servers}
        for _ in range(min(ROUNDS, bench.dataset.scaled(10 * ROUNDS))):
            for name, server in servers.items():
                rates[name].append(server.rate(bench.seconds(2)))
    work, ours = f"A page of {PAGE_SIZE} rows and 10 fields", Spread.of(rates["ours"])
    figures = [
        Figure(work, "requests/s", ours, name, Spread.of(rates[name]), ("at least", target))
        for name, target in _TARGETS.items()
    ]
    filtered = "The same with a further filter, so planned on each request"
    ours, theirs = Spread.of(rates[_PLANNED]), Spread.of(rates[_THEIRS_FILTERED])
    return Measured([*figures, Figure(filtered, "requests/s", ours, _THEIRS_FILTERED, theirs)], versions)


def _node_versions() -> dict[str, str]:
    node = output_of(find("node"), "--version").removeprefix("v")
    if int(node.partition(".")[0]) < 22:
        raise Skipped(f"PostGraphile needs Node 22 or later, not {node}: name one in BENCHMARK_NODE")
    package = HERE / "node_modules/postgraphile/package.json"
    if not package.exists():
        raise Skipped("run `npm install --no-package-lock` in benchmarks/")
    return {"Node": node, "PostGraphile": orjson.loads(package.read_bytes())["version"]}


def _start(stack: ExitStack, url: str) -> dict[str, _Server]:
    with connect(url) as driver:
        namespace = driver.fetch("SELECT id FROM namespaces WHERE name = ?", NAMESPACE)[0][0]
    ours, theirs = _for_each_type(_OUR_PAGE), _for_each_type(_THEIR_PAGE, namespace=namespace)
    stock = [sys.executable, "-m", "benchmarks.stock_executor"]
    baseline = [sys.executable, "-m", "uvicorn", "benchmarks.baseline:app", "--log-level=warning"]
    baseline += ["--http=httptools", "--no-access-log", "--no-server-header", "--no-proxy-headers"]
    node = [find("node"), str(HERE / "postgraphile.mjs")]
    production = {"DATABASE_URL": url, "NODE_ENV": "production", "GRAPHILE_ENV": "production"}
    client = stack.enter_context(gateway(url))
    postgraphile = stack.enter_context(_other_server(node, "PORT", production))
    return {
        "ours": _Server(client, ours),
        _PLANNED: _Server(client, _for_each_type(_FILTERED_PAGE)),
        _POSTGRAPHILE: _Server(postgraphile, theirs),
        _THEIRS_FILTERED: _Server(postgraphile, _for_each_type(_THEIR_FILTERED_PAGE, namespace=namespace)),
        _STOCK: _Server(stack.enter_context(gateway(url, stock)), ours),
        _BASELINE: _Server(stack.enter_context(_other_server(baseline, "UVICORN_PORT", production)), theirs),
    }


def _for_each_type(document: str, **variables: object) -> list[bytes]:
    return [request_body(document, {**variables, "type": name}) for name in TYPES]


@contextmanager
def _other_server(
    command: Sequence[str], port_variable: str, variables: Mapping[str, str]
) -> Iterator[Client]:
    port = free_port()
    with serving(command, port, {**variables, port_variable: str(port)}), closing(Client(port)) as client:
        yield client


def _check(bench: Bench, servers: dict[str, _Server]) -> None:
    pages = {name: server.pages() for name, server in servers.items()}
    for name, page in zip(TYPES, pages["ours"], strict=True):
        expected = type_is(name).first_of(bench.dataset.newest)
        check_equal(name, ids_of(page)[: len(expected)], expected)
    # PostGraphile gives the columns as they are stored, and is spared the work of writing times.
    for page in (*pages[_POSTGRAPHILE], *pages[_THEIRS_FILTERED]):
        for node in page["nodes"]:
            node["status"] = node["status"].upper()
            for time in ("startedAt", "closedAt"):
                node[time] = node[time] and format_instant(int(node[time]))
    for name in (*_TARGETS, _PLANNED, _THEIRS_FILTERED):
        check_equal(f"The page from {name}", pages[name], pages["ours"])
