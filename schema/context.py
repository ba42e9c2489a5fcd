"""What the resolvers of one operation share: the caller's grant, and loaders that batch nested reads."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable, Sequence
from itertools import repeat
from typing import Any, TypeVar

import strawberry
from strawberry.dataloader import DataLoader

from ..backends.attributes.catalogue import Catalogue
from ..backends.connections.request_budget import RequestBudget
from ..backends.read.histories import Held, read_histories
from ..backends.read.reader import Reader
from ..backends.saved.monitors import Monitors
from ..backends.saved.notices import Undelivered
from ..backends.saved.views import Views
from ..backends.source_states import SourceReport, source_reports
from ..backends.store import Store
from ..core.access import Grant, Permission
from ..core.attributes import KeyReport
from ..core.entities import WORKFLOWS, Entity, Relation, Row
from ..core.errors import InvalidQuery, RunglassError
from ..core.fields import Field
from ..core.freshness import Freshness
from ..core.limits import MAX_PAGE_SIZE
from ..core.model import Attribute, AttributeWrite, Execution, Workflow
from ..core.paging import Page
from ..core.query import ListQuery, equals
from ..core.slices import in_slices

Owner = TypeVar("Owner", bound=Hashable)
Loaded = TypeVar("Loaded")

# With the largest filter, this still fits the parameters of one statement.
_MOST_OWNERS = 10_000


class Context:
    def __init__(
        self,
        store: Store,
        grant: Grant,
        request_budget: RequestBudget,
        at_hand: Execution | None = None,
        known_namespaces: Sequence[str] = (),
    ) -> None:
        """`at_hand` is an execution that has just been read, and need not be read again.

        `known_namespaces` are those that a pattern may match.
        """
        self.store = store
        self.grant = grant
        self.request_budget = request_budget
        self._at_hand = at_hand
        self._known_namespaces = known_namespaces
        self._loaders: dict[Hashable, DataLoader[Any, Any]] = {}
        self._answers: dict[Hashable, asyncio.Future[Any]] = {}

    def reader(self, namespace: str | None) -> Reader:
        return self.store.reader(self.grant.scope(namespace), self.request_budget)

    def merged_reader(self, namespace: str | None, namespaces: list[str] | None) -> Reader:
        if namespace is not None and namespaces is not None:
            raise InvalidQuery("Give either namespace or namespaces, not both.", field="namespaces")
        names = [namespace] if namespaces is None else self.grant.expand(namespaces, self._known_namespaces)
        return self.store.merged_reader([self.grant.scope(name) for name in names], self.request_budget)

    def catalogue(self, namespace: str | None) -> Catalogue:
        return self.store.catalogue(self.grant.scope(namespace), self.request_budget)

    def views(self, namespace: str | None, permission: Permission = Permission.READ) -> Views:
        return self.store.saved.views(self.grant.scope(namespace, permission), self.request_budget)

    def monitors(self, namespace: str | None, permission: Permission = Permission.READ) -> Monitors:
        return self.store.saved.monitors(self.grant.scope(namespace, permission), self.request_budget)

    def undelivered(self, namespace: str) -> Awaitable[list[Undelivered]]:
        return self._once((namespace, "undelivered"), self.monitors(namespace).undelivered)

    def key_reports(
        self, namespace: str, keys: tuple[str, ...]
    ) -> Awaitable[tuple[list[KeyReport], Freshness]]:
        return self._once(
            (namespace, "key reports", keys), lambda: self.catalogue(namespace).partial_reports(keys)
        )

    def sources(self, namespace: str | None) -> Awaitable[list[SourceReport]]:
        scope = self.grant.scope(namespace)
        return self._once(
            (scope.namespace, "sources"),
            lambda: source_reports(self.store.cluster, scope, self.request_budget),
        )

    async def execution(self, namespace: str, key: bytes) -> Execution | None:
        if self._at_hand and (self._at_hand.namespace, self._at_hand.key) == (namespace, key):
            return self._at_hand
        return await self._load(namespace, "execution", key, Reader.executions_by_key)

    def workflow(self, namespace: str, id: str) -> Awaitable[Workflow | None]:
        return self._load(namespace, "workflow", id, _workflows)

    def row(self, namespace: str, entity: Entity[Row], *key: object) -> Awaitable[Row | None]:
        return self._load(namespace, entity, key, lambda reader, keys: reader.rows_by_key(entity, keys))

    async def changes_cursor(self, page: Page[Execution]) -> str | None:
        names = {shard.namespace for shard in page.freshness.shards}
        if len(names) != 1 or not page.freshness.complete:
            return None
        scope = self.grant.scope(names.pop())

        return await self._once(
            (scope.namespace, "changes cursor", page.freshness, page.now),
            lambda: self.store.feeds.cursor_at(scope, page.freshness, page.now, self.request_budget),
        )

    async def pages(
        self, relation: Relation, owners: Sequence[tuple[str, str | bytes]], query: ListQuery[Row]
    ) -> list[Page[Row] | RunglassError]:
        """Each owner comes after its namespace. A failure in one namespace spoils no other's pages."""
        distinct = defaultdict[str, list[str | bytes]](list)
        for namespace, owner in dict.fromkeys(owners):
            distinct[namespace].append(owner)
        found: dict[tuple[str, str | bytes], Page[Row] | RunglassError] = {}

        async def read(namespace: str) -> None:
            some = distinct[namespace]
            try:
                pages = await self.reader(namespace).pages(relation, some, query)
            except RunglassError as error:
                pages = [error] * len(some)
            found.update(zip(zip(repeat(namespace), some), pages, strict=True))

        await (read(*distinct) if len(distinct) == 1 else asyncio.gather(*map(read, distinct)))
        return list(map(found.__getitem__, owners))

    def count(
        self, namespace: str, relation: Relation, owner: str | bytes, query: ListQuery[object], now: int
    ) -> Awaitable[int]:
        question = ("count", relation, query, now)
        return self._load(
            namespace, question, owner, lambda reader, owners: reader.counts(relation, owners, query, now)
        )

    def history(self, attribute: Attribute, first: int, after: str | None) -> Awaitable[Page[AttributeWrite]]:
        execution = attribute.execution
        return self._load(
            execution.namespace,
            ("history", first, after),
            Held(execution.namespace, execution.key, attribute.key),
            lambda reader, wanted: read_histories(reader, wanted, first, after),
        )

    def _once(self, question: Hashable, answer: Callable[[], Awaitable[Loaded]]) -> Awaitable[Loaded]:
        """Caches the answer for the rest of the operation."""
        if question not in self._answers:
            self._answers[question] = asyncio.ensure_future(answer())
        return self._answers[question]

    def _load(
        self,
        namespace: str,
        question: Hashable,
        owner: Owner,
        answer: Callable[[Reader, list[Owner]], Awaitable[Sequence[Loaded]]],
    ) -> Awaitable[Loaded]:
        """Batches the owners that are asked the same question at the same time into one statement."""
        loader = self._loaders.get((namespace, question))
        if loader is None:
            reader = self.reader(namespace)
            loader = DataLoader[Owner, Loaded](lambda owners: answer(reader, owners), _MOST_OWNERS)
            self._loaders[namespace, question] = loader
        return loader.load(owner)


async def _workflows(reader: Reader, ids: Sequence[str]) -> list[Workflow | None]:
    found: dict[str, Workflow] = {}
    for some in in_slices(ids, MAX_PAGE_SIZE):
        wanted = equals(Field.WORKFLOW_ID, *some)
        page = await reader.page(ListQuery(WORKFLOWS, wanted, first=MAX_PAGE_SIZE))
        page.freshness.require_complete()
        found |= {workflow.id: workflow for workflow in page.nodes}
    return [found.get(id) for id in ids]


Info = strawberry.Info[Context, None]
