"""Every read. On each shard it checks, plans and runs the query in one transaction, and then it merges."""

from __future__ import annotations  # or each read evaluates those of its inner functions

from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from ...core import instants
from ...core.aggregates.merge import Grouped, merge_groups
from ...core.aggregates.partials import PartialGroups, WindowTooNarrow
from ...core.aggregates.reduce import page_of_groups
from ...core.aggregates.tree import AggregateQuery, Group
from ...core.attributes import Registry
from ...core.check import Checker
from ...core.entities import EXECUTIONS, STEPS, Entity, Relation, Row
from ...core.errors import InvalidQuery
from ...core.fields import Field
from ...core.freshness import MISSING_STEPS, Freshness
from ...core.identity import hash_of_workflow, workflow_hash
from ...core.model import Execution
from ...core.paging import Page, Paging, merge_pages
from ...core.query import EVERYTHING, Filter, ListQuery, id_tests
from ..attributes import registry
from ..connections.request_budget import RequestBudget
from ..connections.snapshot import Mode, Snapshot
from ..connections.transaction import NeedsSnapshot, Transaction
from ..dialects.sql import Columns
from ..plan.aggregates import AggregatePlan
from ..plan.lists import plan_count, plan_lookups
from ..plan.plans import Target
from ..plan.scans import scanned_by_count
from ..plan.storage import STORAGE
from ..replica import Replica
from ..sharding.backend import ShardWork
from ..sharding.cluster import Answers, Cluster, get_stored
from ..sharding.stored_shard import StoredShard
from ..write.derived.key_counts import degraded_keys
from .grouping import read_groups
from .merging import MergedRegistry
from .pages import read_pages
from .prepared_queries import PreparedAggregate, PreparedList, reused
from .routing import Router

Result = TypeVar("Result")
Owners = Sequence[str | bytes]

# Hashing spreads a group's values over the shards at random, so its percentile lies within two √n ranks (four
# standard deviations) of each shard's own. If it does not, the shards are asked for a wider window.
_FIRST_SPREAD = 4


class _Asked(NamedTuple):
    """An aggregate as one shard has checked it."""

    query: PreparedAggregate
    degraded: frozenset[str]

    def degraded_in(self, snapshot: Snapshot) -> frozenset[str]:
        return self.degraded | snapshot.degraded.intersection(self.query.grouped_by)


class Reader:
    """A page says if a shard is missing from it. An answer that could not say so is refused instead."""

    def __init__(
        self, cluster: Cluster, replica: Replica | None, names: Sequence[str], request_budget: RequestBudget
    ) -> None:
        self._cluster = cluster
        self._replica = replica
        self._names = tuple(names)
        self._budget = request_budget
        self._merged: MergedRegistry | None = None

    async def page(self, query: ListQuery[Row]) -> Page[Row]:
        return (await self.pages(None, (), query))[0]

    async def pages(
        self, relation: Relation | None, owners: Owners, query: ListQuery[Row]
    ) -> list[Page[Row]]:
        """Returns a page for each owner, or with no relation, one page of the whole namespace."""
        paging, router = query.paging(), self._router()

        async def work(transaction: Transaction, shard: StoredShard) -> list[Page[Row]]:
            prepare = partial(PreparedList, self._as_queried(shard), query, paging, relation)
            prepared = reused({} if self.is_merged else query.prepared, shard, relation, prepare)
            await _note_gaps(transaction, shard, prepared.checked.used, prepared.checked.needs_steps)

            def read(snapshot: Snapshot) -> Awaitable[list[Page[Row]]]:
                plan = prepared.plan(self._target(snapshot, shard), owners)
                return read_pages(snapshot, shard, plan, paging)

            return await router.run(transaction, shard, read, lambda: prepared.scanned)

        # An empty page is read twice in that way, and runs often have no children.
        single_statement = (
            relation is Relation.EXECUTION if relation else STORAGE[query.entity].single_statement
        )
        answers = await self._read(work, lambda: _hashes(query.where, relation, owners), single_statement)
        if len(answers.results) == 1:
            merged = [replace(page, freshness=answers.freshness) for page in answers.results[0]]
        else:
            _require_agreement(pages[0].identity for pages in answers.results)
            alike = zip(*answers.results, strict=True)
            merged = [merge_pages(each, paging.first, answers.freshness) for each in alike]
        return list(map(paging.finish, merged))

    async def count(self, query: ListQuery[object], now: int | None = None) -> int:
        """Give the `now` of the page that the count goes with."""
        return (await self.counts(None, (), query, now))[0]

    async def counts(
        self, relation: Relation | None, owners: Owners, query: ListQuery[object], now: int | None = None
    ) -> list[int]:
        """Returns a count for each of the pages that `pages` would."""
        now, router = instants.now() if now is None else now, self._router()

        async def work(transaction: Transaction, shard: StoredShard) -> Counter[object]:
            checker = Checker(self._as_queried(shard).registry, query.entity)
            where, _ = checker.selection(query.where, query.text, now)
            await _note_gaps(transaction, shard, checker.used, checker.needs_steps)

            async def read(snapshot: Snapshot) -> Columns:
                _require_snapshot(snapshot)
                snapshot.count_scan(unfiltered=query.where == EVERYTHING and not (query.text or relation))
                target = self._target(snapshot, shard)
                return await snapshot.look_up(*plan_count(target, query.entity, where, relation, owners))

            *found, totals = await router.run(
                transaction, shard, read, lambda: None if relation else scanned_by_count(query.entity, where)
            )
            counts = Counter[object](dict(zip(found[0] if relation else [None], totals, strict=True)))
            self._budget.meter.add_rows(counts.total())
            return counts

        hashes = partial(_hashes, query.where, relation, owners)
        counts = (await self._read(work, hashes, not relation and router.has_copies(self._names))).complete()
        return [sum(each[owner] for each in counts) for owner in (owners if relation else [None])]

    async def executions_by_key(self, keys: Sequence[bytes]) -> list[Execution | None]:
        return await self.rows_by_key(EXECUTIONS, [(key,) for key in keys])

    async def rows_by_key(self, entity: Entity[Row], keys: Sequence[tuple[Any, ...]]) -> list[Row | None]:
        """Each key has a value for each column of the entity's."""

        async def work(transaction: Transaction, shard: StoredShard) -> dict[tuple[Any, ...], Row]:
            await _note_gaps(transaction, shard, (), entity is STEPS)
            rows = [
                row
                for each in plan_lookups(shard, entity, keys)
                for row in await transaction.scan(each, unfiltered=True)
            ]
            self._budget.meter.add_rows(len(rows))
            own_keys = (tuple(row[: len(entity.key)]) for row in rows)
            return dict(zip(own_keys, STORAGE[entity].from_rows(shard, rows), strict=True))

        answers = await self._read(work, lambda: (workflow_hash(key[0]) for key in keys))
        found = {key: row for result in answers.complete() for key, row in result.items()}
        return [found.get(key) for key in keys]

    async def aggregate(self, query: AggregateQuery) -> Page[Group]:
        return await self._aggregate(query, Paging.of(query.first, query.after))

    async def all_groups(self, query: AggregateQuery, now: int) -> Page[Group]:
        """Ignores the query's paging. Only the budget limits the groups."""
        return await self._aggregate(query, Paging(self._budget.meter.budget.max_groups, None, now))

    async def registry(self) -> Registry:
        """Returns the attributes that its queries may use."""
        return self._as_queried((await self._read(get_stored)).results[0]).registry

    @property
    def shard_count(self) -> int:
        return sum(len(self._cluster.shards(name)) for name in self._names)

    @property
    def is_merged(self) -> bool:
        return len(self._names) > 1

    async def _aggregate(self, query: AggregateQuery, paging: Paging) -> Page[Group]:
        (found,) = await self.grouped([query], paging.now, None if paging.after else paging.first)
        page = page_of_groups(found.query, found.columns, paging, found.identity)
        return paging.finish(replace(page, attributes_used=found.attributes_used, freshness=found.freshness))

    async def grouped(
        self, queries: Sequence[AggregateQuery], now: int, first: int | None = None
    ) -> list[Grouped]:
        """Reads aggregates that have the same filters from one snapshot of each shard.

        With `first`, it may leave out groups that cannot be on the first page.
        """
        meter, shards, router = self._budget.meter, self.shard_count, self._router()
        spread = 0 if shards == 1 else _FIRST_SPREAD

        async def work(transaction: Transaction, shard: StoredShard) -> list[tuple[_Asked, PartialGroups]]:
            asked = [await self._asked(transaction, shard, query, now) for query in queries]

            def read(snapshot: Snapshot) -> Awaitable[list[PartialGroups]]:
                _require_snapshot(snapshot)
                plan = partial(AggregatePlan, self._target(snapshot, shard))
                plans = [
                    plan(each.query.checked, meter.budget, shards, spread, each.degraded_in(snapshot), first)
                    for each in asked
                ]
                return read_groups(snapshot, plans)

            groups = await router.run(transaction, shard, read, lambda: asked[0].query.scanned)
            return list(zip(asked, groups, strict=True))

        def merged(parts: Sequence[tuple[_Asked, PartialGroups]], freshness: Freshness) -> Grouped:
            _require_agreement(asked.query.identity for asked, _ in parts)
            asked = parts[0][0].query
            columns = merge_groups(asked.checked, [groups for _, groups in parts], meter)
            return Grouped(asked.checked, columns, asked.identity, asked.used, freshness)

        while queries:
            async with self._cluster.aggregate_limiter.acquire(self._budget):
                answers = await self._read(work, single_statement=router.has_copies(self._names))
            try:
                return [merged(parts, answers.freshness) for parts in zip(*answers.results, strict=True)]
            except WindowTooNarrow:
                spread = 64 * max(spread, 1)
        return []

    async def _asked(
        self, transaction: Transaction, shard: StoredShard, query: AggregateQuery, now: int
    ) -> _Asked:
        prepared = reused(
            {} if self.is_merged else query.prepared,
            shard,
            None,
            lambda: PreparedAggregate(self._target(transaction, shard), query, now),
        )
        await _note_gaps(transaction, shard, prepared.used, prepared.needs_steps)
        # With no snapshot, only the replica can answer, and it knows which of its attributes are degraded.
        unknown = () if transaction.mode is Mode.SINGLE_STATEMENT else prepared.grouped_by
        return _Asked(prepared, await degraded_keys(transaction, shard, unknown))

    def _router(self) -> Router:
        return Router(self._replica, self._target)

    def _target(self, snapshot: Snapshot, shard: StoredShard) -> Target:
        return Target(
            snapshot.sql, self._as_queried(shard), self._names, snapshot.mode is Mode.SINGLE_STATEMENT
        )

    def _as_queried(self, shard: StoredShard) -> StoredShard:
        return self._merged.lend_to(shard) if self._merged else shard

    async def _read(
        self,
        work: ShardWork[Result],
        hashes: Callable[[], Iterable[int] | None] = lambda: None,
        single_statement: bool = False,
    ) -> Answers[Result]:
        """If `hashes` gives any, only the shards that own one of them are asked."""
        shards = [shard for name in self._names for shard in self._cluster.shards(name)]
        if len(self._names) > 1 and self._merged is None:
            self._merged = MergedRegistry.of(
                (await self._cluster.read(shards, get_stored, self._budget)).results
            )
        if len(shards) > 1 and (wanted := set(hashes() or ())):
            shards = [shard for shard in shards if any(map(shard.owns, wanted))] or shards
        return await self._cluster.read(shards, work, self._budget, single_statement)


async def _note_gaps(
    transaction: Transaction, shard: StoredShard, keys: Iterable[str], needs_steps: bool
) -> None:
    await registry.note_stale_values(transaction, shard, keys)
    shard.reads_steps = needs_steps
    if needs_steps and not shard.has_all_steps:
        shard.problem = MISSING_STEPS


def _require_snapshot(snapshot: Snapshot) -> None:
    if snapshot.mode is Mode.SINGLE_STATEMENT:
        raise NeedsSnapshot


def _require_agreement(identities: Iterable[bytes]) -> None:
    if len(set(identities)) > 1:
        raise InvalidQuery(
            "An attribute that the query uses has just changed its type in some namespace. Try again.",
            field="namespaces",
        )


def _hashes(where: Filter, relation: Relation | None, owners: Sequence[Any]) -> Iterable[int] | None:
    """The hashes of the workflows that a read is confined to, if it is."""
    match relation:
        case Relation.WORKFLOW:
            return map(hash_of_workflow, owners)
        case Relation.EXECUTION:
            return map(workflow_hash, owners)
        case Relation.PARENT:  # a child is placed by its own workflow, so any shard may hold it
            return None
        case None:
            ids = next((test.operands for test in id_tests(where) if test.subject is Field.WORKFLOW_ID), None)
            return None if ids is None else (hash_of_workflow(str(id)) for id in ids)
