"""Checks and plans a list query once for each shard, however often the caller runs that query object."""

from collections.abc import Hashable, Sequence
from functools import cached_property

from ...core.check import check_list
from ...core.entities import Relation
from ...core.paging import Paging
from ...core.query import ListQuery
from ..plan.lists import plan_list
from ..plan.plans import ListPlan, Target
from ..plan.scans import Scanned, scanned_by_list
from ..sharding.stored_shard import StoredShard

_MOST_KEPT = 64  # a pattern can take one query to any number of namespaces


class PreparedList:
    """Holds nothing that depends on the rows. A plan's probes run again with each read."""

    def __init__(
        self, shard: StoredShard, query: ListQuery[object], paging: Paging, relation: Relation | None
    ) -> None:
        self.checked = check_list(shard.registry, query, paging.now, relation)
        self._shard, self._cache_key = shard, shard.cache_key
        self._paging = paging
        self._plans: dict[Hashable, ListPlan] = {}

    @classmethod
    def of(
        cls, shard: StoredShard, query: ListQuery[object], paging: Paging, relation: Relation | None
    ) -> "PreparedList":
        """Only for a query of one namespace, because the key does not cover the others' registries."""
        key = (shard.name, shard.first_hash, relation)
        prepared = query.prepared.get(key)
        if prepared is None or prepared._cache_key != shard.cache_key:
            prepared = cls(shard, query, paging, relation)
            if len(query.prepared) >= _MOST_KEPT:
                query.prepared.clear()
            if not prepared.checked.depends_on_now:
                query.prepared[key] = prepared
        return prepared

    @cached_property
    def scanned(self) -> Scanned | None:
        return scanned_by_list(self._shard, self.checked, self._paging)

    def plan(self, target: Target, owners: Sequence[Hashable]) -> ListPlan:
        if self.checked.relation:
            return plan_list(target, self.checked, self._paging, owners)
        if (key := (target.dialect, target.is_single_statement)) not in self._plans:
            self._plans[key] = plan_list(target, self.checked, self._paging)
        return self._plans[key]
