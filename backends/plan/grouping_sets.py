"""Plans one statement for several aggregates that count the same rows, each by its own dimensions.

Each would otherwise repeat the joins of a filter on steps. With no join, separate statements are quicker.
"""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import sqlalchemy as sa
from msgspec import structs

from ...core.aggregates.tree import MeasureOp
from ...core.query import EVERYTHING
from ..connections.statements import Compiled, shape_of
from .aggregates import AggregatePlan, members, shape_of_measure
from .compiler import Expression, number
from .scans import related_entities


def can_share_scan(plan: AggregatePlan, other: AggregatePlan) -> bool:
    """A degraded attribute keeps rows out of the groups, and so out of the scan."""
    query = plan.query
    return (
        plan.target.dialect.is_columnar
        and bool(query.dimensions)
        and any(
            related_entities([query.where, *(each.measure.where or EVERYTHING for each in query.measures)])
        )
        and not (plan.degraded or any(each.calendar for each in query.dimensions))
        and all(each.measure.op is MeasureOp.COUNT for each in query.measures)
        and (query.where, query.measures) == (other.query.where, other.query.measures)
    )


def plan_grouping_sets(plans: Sequence[AggregatePlan]) -> tuple[Compiled, list[Any]]:
    """Selects a list for each plan. A member has a group's keys, its count, and then each measure."""
    first = plans[0]
    dimensions = tuple(dimension for plan in plans for dimension in plan.query.dimensions)
    pieces = tuple(each for plan in plans for each in plan.pieces)
    whole = structs.replace(first, query=structs.replace(first.query, dimensions=dimensions), pieces=pieces)
    values: list[Any] = []
    where, subjects = shape_of(whole.query.where, values), whole.subjects(values)
    measures = tuple(shape_of_measure(each.measure, values) for each in whole.query.measures)
    sizes = tuple(len(plan.query.dimensions) for plan in plans)
    min_counts = tuple(plan.query.min_count if plan.shards == 1 else 0 for plan in plans)
    most = whole.budget.max_groups + 1  # one too many is enough for the budget to refuse the query

    def compile() -> Compiled:
        groups = _groups(whole.rows(where, subjects, measures), sizes, min_counts)
        which, *columns = groups.c
        counts = columns[len(dimensions) :]
        lists = (
            sa.func.list(sa.func.row(*keys, *counts)).filter(which == number(at), counts[1] >= number(least))
            for at, (keys, least) in enumerate(zip(_split(columns, sizes), min_counts, strict=True))
        )
        statement = sa.select(*(sa.func.list_slice(each, number(1), number(most)) for each in lists))
        return Compiled(whole.target.dialect, statement)

    return whole.cached((where, subjects, measures, sizes, min_counts, most), values, compile), values


def _groups(rows: sa.Subquery, sizes: Sequence[int], min_counts: Sequence[int]) -> sa.Subquery:
    """Its columns are the index of the group's set, the keys of every set, and the counts."""
    keys, inputs = list(rows.c)[: sum(sizes)], list(rows.c)[sum(sizes) :]
    sets = _split(keys, sizes)
    which = sa.case(*((sa.func.grouping(each[0]) == number(0), number(at)) for at, each in enumerate(sets)))
    counts = [sa.func.count(each).label(f"count_{at}") for at, each in enumerate((None, *inputs))]
    by_sets = sa.func.grouping_sets(*(sa.tuple_(*each) for each in sets))
    lists = {key.name for key in keys if isinstance(key.type, sa.ARRAY)}
    # A list's members have their counts only after the second grouping. The rest need not go through it.
    too_small = (
        (sa.func.grouping(each[0]) == number(0)) & (counts[1].element < number(least))
        for each, least in zip(sets, min_counts, strict=True)
        if least and lists.isdisjoint(key.name for key in each)
    )
    grouped = sa.select(which.label("which"), *keys, *counts).group_by(by_sets)
    groups = grouped.having(~sa.or_(sa.false(), *too_small)).subquery()
    if not lists:
        return groups
    unnested = sa.select(*(members(each) if each.name in lists else each for each in groups.c)).subquery()
    by = list(unnested.c)[: -len(counts)]
    sums = (sa.func.sum(unnested.c[each.name]).label(each.name) for each in counts)
    return sa.select(*by, *sums).group_by(*by).subquery()


def _split(columns: Sequence[Expression], sizes: Sequence[int]) -> list[list[Expression]]:
    left = iter(columns)
    return [list(islice(left, size)) for size in sizes]
