"""Plans lists and counts. Each pass makes one choice, or returns the probe that will make it."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

import sqlalchemy as sa
from msgspec.structs import replace

from ...core.check import CheckedList
from ...core.entities import EXECUTIONS, Entity, Relation
from ...core.errors import InvalidCursor
from ...core.fields import Field
from ...core.identity import execution_key
from ...core.paging import Paging
from ...core.query import Age, Compare, Filter, Flag, Order, Related, all_of, conjuncts, id_tests
from ...core.slices import in_slices
from ..connections.bulk import in_lists
from ..connections.statements import Compiled, shape_of, shape_of_subject, slot_list
from ..dialects.sql import Columns, Select
from ..sharding.stored_shard import StoredShard
from ..tables import NO_START, executions
from .indexes import in_side_table, names_executions, reach, seeks_one_value
from .layout import Listing
from .pages import Pages
from .plans import ListPlan, Probe, Several, Target
from .storage import STORAGE, members_to_read

# Sorting this many rows takes about as long as a statement that seeks to one owner's page.
_SORTED_PER_STATEMENT = 256
_MOST_CANDIDATES = 8
_MOST_RUNS_SOUGHT = 32
_MOST_ALTERNATIVES = 100  # SQLite refuses an expression that is 1,000 deep


def plan_list(
    target: Target, query: CheckedList, paging: Paging, owners: Sequence[Hashable] = ()
) -> ListPlan:
    """The plan gives one page, or one for each owner if the query has a relation."""
    values: list[Any] = []
    members = members_to_read(STORAGE[query.entity], query.reads)
    shape, orders = shape_of(query.where, values), tuple([_shape(order, values) for order in query.orders])
    listing = Listing(query.entity, shape, orders, members, query.relation, paging.is_backward)
    pages = Pages(target, query, paging, listing, values)
    if query.relation:
        return _rank_or_seek_each(pages, owners)
    if target.dialect.is_columnar:
        return pages.page()
    return _seek_in_named_executions(pages) or _start_from_executions(pages) or _choose_driving_index(pages)


def plan_count(
    target: Target,
    entity: Entity[object],
    where: Filter,
    relation: Relation | None,
    owners: Sequence[Hashable],
) -> tuple[Compiled, list[Any]]:
    """With a relation, it selects each owner before that owner's count."""
    values: list[Any] = []
    shape, start = shape_of(where, values), len(values)
    values += owners

    def compile() -> Compiled:
        compiler, matches = target.matching(entity, shape)
        counted = sa.select(sa.func.count()).select_from(compiler.table).where(matches)
        if relation:
            owner = compiler.table.c[relation.value]
            counted = counted.with_only_columns(owner, sa.func.count()).group_by(owner)
            counted = counted.where(owner.in_(slot_list(owner, start, len(owners))))
        return Compiled(target.dialect, counted)

    return target.cached(("count", entity, shape, relation, len(owners)), values, compile), values


def plan_lookups(
    shard: StoredShard, entity: Entity[object], keys: Iterable[tuple[Any, ...]]
) -> Iterator[Select]:
    """Selects the rows that have these keys. Each row starts with its key."""
    storage, others = STORAGE[entity], defaultdict[bytes, list[Any]](list)
    for execution, *rest in keys:
        others[execution] += rest
    table, (of_execution, *within) = storage.table, storage.table.c[entity.key]
    rows = sa.select(*(each.label(None) for each in (of_execution, *within)), *storage.columns.values())
    if not within:
        yield from (rows.where(shard.owns_executions(table, some)) for some in in_lists(list(others)))
        return
    each = [shard.owns(table) & (of_execution == key) & within[0].in_(rest) for key, rest in others.items()]
    for some in in_slices(each, _MOST_ALTERNATIVES):
        yield rows.where(sa.or_(*some))


def _shape(order: Order, values: list[Any]) -> Order:
    if isinstance(order.subject, Age):
        return Order(shape_of_subject(order.subject, values), order.descending)
    return order


def _driven_by(pages: Pages, index: int) -> ListPlan:
    return replace(pages, listing=replace(pages.listing, driving=index)).page()


def _rank_or_seek_each(pages: Pages, owners: Sequence[Hashable]) -> ListPlan:
    """One statement ranks the rows of all owners, unless they have so many that one for each is cheaper."""
    if len(owners) == 1:
        return pages.page(*owners)
    if pages.paging.after is not None:
        raise InvalidCursor("A cursor continues one list. Ask for that list alone.", field="after")
    target, by = pages.target, pages.owner_column
    if target.dialect.has_lateral_arrays:
        return pages.each(owners)
    most = len(owners) * (pages.paging.first + _SORTED_PER_STATEMENT)

    def compile() -> Compiled:
        rows = sa.select(by).where(target.shard.owns(by.table), by.in_(slot_list(by, 0, len(owners))))
        indexes = (each for each in by.table.indexes if each.expressions[1] is by)
        index = min(indexes, key=lambda each: len(each.expressions))
        return Compiled(
            target.dialect, target.dialect.force_index(rows.order_by(by), index).offset(most).limit(1)
        )

    def choose(excess: Columns) -> ListPlan:
        return Several(list(map(pages.page, owners))) if excess[0] else pages.ranked(owners)

    return Probe(target.cached((by.table.name, by.name, len(owners), most), owners, compile), owners, choose)


def _seek_in_named_executions(pages: Pages) -> ListPlan | None:
    """Reads a few executions' rows from each one's own index range, so that no page sorts a whole history."""
    target, query = pages.target, pages.query
    if STORAGE[query.entity].by_execution is None or query.orders[0].subject is not query.entity.order_by:
        return None
    named = [
        part.where for part in conjuncts(query.where) if isinstance(part, Related) and names_executions(part)
    ]
    if not named:
        return None
    of_one = replace(pages, listing=replace(pages.listing, by_execution=True))
    runs, values = all_of(*named), list[Any]()
    ids = {test.subject: str(test.operands[0]) for test in id_tests(runs) if len(test.operands) == 1}
    if len(ids) == len(conjuncts(runs)) == 2:
        return of_one.page(execution_key(ids[Field.WORKFLOW_ID], ids[Field.ID]))
    shape = shape_of(runs, values)

    def compile() -> Compiled:
        found = sa.select(*executions.c["execution_key", "event_count"])
        found = found.where(target.matching(EXECUTIONS, shape)[1])
        return Compiled(target.dialect, found.limit(_MOST_RUNS_SOUGHT + 1))

    def choose(found: Columns) -> ListPlan:
        keys, sizes = found
        is_cheaper = len(keys) == 1 or sum(sizes) > len(keys) * _SORTED_PER_STATEMENT
        if is_cheaper and len(keys) <= _MOST_RUNS_SOUGHT:
            return Several(list(map(of_one.page, keys)), merge=True)
        return pages.page()

    return Probe(target.cached(("runs", shape), values, compile), values, choose)


def _start_from_executions(pages: Pages) -> ListPlan | None:
    """If few executions can match, sorting their rows beats testing every row's execution.

    Only a database with no statistics needs telling, and only for an entity whose own indexes compete.
    """
    target, shard = pages.target, pages.target.shard
    if target.dialect.has_statistics or not STORAGE[pages.listing.entity].indexed:
        return None
    candidates: dict[Compare, int] = {}
    for index, part in enumerate(conjuncts(pages.listing.shape)):
        if names_executions(part):
            return _driven_by(pages, index)
        if isinstance(part, Related) and part.entity is EXECUTIONS:
            for test in conjuncts(part.where):
                if seeks_one_value(test, shard, EXECUTIONS):
                    candidates[test] = index
    tests = tuple(test for test in candidates if not in_side_table(shard, test))[:_MOST_CANDIDATES]

    def compile() -> Compiled:
        return Compiled(target.dialect, sa.select(*(reach(target, EXECUTIONS, test) for test in tests)))

    def choose(reaches: Columns) -> ListPlan:
        rare = [test for test, (start,) in zip(tests, reaches, strict=True) if start is None]
        return _driven_by(pages, candidates[rare[0]]) if rare else _choose_driving_index(pages)

    return Probe(target.cached(tests, (), compile), pages.values, choose) if tests else None


def _choose_driving_index(pages: Pages) -> ListPlan:
    """Picks the equality whose index the scan starts from, where the database would pick badly.

    No planner knows that the side table's index is in start order, and SQLite does not know how rare a value
    is. So a probe asks each candidate's index how far back its matches reach, and the sparsest one drives.
    """
    target, entity, shard = pages.target, pages.listing.entity, pages.target.shard
    candidates: dict[int, Compare] = {}
    for index, part in enumerate(conjuncts(pages.listing.shape)):
        if isinstance(part, Compare):
            if any(id_tests(part)):  # ids are nearly unique
                return _driven_by(pages, index)
            if seeks_one_value(part, shard, entity):
                candidates[index] = part
    if not target.dialect.has_statistics and Flag.IS_OPEN in conjuncts(pages.listing.shape):
        return _driven_by(pages, conjuncts(pages.listing.shape).index(Flag.IS_OPEN))  # few steps are open
    needs_help = not target.dialect.has_statistics or any(
        in_side_table(shard, each) for each in candidates.values()
    )
    if not (candidates and needs_help):
        return pages.page()
    indexes = list(candidates)[:_MOST_CANDIDATES]
    if len(indexes) == 1:
        return _driven_by(pages, *indexes)
    tests = tuple(candidates[index] for index in indexes)

    def compile() -> Compiled:
        return Compiled(target.dialect, sa.select(*(reach(target, entity, test) for test in tests)))

    def choose(reaches: Columns) -> ListPlan:
        starts = (NO_START if start is None else start for (start,) in reaches)
        return _driven_by(pages, min(zip(starts, indexes, strict=True))[1])

    return Probe(target.cached(tests, (), compile), pages.values, choose)
