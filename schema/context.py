"""What the resolvers of one operation share: the caller's grant, and loaders that batch nested reads."""

from collections.abc import Awaitable, Callable, Hashable, Sequence
from typing import Any, TypeVar

import strawberry
from strawberry.dataloader import DataLoader

from ..backends.allowance import Allowance
from ..backends.reader import Reader, Relation
from ..backends.store import Store
from ..core.access import Grant
from ..core.model import Event, Execution
from ..core.paging import Page
from ..core.query import EventQuery, ExecutionQuery, Filter

Owner = TypeVar("Owner", bound=Hashable)
Loaded = TypeVar("Loaded")

# With the largest filter, this still fits the parameters of one statement.
_MOST_OWNERS = 10_000


class Context:
    def __init__(self, store: Store, grant: Grant, allowance: Allowance) -> None:
        self.store = store
        self.grant = grant
        self.allowance = allowance
        self._loaders: dict[Hashable, DataLoader[Any, Any]] = {}

    def reader(self, namespace: str | None) -> Reader:
        return self.store.reader(self.grant.scope(namespace), self.allowance)

    def execution(self, namespace: str, key: bytes) -> Awaitable[Execution | None]:
        return self._load(namespace, "execution", key, Reader.executions_by_key)

    def executions(
        self, namespace: str, relation: Relation, owner: str | bytes, query: ExecutionQuery
    ) -> Awaitable[Page[Execution]]:
        return self._load(
            namespace,
            (relation, query),
            owner,
            lambda reader, owners: reader.executions_of(relation, owners, query),
        )

    def count(self, namespace: str, relation: Relation, owner: str | bytes, where: Filter) -> Awaitable[int]:
        return self._load(
            namespace,
            (relation, where),
            owner,
            lambda reader, owners: reader.count_of(relation, owners, where),
        )

    def events(self, namespace: str, key: bytes, query: EventQuery) -> Awaitable[Page[Event]]:
        return self._load(namespace, query, key, lambda reader, keys: reader.events_of(keys, query))

    def _load(
        self,
        namespace: str,
        question: Hashable,
        owner: Owner,
        answer: Callable[[Reader, list[Owner]], Awaitable[Sequence[Loaded]]],
    ) -> Awaitable[Loaded]:
        """Everyone who asks the same question at the same time is answered by one statement."""
        loader = self._loaders.get((namespace, question))
        if loader is None:
            reader = self.reader(namespace)
            loader = DataLoader[Owner, Loaded](lambda owners: answer(reader, owners), _MOST_OWNERS)
            self._loaders[namespace, question] = loader
        return loader.load(owner)


Info = strawberry.Info[Context, None]
