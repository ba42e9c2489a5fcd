"""Plans the statements that compute one shard's partial groups."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any, NamedTuple

import sqlalchemy as sa
from msgspec import Struct, structs

from ...core.aggregates.buckets import ERA, ORIGIN, Piece
from ...core.aggregates.check import CheckedAggregate, CheckedMeasure
from ...core.aggregates.partials import share_of, state_bytes
from ...core.aggregates.tree import Measure, MeasureOp
from ...core.budget import Budget
from ...core.entities import STEPS
from ...core.fields import Field
from ...core.query import EVERYTHING, Filter, Key, Subject, base_of
from ...core.slices import in_slices
from ...core.values import AttributeType
from ..connections.statements import Compiled, shape_of, shape_of_subject
from ..dialects.sql import Columns
from ..tables.slots import members_of
from .compiler import Compiler, Condition, Expression, number
from .first_groups import FirstGroups
from .measures import OCCURS, count_of, functions_of
from .plans import Probe, Result, Target

_FLAT_CASE = 8
# A count times this fits 64 bits, and a double can distinguish such fractions. 99.999 per cent is within it.
_FINEST_SHARE = 100_000


class GroupsStatement(NamedTuple):
    """It selects the keys, the count, and a column for each weight of each measure that it computes."""

    compiled: Compiled
    values: list[Any]
    weights: dict[int, list[int]]
    is_first_page: bool  # if so, it has the rows and the further columns of `FirstGroups.select`


class AggregatePlan(Struct, frozen=True):
    """One statement finds the groups and most measures. The other measures each need one more."""

    target: Target
    query: CheckedAggregate
    budget: Budget
    shards: int  # how many contribute to the answer
    spread: int  # widens the window of ranks that each shard sends for a percentile
    degraded: frozenset[str]  # the attributes that have stale or unparseable values
    first: int | None = None  # the size of the page, if it is the first page
    pieces: tuple[tuple[Piece, ...], ...] = ()  # for each dimension; empty where it has no buckets

    def groups(self) -> GroupsStatement:
        values: list[Any] = []
        where, subjects = shape_of(self.query.where, values), self.subjects(values)
        min_count = self.query.min_count if self.shards == 1 else 0
        measures = {
            index: replace(each, measure=shape_of_measure(each.measure, values))
            for index, each in enumerate(self.query.measures)
            if self._is_plain(each)
        }
        page = None
        if self.shards == 1 and self.first is not None and self.first < self.budget.max_groups:
            page = FirstGroups.of(self.query, self.first, measures)

        def compile() -> tuple[Compiled, dict[int, list[int]]]:
            dialect = self.target.dialect
            source, keys, inputs = self._inputs(where, subjects, [each.measure for each in measures.values()])
            columns: list[Expression] = [*keys, count_of(source)]
            weights: dict[int, list[int]] = {}
            computed = functions_of(dialect, list(measures.values()), source, inputs)
            for index, functions in zip(measures, computed, strict=True):
                columns += (function for function, _ in functions)
                weights[index] = [weight for _, weight in functions]
            labelled = (column.label(f"result_{at}") for at, column in enumerate(columns))
            statement = sa.select(*labelled).select_from(source).group_by(*keys)
            if min_count:
                statement = statement.having(count_of(source, inputs[0]) >= number(min_count))
            # One group too many is enough for the budget to refuse the query.
            statement = statement.limit(self.budget.max_groups + 1)
            if page:
                statement = page.select(dialect, self.query, statement.subquery(), weights)
            return Compiled(dialect, statement), weights

        shape = (where, subjects, *measures.items(), min_count, self.budget.max_groups, page)
        statement, weights = self.cached(shape, values, compile)
        return GroupsStatement(statement, values, weights, page is not None)

    def distinct_values(self, measure: Measure) -> sa.Select[*tuple[Any, ...]]:
        subjects = [each.dimension.subject for each in self.query.dimensions]
        _, keys, (value,) = self._inputs(self.query.where, subjects, [measure])
        return sa.select(*keys, value).where(value.is_not(None)).distinct()

    def rank_windows(self, measure: Measure, indexes: Sequence[int]) -> tuple[Compiled, list[Any]]:
        """Selects the values near the rank of each of these percentiles, which share `measure`'s input."""
        values: list[Any] = []
        where, measure = shape_of(self.query.where, values), shape_of_measure(measure, values)
        subjects = self.subjects(values)
        percentiles = tuple(self.query.measures[index].measure.percentile or 0 for index in indexes)
        most_rows = self.budget.max_state_bytes // state_bytes([0])

        def compile() -> Compiled:
            _, keys, (value,) = self._inputs(where, subjects, [measure])
            count, by = sa.func.count(), keys or None
            through = (
                sa.func.sum(count).over(partition_by=by, order_by=value, rows=(None, 0)).label("through")
            )
            total = sa.func.sum(count).over(partition_by=by).label("total")
            counted = sa.select(*keys, value.label("value"), count.label("occurs"), through, total)
            ranked = counted.where(value.is_not(None)).group_by(*keys, value).subquery()
            near = [_near_rank(ranked, percentile, self.spread) for percentile in percentiles]
            statement = sa.select(ranked, *near).where(sa.or_(*near)).limit(most_rows + 1)
            return Compiled(self.target.dialect, statement)

        shape = (where, subjects, measure, percentiles, self.spread, most_rows)
        return self.cached(shape, values, compile), values

    def subjects(self, values: list[Any]) -> tuple[Subject, ...]:
        return tuple(shape_of_subject(each.dimension.subject, values) for each in self.query.dimensions)

    def _is_plain(self, checked: CheckedMeasure) -> bool:
        """Whether the measure is an aggregate function of the statement that finds the groups."""
        if checked.measure.op is MeasureOp.COUNT_DISTINCT:
            return self.shards == 1 and checked.input_type is not AttributeType.KEYWORD_LIST
        if checked.measure.op is MeasureOp.PERCENTILE:
            can_rank = (
                checked.input_type is not AttributeType.DOUBLE or self.target.dialect.has_percentile_function
            )
            return self.shards == 1 and can_rank and share_of(checked.measure).denominator <= _FINEST_SHARE
        return True

    def _inputs(
        self, where: Filter, subjects: Sequence[Subject], measures: Sequence[Measure]
    ) -> tuple[sa.Subquery, list[Expression], list[Expression]]:
        """As `rows`, but with a row for each member of a list. Also returns its keys and its inputs."""
        rows = self.rows(where, subjects, measures)
        lists = _lists_to_unnest(list(rows.c), subjects)
        if lists and not any(measure.subject for measure in measures):
            # Most lists are the same as many others, so counting them first leaves few to unnest.
            keys, inputs = list(rows.c)[: len(subjects)], list(rows.c)[len(subjects) :]
            counts = (sa.func.count(each).label(each.name) for each in inputs)
            rows = sa.select(*keys, *counts, sa.func.count().label(OCCURS)).group_by(*keys).subquery()
        for names in lists:
            rows = sa.select(*(members(each) if each.name in names else each for each in rows.c)).subquery()
        outputs = list[Expression](rows.columns)[: len(subjects) + len(measures)]
        return rows, outputs[: len(subjects)], outputs[len(subjects) :]

    def rows(self, where: Filter, subjects: Sequence[Subject], measures: Sequence[Measure]) -> sa.Subquery:
        """Selects each row's keys, and its input to each measure or else null."""
        compiler, matches = self.target.matching(self.query.entity, where)
        columns: list[Expression] = []
        joined = _joined(compiler, self.query, subjects)
        for subject, pieces in zip(subjects, self.pieces, strict=True):
            base = base_of(subject)
            value = (joined if isinstance(base, Field | Key) else compiler).value(subject)
            if isinstance(base, Key) and base.label in self.degraded:
                matches &= joined.is_sound(base.label)
            if where != EVERYTHING:  # the filter's index beats one in the keys' order
                value = self.target.dialect.unindexed(value)
            columns.append(_labelled(value, pieces) if pieces else value)
        for measure in measures:
            value = number(1) if measure.subject is None else compiler.value(measure.subject, apart=True)
            columns.append(
                value if measure.where is None else sa.case((compiler.condition(measure.where), value))
            )
        labelled = [column.label(f"column_{index}") for index, column in enumerate(columns or [number(1)])]
        return sa.select(*labelled).select_from(joined.source).where(matches).subquery()

    def cached(self, shape: Hashable, values: Sequence[Any], compile: Callable[[], Result]) -> Result:
        """Adds what `rows` reads to the shape."""
        inputs = (self.query.entity, self.pieces, self.degraded)
        return self.target.cached((inputs, shape), values, compile)


def plan_buckets(plan: AggregatePlan) -> AggregatePlan | Probe[Any]:
    """Cuts time into ranges of constant UTC offset. In most zones a probe first finds the spans with data."""
    target, query = plan.target, plan.query
    if len(plan.pieces) == len(query.dimensions):
        return plan
    checked = query.dimensions[len(plan.pieces)]
    calendar, subject = checked.calendar, checked.dimension.subject

    def choose(found: Columns) -> AggregatePlan | Probe[Any]:
        eras = sorted(start // ERA for start in found[0] if start is not None)
        pieces = tuple(calendar.pieces(eras or [0])) if calendar else _ranges(checked.dimension.edges)
        return plan_buckets(structs.replace(plan, pieces=(*plan.pieces, pieces)))

    if calendar is None or calendar.is_uniform:
        return choose([()])
    values: list[Any] = []
    where = shape_of(query.where, values)

    def compile() -> Compiled:
        compiler, matches = target.matching(query.entity, where)
        compiler = _joined(compiler, query, [subject])
        since_origin = compiler.value(subject) - number(ORIGIN)
        starts = sa.select(since_origin - since_origin % number(ERA)).select_from(compiler.source)
        return Compiled(target.dialect, starts.where(matches).distinct())

    return Probe(target.cached((query.entity, subject, where), values, compile), values, choose, is_scan=True)


def _ranges(edges: Sequence[Any]) -> tuple[Piece, ...]:
    """The first piece takes whatever is below the second, so its own start is never read."""
    return tuple(Piece(start, reached) for reached, start in enumerate((0, *edges))) if edges else ()


def _joined(compiler: Compiler, query: CheckedAggregate, subjects: Sequence[Subject]) -> Compiler:
    """The compiler for the execution's fields and attributes. Steps are joined to it only if need be."""
    needs_join = query.entity is STEPS and any(isinstance(base_of(each), Field | Key) for each in subjects)
    return compiler.joined_execution() if needs_join else compiler


def _lists_to_unnest(columns: Sequence[Expression], subjects: Sequence[Subject]) -> Collection[list[str]]:
    """Only a columnar table has lists. Dimensions that name the same one are unnested side by side."""
    names: defaultdict[Hashable, list[str]] = defaultdict(list)
    for column, subject in zip_longest(columns, subjects):
        if isinstance(column.type, sa.ARRAY):
            names[subject or column.name].append(column.name)
    return names.values()


def members(listed: sa.ColumnElement[Any]) -> sa.Label[Any]:
    """A missing list gives one row, as an outer join would."""
    or_missing = sa.func.coalesce(members_of(listed), sa.literal_column("[NULL]"))
    return sa.func.unnest(or_missing, type_=sa.Text).label(listed.name)


def shape_of_measure(measure: Measure, values: list[Any]) -> Measure:
    where = None if measure.where is None else shape_of(measure.where, values)
    return replace(
        measure, where=where, subject=measure.subject and shape_of_subject(measure.subject, values)
    )


def _near_rank(ranked: sa.Subquery, percentile: float, spread: int) -> Condition:
    """Within about √(spread * total) ranks. This errs wide: the exact rank is taken when merging."""
    rank = ranked.c.total * sa.literal(percentile / 100, sa.Double)
    reach = ranked.c.total * sa.literal(float(spread), sa.Double) + 2
    short, past = rank - ranked.c.through, ranked.c.through - ranked.c.occurs - rank
    return sa.and_(*((gap <= 0) | (gap * gap <= reach) for gap in (short, past)))


def _labelled(instant: Expression, pieces: Sequence[Piece]) -> Expression:
    """A search tree of CASEs over the pieces."""
    if len(pieces) > 1:
        size = -(-len(pieces) // _FLAT_CASE)
        branches = list(in_slices(pieces, size))
        later = [
            (instant >= number(branch[0].start), _labelled(instant, branch)) for branch in branches[:0:-1]
        ]
        return sa.case(*later, (instant.is_not(None), _labelled(instant, branches[0])))
    _, add, width, shift = pieces[0]
    if width is None:
        return number(add)
    start = instant - (instant + number(shift)) % number(width)
    return start + number(add) if add else start
