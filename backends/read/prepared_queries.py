"""Checks and plans a query once for each shard, however often the caller runs that query object.

What is kept never depends on the rows. A plan's probes run again with each read.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any, TypeVar

from ...core.aggregates.check import check_aggregate
from ...core.aggregates.tree import AggregateQuery
from ...core.check import Checker, check_list
from ...core.entities import Relation
from ...core.paging import Paging
from ...core.query import ListQuery
from ..plan.lists import plan_list
from ..plan.plans import ListPlan, Target
from ..plan.scans import Scanned, scanned_by_aggregate, scanned_by_list
from ..sharding.stored_shard import StoredShard

_MOST_KEPT = 64  # a pattern can take one query to any number of namespaces


class PreparedList:
    def __init__(
        self, shard: StoredShard, query: ListQuery[object], paging: Paging, relation: Relation | None
    ) -> None:
        self.checked = check_list(shard.registry, query, paging.now, relation)
        self.depends_on_now = self.checked.depends_on_now
        self._shard = shard
        self._paging = paging
        self._plans: dict[Hashable, ListPlan] = {}

    @cached_property
    def scanned(self) -> Scanned | None:
        return scanned_by_list(self._shard, self.checked, self._paging)

    def plan(self, target: Target, owners: Sequence[Hashable]) -> ListPlan:
        if self.checked.relation:
            return plan_list(target, self.checked, self._paging, owners)
        if (key := (target.dialect, target.is_single_statement)) not in self._plans:
            self._plans[key] = plan_list(target, self.checked, self._paging)
        return self._plans[key]


class PreparedAggregate:
    def __init__(self, target: Target, query: AggregateQuery, now: int) -> None:
        checker = Checker(target.shard.registry, query.entity)
        self.checked = check_aggregate(checker, query, now)
        self.depends_on_now, self.needs_steps = checker.depends_on_now, checker.needs_steps
        self.identity = target.identity(checker.used, self.checked)
        # These two hold the keys of attributes.
        self.used = sorted(checker.used)
        dimensions = {each.dimension.subject.label for each in self.checked.dimensions}
        self.grouped_by = sorted(dimensions & checker.used.keys())

    @cached_property
    def scanned(self) -> Scanned | None:
        return scanned_by_aggregate(self.checked)


Prepared = TypeVar("Prepared", PreparedList, PreparedAggregate)


def reused(
    kept: dict[Hashable, Any], shard: StoredShard, relation: Relation | None, prepare: Callable[[], Prepared]
) -> Prepared:
    """Only for a query of one namespace, because the key does not cover the others' registries."""
    key = (shard.name, shard.first_hash, relation)
    if (found := kept.get(key)) and found[0] == shard.cache_key:
        return found[1]
    prepared = prepare()
    if len(kept) >= _MOST_KEPT:
        kept.clear()
    if not prepared.depends_on_now:
        kept[key] = shard.cache_key, prepared
    return prepared
