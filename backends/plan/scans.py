"""Tells which reads would scan a store, and so are quicker on the replica."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import sqlalchemy as sa

from ...core.aggregates.check import CheckedAggregate
from ...core.check import CheckedList
from ...core.entities import EXECUTIONS, STEPS, Entity
from ...core.fields import BuiltIn, Field, StepField
from ...core.paging import Paging
from ...core.query import (
    And,
    Compare,
    Filter,
    Flag,
    Not,
    Operator,
    Or,
    Order,
    Related,
    conjuncts,
    id_tests,
    leaves,
)
from ..connections.statements import Compiled, shape_of
from ..sharding.stored_shard import StoredShard
from .compiler import Condition
from .indexes import in_side_table, seeks_one_value, side_test
from .plans import Probe, Target
from .storage import SORTED_AS, STORAGE

# DuckDB makes a join of each, and took most of a minute over several hundred.
MOST_SUBQUERIES = 16
# A store reads this many rows through an index in less time than the replica takes over a small scan.
_FEW_ROWS = 500
_MOST_PROBED = 4
_READ_FOR_EACH_MATCH = 8
_ONE = sa.literal_column("1", sa.Integer)
_SEARCHES = (Operator.CONTAINS, Operator.ENDS_WITH, Operator.MATCHES)


class Scanned(NamedTuple):
    entity: Entity[object]
    where: Filter
    with_steps: bool  # the replica always has the executions
    is_indexed: bool  # a store is likely to answer from a few entries of an index, whatever the data
    newest: int | None = None  # for a first page in the default order, how many rows it reads


def scanned_by_count(entity: Entity[object], where: Filter, *measured: Filter) -> Scanned | None:
    """None if the replica lacks a table that the read needs, or would be slow to plan it."""
    filters = (where, *measured)
    related = list(related_entities(filters))
    windows = sum(leaf in (Flag.IS_LATEST, Flag.IS_RETRIED) for each in filters for leaf, _ in leaves(each))
    if not {entity, *related} <= {EXECUTIONS, STEPS} or len(related) + windows > MOST_SUBQUERIES:
        return None
    return Scanned(entity, where, STEPS in (entity, *related), any(id_tests(where)))


def scanned_by_aggregate(query: CheckedAggregate) -> Scanned | None:
    measured = (each.measure.where for each in query.measures if each.measure.where is not None)
    return scanned_by_count(query.entity, query.where, *measured)


def scanned_by_list(shard: StoredShard, query: CheckedList, paging: Paging) -> Scanned | None:
    scanned = None if query.relation else scanned_by_count(query.entity, query.where)
    if scanned is None or scanned.is_indexed or _stops_early(shard, query):
        return scanned and scanned._replace(is_indexed=True)
    is_newest = query.orders == (Order(*query.entity.default_order(None)),) and paging.after is None
    return scanned._replace(newest=paging.first + 1) if is_newest and _has_no_other_index(query) else scanned


def plan_shortcut(target: Target, scanned: Scanned) -> Probe[bool] | None:
    """Asks the store whether an index narrows the read to a few rows, or its newest rows fill the page."""
    values: list[Any] = []
    tests = list(_indexed_tests(target.shard, scanned.entity, scanned.where))[:_MOST_PROBED]
    shapes = tuple((entity, shape_of(test, values)) for entity, test in tests)
    whole = shape_of(scanned.where, values) if scanned.newest else None

    def is_rare(entity: Entity[object], test: Filter) -> Condition:
        if isinstance(test, Compare) and in_side_table(target.shard, test):
            return _row_after(_FEW_ROWS, side_test(target.shard, test)).is_(None)
        return _row_after(_FEW_ROWS, target.matching(entity, test)[1]).is_(None)

    def fills_page(where: Filter, size: int) -> Condition:
        """The test is a column and no condition, so that no planner can read more than the newest rows."""
        compiler, matches = target.matching(scanned.entity, where)
        table = compiler.table
        newest = (
            sa.select(sa.case((matches, _ONE)).label("matched"))
            .select_from(table)
            .where(target.shard.owns(table))
        )
        rows = newest.order_by(table.c.start_order.desc()).limit(size * _READ_FOR_EACH_MATCH).subquery()
        return sa.select(sa.func.count(rows.c.matched)).scalar_subquery() >= size

    def compile() -> Compiled:
        shortcuts = [is_rare(*each) for each in shapes]
        shortcuts += [fills_page(whole, scanned.newest)] if whole and scanned.newest else []
        return Compiled(target.dialect, sa.select(sa.case((sa.or_(*shortcuts), _ONE))))

    if not (shapes or whole):
        return None
    statement = target.cached(("shortcut", shapes, scanned.entity, whole, scanned.newest), values, compile)
    return Probe(statement, values, lambda found: bool(found[0][0]))


def _row_after(count: int, matches: Condition) -> sa.ScalarSelect[int]:
    return sa.select(_ONE).where(matches).offset(count).limit(1).scalar_subquery()


def _indexed_tests(
    shard: StoredShard, entity: Entity[object], where: Filter
) -> Iterator[tuple[Entity[object], Filter]]:
    for part in conjuncts(where):
        if isinstance(part, Related) and part.entity is EXECUTIONS:
            yield from _indexed_tests(shard, EXECUTIONS, part.where)
        elif seeks_one_value(part, shard, entity) or _is_prefix_of_id(part):
            yield entity, part


def _is_prefix_of_id(part: Filter) -> bool:
    match part:
        case Compare(Field.ID | Field.WORKFLOW_ID, Operator.STARTS_WITH, ignore_case=False):
            return True
        case _:
            return False


def _has_no_other_index(query: CheckedList) -> bool:
    """Otherwise a store might read all the matches through that index, and then sort them."""
    indexed = {column.name for index in STORAGE[query.entity].table.indexes for column in index.columns}
    tests = (leaf for leaf, _ in leaves(query.where))
    return not any(related_entities([query.where])) and all(
        isinstance(test, Compare)
        and isinstance(test.subject, BuiltIn)
        and (test.subject is query.entity.order_by or test.subject.column not in indexed)
        for test in tests
    )


def _stops_early(shard: StoredShard, query: CheckedList) -> bool:
    """Whether a store is likely to fill the page from the first rows of an index."""
    parts, entity, by = conjuncts(query.where), query.entity, query.orders[0].subject
    tests = [leaf for leaf, _ in leaves(query.where) if isinstance(leaf, Compare)]
    if by is not entity.order_by:
        return by in (Field.ID, Field.WORKFLOW_ID) and not parts
    if any(related_entities(parts)) or any(test.operator in _SEARCHES or test.ignore_case for test in tests):
        return False
    if Flag.IS_OPEN in parts or any(seeks_one_value(part, shard, entity) for part in parts):
        return True
    common = (entity.order_by, *SORTED_AS, Field.STATUS, StepField.STATUS, Field.WORKFLOW_TYPE)
    return all(test.subject in common for test in tests)


def related_entities(filters: Iterable[Filter]) -> Iterator[Entity[object]]:
    for node in filters:
        match node:
            case And(parts) | Or(parts):
                yield from related_entities(parts)
            case Not(part):
                yield from related_entities([part])
            case Related(entity, where):
                yield from (entity, *related_entities([where]))
            case _:
                pass
