"""All access to the data starts here. Everything but the list of namespaces needs a scope."""

import asyncio
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial

from ..core.access import Grant, Permission, Scope
from ..core.errors import InvalidQuery, RunglassError
from ..core.identity import hash_of_workflow
from ..core.limits import MAX_NAMESPACES
from ..core.placement import Shard
from ..core.records import Record
from .attributes.catalogue import Catalogue
from .connections.request_budget import RequestBudget
from .connections.transaction import Transaction
from .feed.feeds import Feeds
from .read.reader import Reader
from .replica import Replica
from .saved import Saved
from .sharding.cluster import Cluster
from .sharding.commits import SeenCommits
from .sharding.stored_shard import StoredShard
from .write.fold import Outcome
from .write.group_commit import GroupCommits, PartlyStored
from .write.projector import project


class Store:
    def __init__(
        self,
        cluster: Cluster,
        replica: Replica | None = None,
        channels: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        self.cluster = cluster  # for the operator's commands and background tasks, which have no tenant
        self.replica = replica
        self.feeds = Feeds(cluster)
        self.saved = Saved(cluster, channels or {})
        self.group_commits = GroupCommits(cluster)

    async def namespaces(self, grant: Grant, request_budget: RequestBudget) -> list[str]:
        """Returns those that the grant covers, and that the settings list or that have been written to."""
        grant.require(Permission.READ)
        names = set(self.cluster.placements)
        if not grant.namespaces <= names:  # else the default backends need not be up
            names |= await self.cluster.unlisted_namespaces(request_budget)
        return sorted(filter(grant.can_read, names))

    def reader(self, scope: Scope, request_budget: RequestBudget) -> Reader:
        return self.merged_reader([scope], request_budget)

    def merged_reader(self, scopes: Sequence[Scope], request_budget: RequestBudget) -> Reader:
        """Only `page`, `count` and `aggregate` have a meaning across namespaces."""
        for scope in scopes:
            scope.grant.require(Permission.READ)
        names = sorted({scope.namespace for scope in scopes})
        if not 1 <= len(names) <= MAX_NAMESPACES:
            raise InvalidQuery(f"Give 1 to {MAX_NAMESPACES} namespaces.", field="namespaces")
        return Reader(self.cluster, self.replica, names, request_budget)

    def catalogue(self, scope: Scope, request_budget: RequestBudget | None = None) -> Catalogue:
        return Catalogue(self.cluster, scope, request_budget)

    async def project(
        self, scope: Scope, records: Sequence[Record], seen: SeenCommits | None = None
    ) -> list[Outcome]:
        """On return the batch is durable and visible. On failure, a part of it may be.

        A follower gives `seen`, and fails on a shard that has lost an earlier write of its own. Any other
        batch shares its commit with those that arrive together, and is held to the caps on attribute keys.
        """
        scope.grant.require(Permission.INGEST)
        shards = self.cluster.shards(scope.namespace)
        if len(shards) == 1:
            return await self._project_on(shards[0], records, seen)
        hashes = [hash_of_workflow(record.workflow_id) for record in records]
        outcomes: dict[int, Outcome] = {}

        async def write(shard: Shard) -> None:
            indexes = [at for at, hash in enumerate(hashes) if shard.owns(hash)]
            try:
                done = await self._project_on(shard, [records[index] for index in indexes], seen)
            except PartlyStored as failure:
                outcomes.update((indexes[at], outcome) for at, outcome in failure.outcomes.items())
                raise
            outcomes.update(zip(indexes, done, strict=True))

        results = await asyncio.gather(*map(write, shards), return_exceptions=True)
        if failure := next(filter(None, results), None):
            raise PartlyStored(failure, outcomes) if isinstance(failure, RunglassError) else failure
        return [outcomes[index] for index in range(len(records))]

    async def _project_on(
        self, shard: Shard, records: Sequence[Record], seen: SeenCommits | None
    ) -> list[Outcome]:
        if not records:
            return []
        if seen is None:
            return await self.group_commits.project(shard, records)
        return await self.cluster.write(shard, partial(_follow, records, seen), create=True)


async def _follow(
    records: Sequence[Record], seen: SeenCommits, transaction: Transaction, stored: StoredShard
) -> list[Outcome]:
    await seen.check(transaction, stored)
    outcomes = await project(transaction, stored, records)
    seen.note(stored)
    return outcomes


@asynccontextmanager
async def open_store(
    cluster: Cluster, replica: Replica | None = None, channels: Mapping[str, Sequence[str]] | None = None
) -> AsyncGenerator[Store]:
    """Refuses a database whose schema is not this release's."""
    store = Store(cluster, replica, channels)
    try:
        await cluster.verify()
        yield store
    finally:
        await store.group_commits.close()
        await cluster.close()
