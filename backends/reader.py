"""Every read of one namespace. Each is one transaction, so the registry and the rows agree."""

from collections.abc import Awaitable, Callable, Sequence
from enum import Enum
from typing import Any, TypeVar

import sqlalchemy as sa

from ..core.attributes import KeyReport, RegistryChange, check_key
from ..core.check import Checker, check_page_size
from ..core.model import Event, Execution, Workflow
from ..core.paging import Page
from ..core.query import EventQuery, ExecutionQuery, Filter
from . import registry
from .allowance import Allowance
from .backend import Backend
from .bulk import in_lists
from .compiler import Compiler, Condition
from .listings import EXECUTION_COLUMNS, build_execution, list_events, list_executions, list_workflows
from .namespaces import Namespace
from .runner import Transaction
from .tables import events, executions

Result = TypeVar("Result")


class Relation(Enum):
    """How executions belong to an owner: a workflow by its id, or a parent by its key."""

    RUNS = "workflow_id"
    CHILDREN = "parent_key"


class Reader:
    def __init__(self, backend: Backend, namespace: str, allowance: Allowance) -> None:
        self._backend = backend
        self._namespace = namespace
        self._allowance = allowance

    async def executions(self, query: ExecutionQuery) -> Page[Execution]:
        async def work(transaction: Transaction, namespace: Namespace) -> Page[Execution]:
            listing = await list_executions(transaction, namespace, query)
            return await listing.page(transaction, query.first, query.after)

        check_page_size(query.first)
        return await self._read(work)

    async def executions_of(
        self, relation: Relation, owners: Sequence[str | bytes], query: ExecutionQuery
    ) -> list[Page[Execution]]:
        async def work(transaction: Transaction, namespace: Namespace) -> list[Page[Execution]]:
            listing = await list_executions(transaction, namespace, query, nested=True)
            return await listing.pages(
                transaction, executions.c[relation.value], owners, query.first, query.after
            )

        check_page_size(query.first)
        return await self._read(work)

    async def executions_by_key(self, keys: Sequence[bytes]) -> list[Execution | None]:
        async def work(transaction: Transaction, namespace: Namespace) -> list[Execution | None]:
            wanted = namespace.owns(executions) & executions.c.execution_key.in_(keys)
            rows = await transaction.fetch(sa.select(*EXECUTION_COLUMNS).where(wanted))
            found = {row.execution_key: build_execution(namespace, row) for row in rows}
            return [found.get(key) for key in keys]

        return await self._read(work)

    async def count(self, where: Filter) -> int:
        async def work(transaction: Transaction, namespace: Namespace) -> int:
            return await transaction.scalar(
                sa.select(sa.func.count()).where(_matching(transaction, namespace, where))
            )

        return await self._read(work)

    async def count_of(self, relation: Relation, owners: Sequence[str | bytes], where: Filter) -> list[int]:
        async def work(transaction: Transaction, namespace: Namespace) -> list[int]:
            owner = executions.c[relation.value]
            counting = sa.select(owner, sa.func.count()).where(_matching(transaction, namespace, where))
            rows = await transaction.fetch(counting.where(owner.in_(owners)).group_by(owner))
            counts: dict[Any, int] = {row[0]: row[1] for row in rows}
            return [counts.get(owner, 0) for owner in owners]

        return await self._read(work)

    async def events(self, query: EventQuery) -> Page[Event]:
        async def work(transaction: Transaction, namespace: Namespace) -> Page[Event]:
            return await list_events(transaction, namespace, query).page(
                transaction, query.first, query.after
            )

        check_page_size(query.first)
        return await self._read(work)

    async def events_of(self, keys: Sequence[bytes], query: EventQuery) -> list[Page[Event]]:
        async def work(transaction: Transaction, namespace: Namespace) -> list[Page[Event]]:
            listing = list_events(transaction, namespace, query, nested=True)
            return await listing.pages(transaction, events.c.execution_key, keys, query.first, query.after)

        check_page_size(query.first)
        return await self._read(work)

    async def workflows(self, first: int, after: str | None) -> Page[Workflow]:
        check_page_size(first)
        return await self._read(
            lambda transaction, found: list_workflows(found).page(transaction, first, after)
        )

    async def definitions(self) -> list[KeyReport]:
        async def work(transaction: Transaction, namespace: Namespace) -> list[KeyReport]:
            reports: list[KeyReport] = []
            for keys in in_lists(sorted(namespace.registry.definitions)):
                reports += await registry.key_reports(transaction, namespace, keys)
            return reports

        return await self._read(work)

    async def key_report(self, key: str) -> KeyReport:
        keys = [check_key(key)]
        return (await self._read(lambda transaction, found: registry.key_reports(transaction, found, keys)))[
            0
        ]

    async def unregistered_keys(self, first: int) -> list[KeyReport]:
        check_page_size(first)
        return await self._read(
            lambda transaction, found: registry.unregistered_keys(transaction, found, first)
        )

    async def journal(self, key: str | None, first: int) -> list[RegistryChange]:
        check_page_size(first)
        key = None if key is None else check_key(key)
        return await self._read(lambda transaction, found: registry.journal(transaction, found, key, first))

    async def _read(self, work: Callable[[Transaction, Namespace], Awaitable[Result]]) -> Result:
        return await self._backend.read(self._namespace, work, self._allowance)


def _matching(transaction: Transaction, namespace: Namespace, where: Filter) -> Condition:
    checked = Checker(namespace.registry).filter(where)
    return namespace.owns(executions) & Compiler(transaction.dialect, namespace, executions).condition(
        checked
    )
