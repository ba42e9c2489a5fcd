"""Asks the store and the replica seeded random queries, and compares each answer with the model's.

A query takes the gateway's own path from its GraphQL document on, with no HTTP.
"""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from random import Random
from tempfile import mkdtemp
from typing import Any

import msgspec
import pytest
import uvloop

from runglass.backends.replica import workspace
from runglass.backends.replica.engine import connect
from runglass.backends.store import Store
from runglass.core import instants
from runglass.core.access import Grant, Permission
from runglass.core.values import AttributeType
from runglass.gateway.graphql.admission import admit
from runglass.gateway.services import Services, start_services
from runglass.schema.operations import Operation, prepare
from testkit import model_step_queries, servers, strategies
from testkit.deployments import Deployment, deployment_on
from testkit.figures import NAMES, Measured, WrongAnswer
from testkit.model_aggregates import expected_rows, rows
from testkit.model_step_queries import Executions, Steps
from testkit.random_aggregates import GROUPABLE, STEP_DIMENSIONS, close_to, random_query, random_step_query
from testkit.replicas import EagerReplica

from .context import Context, measured
from .ledger import Record
from .shapes import of_one_shape

_QUERIES = {"sqlite": 700_000, "postgresql": 200_000, "mariadb": 50_000, "mysql": 50_000}
_QUERIES_IN_A_NAMESPACE = 8_000
_OF_ONE_SHAPE = 50
_EXECUTIONS = 40
_DEPTHS = (0, 0, 1, 1, 2, 3)  # of a filter
_MEASURED = (1, 1, 1, 1, 2, 3)  # besides the count
_PAGE = {"first": "Int", "last": "Int"}
_GROUPS = {"having": "[Having!]", "orderBy": "[GroupOrder!]"}
_CELLS = "nodes { keys { type text } values { type text } }"
_ALL, _BY_REPLICA, _SHAPES = "Queries in all", "Of those, answered by the replica alone", "Shapes of query"


@dataclass
class _Kind:
    field: str
    types: dict[str, str]  # of its arguments
    selection: str
    draw: Callable[[Random], Record]
    expect: Callable[[Executions, Record], object]
    read: Callable[[Record], object] = lambda answer: answer

    @cached_property
    def document(self) -> str:
        declared = " ".join(f"${name}: {type}" for name, type in self.types.items())
        passed = " ".join(f"{name}: ${name}" for name in self.types)
        return f"query ({declared}) {{ answer: {self.field}({passed}) {{ {self.selection} }} }}"


def _page(rng: Random, where: Record, order_by: list[Record]) -> Record:
    return {
        "where": where,
        "orderBy": order_by,
        rng.choice(("first", "first", "last")): rng.choice((1, 3, 10, 50)),
    }


def _page_of(nodes: list[Record], query: Record) -> Record:
    shown = nodes[: query["first"]] if "first" in query else nodes[-query["last"] :]
    return {"nodes": shown}


def _count(rows: Sequence[object]) -> Record:
    return {"totalCount": str(len(rows))}


def _ids(execution: Any) -> Record:
    return dict(zip(("workflowId", "executionId"), execution.identity, strict=True))


def _execution_filter(rng: Random) -> Record:
    is_plain = rng.random() < 0.7
    return (
        strategies.filters(rng, rng.choice(_DEPTHS))
        if is_plain
        else model_step_queries.execution_filters(rng)
    )


def _step_filter(rng: Random) -> Record:
    return model_step_queries.filters(rng, min(rng.choice(_DEPTHS), 2))


def _executions(held: Executions, query: Record) -> Record:
    return _page_of([_ids(each) for each in held.select(query["where"], query["orderBy"])], query)


def _steps(held: Executions, query: Record) -> Record:
    chosen = Steps(held).select(query["where"], query["orderBy"])
    return _page_of(
        [{"stepId": step["stepId"], "execution": _ids(step["execution"])} for step in chosen], query
    )


def _groups(held: Executions | Steps, query: Record) -> object:
    return [tuple(map(close_to, row)) for row in expected_rows(held, query)[:100]]


_KINDS = {
    "Pages of executions": _Kind(
        "executions",
        {"where": "Filter", "orderBy": "[Order!]", **_PAGE},
        "nodes { workflowId executionId }",
        lambda rng: _page(rng, _execution_filter(rng), strategies.orders(rng)),
        _executions,
    ),
    "Pages of steps": _Kind(
        "steps",
        {"where": "StepFilter", "orderBy": "[StepOrder!]", **_PAGE},
        "nodes { stepId execution { workflowId executionId } }",
        lambda rng: _page(rng, _step_filter(rng), model_step_queries.orders(rng)),
        _steps,
    ),
    "Counts of executions": _Kind(
        "executions",
        {"where": "Filter"},
        "totalCount",
        lambda rng: {"where": _execution_filter(rng)},
        lambda held, query: _count(held.select(query["where"])),
    ),
    "Counts of steps": _Kind(
        "steps",
        {"where": "StepFilter"},
        "totalCount",
        lambda rng: {"where": _step_filter(rng)},
        lambda held, query: _count(Steps(held).select(query["where"])),
    ),
    "Aggregates of executions": _Kind(
        "aggregate",
        {"where": "Filter", "groupBy": "[Dimension!]", "measures": "[Measure!]!", **_GROUPS},
        _CELLS,
        lambda rng: random_query(
            rng, rng.choices(GROUPABLE, k=rng.choice((0, 1, 1, 2))), rng.choice(_MEASURED)
        ),
        _groups,
        rows,
    ),
    "Aggregates of steps": _Kind(
        "aggregateSteps",
        {"where": "StepFilter", "groupBy": "[StepDimension!]", "measures": "[StepMeasure!]!", **_GROUPS},
        _CELLS,
        lambda rng: random_step_query(rng, rng.choice(STEP_DIMENSIONS), rng.choice(_MEASURED)),
        lambda held, query: _groups(Steps(held), query),
        rows,
    ),
}


def queries(context: Context) -> Measured:
    with (
        servers.start(context.kind) as server,
        deployment_on(context.folder, main=server, east=server) as deployment,
        pytest.MonkeyPatch.context() as patch,
    ):
        # The model works out ages at one instant.
        patch.setattr(instants, "now", lambda: instants.from_datetime(model_step_queries.NOW))
        patch.setattr(workspace, "connect", partial(connect, threads=1))  # more only cost time, on 40 runs
        counts = uvloop.run(_Asking(context, deployment).run())
    if counts[_ALL] > _QUERIES_IN_A_NAMESPACE and counts[_BY_REPLICA] < 0.8 * counts[_ALL]:
        raise WrongAnswer(f"The replica left too many queries to the store: {counts}")
    result = measured(counts, {NAMES[context.kind]: server.version})
    result.scale = counts[_ALL] / _QUERIES[context.kind]
    return result


class _Asking:
    def __init__(self, context: Context, deployment: Deployment) -> None:
        self._rng, self._deployment = context.rng, deployment
        self._wanted, self._ends_at = (
            context.scaled(_QUERIES[context.kind]),
            time.monotonic() + context.seconds,
        )
        self._counts = Counter[str]()

    async def run(self) -> Counter[str]:
        while self._wants(self._wanted):
            namespace = f"queries-{self._counts[_ALL]}"
            self._deployment.namespaces.clear()
            self._deployment.place(
                *self._rng.choice((*[["main"]] * 5, ["main", "east"])), namespace=namespace
            )
            async with _store_and_replica(self._deployment) as both:
                await self._in_namespace(both, namespace)
        return self._counts

    def _wants(self, total: int) -> bool:
        return self._counts[_ALL] < total and time.monotonic() < self._ends_at

    async def _in_namespace(self, both: tuple[Services, Services], namespace: str) -> None:
        """The records come shuffled and in two halves, so that the replica has to replace what it copied."""
        rng, grant = self._rng, replace(Grant.for_operator("tester"), namespaces=frozenset([namespace]))
        records = strategies.with_steps(rng, strategies.records(rng, _EXECUTIONS))
        rng.shuffle(records)
        store, counts = both[0].store, self._counts
        for key, type in strategies.REGISTRATIONS.items():
            await store.catalogue(grant.scope(namespace, Permission.ADMIN)).register(key, AttributeType(type))
        half = -(-min(self._wanted - self._counts[_ALL], _QUERIES_IN_A_NAMESPACE) // 2)
        for sent in (records[: len(records) // 2], records):
            await asyncio.to_thread(self._deployment.load, sent, namespace)
            held, total = Executions(sent, strategies.TYPES), min(self._counts[_ALL] + half, self._wanted)
            while self._wants(total):
                title, most = min(_KINDS, key=counts.__getitem__), min(_OF_ONE_SHAPE, total - counts[_ALL])
                drawn = of_one_shape(rng, _KINDS[title].draw, most)
                asked = await _compare(both, grant, _KINDS[title], drawn, held)
                counts.update(
                    {_ALL: len(asked), _BY_REPLICA: sum(asked), _SHAPES: bool(asked), title: len(asked)}
                )


@asynccontextmanager
async def _store_and_replica(deployment: Deployment) -> AsyncGenerator[tuple[Services, Services]]:
    """The second has the same connections, and a replica that answers all that it can."""
    deployment.variables["RUNGLASS_REPLICA"] = "false"
    async with start_services(deployment.settings) as plain:
        cluster = plain.store.cluster
        replica = EagerReplica(cluster, Path(mkdtemp(dir=deployment.folder)))
        try:
            yield plain, replace(plain, store=Store(cluster, replica))
        finally:
            await replica.close()


async def _compare(
    both: Sequence[Services], grant: Grant, kind: _Kind, drawn: list[Record], held: Executions
) -> list[bool]:
    """Returns whether the replica answered each alone. It has no events, and leaves those to the store."""

    async def ask(services: Services, query: Record, operation: Operation, expected: object) -> bool:
        context = await admit(services, grant, operation, None)
        with context.request_budget:
            answer = msgspec.to_builtins(await operation.run(context))
        got, answered_by = (answer["data"] or {}).get("answer"), answer["extensions"]["cost"]["answered_by"]
        if got is None or (got := kind.read(got)) != expected:
            raise WrongAnswer(
                f"{answered_by} answered {kind.field}({query}) with {got or answer.get('errors')!r:.2000}, "
                f"but the model with {expected!r:.2000}"
            )
        return answered_by == ["replica"]

    cases: list[tuple[Record, Operation, object]] = []
    for query in drawn:
        with suppress(OverflowError):  # a sum that must be refused
            cases.append((query, prepare(kind.document, None, query), kind.expect(held, query)))
    store, replica = both
    for case in cases:
        await ask(store, *case)
    return [await ask(replica, *case) for case in cases]
