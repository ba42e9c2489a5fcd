"""Asks the store and the replica seeded random queries, and compares each answer with the model's."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import takewhile
from random import Random
from typing import Any, NamedTuple

import pytest

from runglass.core import instants
from testkit import model_step_queries, servers, strategies
from testkit.deployments import deployment_on
from testkit.figures import NAMES, Measured, WrongAnswer
from testkit.gateways import Tenant, running_gateway
from testkit.model_aggregates import expected_rows, rows
from testkit.model_step_queries import Executions, Steps
from testkit.random_aggregates import GROUPABLE, STEP_DIMENSIONS, close_to, random_query, random_step_query
from testkit.replicas import gateway_with_eager_replica

from .context import Context, measured
from .ledger import Record

_QUERIES = 250_000  # on each of the four databases
_QUERIES_IN_A_NAMESPACE = 240
_IN_A_REQUEST = 10  # which share a document, so that it is parsed and validated once
_EXECUTIONS = 40
_PAGE = {"first": "Int", "last": "Int"}
_GROUPS = {"having": "[Having!]", "orderBy": "[GroupOrder!]"}
_CELLS = "nodes { keys { type text } values { type text } }"


class _Query(NamedTuple):
    arguments: Record
    expected: object


class _Kind(NamedTuple):
    field: str
    types: dict[str, str]  # of its arguments
    selection: str
    draw: Callable[[Random, Executions], _Query]
    read: Callable[[Record], object] = lambda answer: answer

    def document(self, count: int) -> str:
        declared = (f"${name}{at}: {type}" for at in range(count) for name, type in self.types.items())
        passed = (" ".join(f"{name}: ${name}{at}" for name in self.types) for at in range(count))
        fields = (f"q{at}: {self.field}({each}) {{ {self.selection} }}" for at, each in enumerate(passed))
        return f"query ({' '.join(declared)}) {{ {' '.join(fields)} }}"


def _page(rng: Random, where: Record, order_by: list[Record], nodes: list[Record]) -> _Query:
    size, end = rng.choice((1, 3, 10, 50)), rng.choice(("first", "first", "last"))
    expected = {"totalCount": str(len(nodes)), "nodes": nodes[:size] if end == "first" else nodes[-size:]}
    return _Query({"where": where, "orderBy": order_by, end: size}, expected)


def _ids(execution: Any) -> Record:
    return dict(zip(("workflowId", "executionId"), execution.identity, strict=True))


def _executions(rng: Random, held: Executions) -> _Query:
    where = rng.choice((strategies.filters, model_step_queries.execution_filters))(rng)
    order_by = strategies.orders(rng)
    return _page(rng, where, order_by, [_ids(each) for each in held.select(where, order_by)])


def _steps(rng: Random, held: Executions) -> _Query:
    where, order_by = model_step_queries.filters(rng), model_step_queries.orders(rng)
    chosen = Steps(held).select(where, order_by)
    nodes = [{"stepId": step["stepId"], "execution": _ids(step["execution"])} for step in chosen]
    return _page(rng, where, order_by, nodes)


def _groups(held: Executions | Steps, query: Record) -> _Query:
    return _Query(query, [tuple(map(close_to, row)) for row in expected_rows(held, query)[:100]])


def _execution_groups(rng: Random, held: Executions) -> _Query:
    while True:
        with suppress(OverflowError):  # a sum that must be refused, which would end the whole request
            return _groups(held, random_query(rng, rng.choices(GROUPABLE, k=rng.choice((0, 1, 1, 2)))))


def _step_groups(rng: Random, held: Executions) -> _Query:
    return _groups(Steps(held), random_step_query(rng, rng.choice(STEP_DIMENSIONS)))


_KINDS = {
    "Pages of executions": _Kind(
        "executions",
        {"where": "Filter", "orderBy": "[Order!]", **_PAGE},
        "totalCount nodes { workflowId executionId }",
        _executions,
    ),
    "Pages of steps": _Kind(
        "steps",
        {"where": "StepFilter", "orderBy": "[StepOrder!]", **_PAGE},
        "totalCount nodes { stepId execution { workflowId executionId } }",
        _steps,
    ),
    "Aggregates of executions": _Kind(
        "aggregate",
        {"where": "Filter", "groupBy": "[Dimension!]", "measures": "[Measure!]!", **_GROUPS},
        _CELLS,
        _execution_groups,
        rows,
    ),
    "Aggregates of steps": _Kind(
        "aggregateSteps",
        {"where": "StepFilter", "groupBy": "[StepDimension!]", "measures": "[StepMeasure!]!", **_GROUPS},
        _CELLS,
        _step_groups,
        rows,
    ),
}


def queries(context: Context) -> Measured:
    counts, wanted = Counter[str](), context.scaled(_QUERIES)
    ends_at = time.monotonic() + context.seconds
    with (
        servers.start_own(context.kind) as server,
        deployment_on(context.folder, main=server, east=server) as deployment,
    ):
        names = [f"queries-{number}" for number in range(0, wanted, _QUERIES_IN_A_NAMESPACE)]
        # The sharded ones are not listed, as a server polls each such namespace that its settings name.
        deployment.place("main", "east", namespace="*")
        for name in names[::2]:
            deployment.place("main", namespace=name)
        with (
            running_gateway(deployment.settings) as store,
            gateway_with_eager_replica(deployment.settings) as replica,
        ):
            for name in takewhile(lambda _: time.monotonic() < ends_at, names):
                left = min(wanted - counts["Queries in all"], _QUERIES_IN_A_NAMESPACE)
                _in_namespace(store.tenant(name), replica.tenant(name), context.rng, left, counts)
    result = measured(counts, {NAMES[context.kind]: server.version})
    result.scale = counts["Queries in all"] / _QUERIES
    return result


def _in_namespace(store: Tenant, replica: Tenant, rng: Random, wanted: int, counts: Counter[str]) -> None:
    """The records come shuffled and in two halves, so that the replica has to replace what it copied."""
    records = strategies.with_steps(rng, strategies.records(rng, _EXECUTIONS))
    rng.shuffle(records)
    store.register(**strategies.REGISTRATIONS)
    for sent in (records[: len(records) // 2], records):
        store.ingest(*sent)
        held = Executions(sent, strategies.TYPES)
        for title, kind in _KINDS.items():
            drawn = [kind.draw(rng, held) for _ in range(-(-wanted // (2 * len(_KINDS))))]
            drawn.sort(key=lambda query: "hasEvent" in str(query.arguments))  # the replica has no events
            for at in range(0, len(drawn), _IN_A_REQUEST):
                ask = partial(_ask, kind, batch := drawn[at : at + _IN_A_REQUEST])
                ask(store, "store")
                is_replicas = ask(replica, "replica") == ["replica"]
                counts["Queries in all"] += len(batch)
                counts["Of those, in requests that the replica answered alone"] += len(batch) * is_replicas
                counts[title] += len(batch)


def _ask(kind: _Kind, batch: Sequence[_Query], tenant: Tenant, who: str) -> list[str]:
    """Returns who answered."""
    given = {f"{name}{at}": value for at, each in enumerate(batch) for name, value in each.arguments.items()}
    with _stopped_clock():
        answer = tenant.graphql(kind.document(len(batch)), **given)
    for at, (arguments, expected) in enumerate(batch):
        got = (answer.get("data") or {}).get(f"q{at}")
        if got is None or (got := kind.read(got)) != expected:
            raise WrongAnswer(
                f"The {who} answered {kind.field}({arguments}) with {got or answer.get('errors')!r:.2000}, "
                f"but the model with {expected!r:.2000}"
            )
    return answer["extensions"]["cost"]["answered_by"]


@contextmanager
def _stopped_clock() -> Iterator[None]:
    """The model works out ages at one instant."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(instants, "now", lambda: instants.from_datetime(model_step_queries.NOW))
        yield
