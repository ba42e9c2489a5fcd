"""Computes one store's partial groups in the database."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise
from typing import Any

import sqlalchemy as sa

from ...core.aggregates.buckets import ERA, ORIGIN, Calendar, Piece
from ...core.aggregates.check import CheckedAggregate, CheckedMeasure
from ...core.aggregates.partials import Distinct, Keys, PartialGroup, RankWindow, Total, share_of, state_bytes
from ...core.aggregates.tree import Measure, MeasureOp
from ...core.query import EVERYTHING, Field, Key
from ...core.values import AttributeType
from ..namespaces import Namespace
from ..running.transaction import Row, Transaction
from ..tables import executions
from .compiler import Compiler, Condition, Expression, number, whole_milliseconds

_FLAT_CASE = 8
_TOO_LARGE = object()
# A count times this fits 64 bits, and a double can tell such shares apart. 99.999 per cent is within it.
_FINEST_SHARE = 100_000
# Adding one of these and taking it away again rounds a double to a multiple of 2^20, 2^-10 or 2^-40.
_GRIDS = (1.5 * 2.0**72, 1.5 * 2.0**42, 1.5 * 2.0**12)
_HUGE, _HUGE_SCALE = 2.0**71, 2**64


class Grouping:
    """`stores` is how many share the answer. `spread` widens the ranks that each sends for a percentile."""

    def __init__(
        self,
        transaction: Transaction,
        namespace: Namespace,
        query: CheckedAggregate,
        stores: int,
        spread: int,
    ) -> None:
        self._transaction = transaction
        self._namespace = namespace
        self._query = query
        self._stores = stores
        self._spread = spread
        self._meter = transaction.allowance.meter
        self._state_bytes = 0
        self._pieces: dict[int, list[Piece]] = {}
        self._degraded: Collection[str] = ()
        self._groups: dict[Keys, PartialGroup] = {}

    async def run(self, degraded: Collection[str]) -> dict[Keys, PartialGroup]:
        """`degraded` are the keys that have stale or unparseable values."""
        self._degraded = degraded
        for index, checked in enumerate(self._query.dimensions):
            if checked.calendar:
                self._pieces[index] = await self._pieces_for(checked.calendar, checked.dimension.subject)
        await self._plain_measures()
        percentiles: defaultdict[Measure, list[int]] = defaultdict(list)
        for index, checked in enumerate(self._query.measures):
            if self._is_plain(checked) and not self._forget_if_too_large(index):
                continue
            if checked.measure.op is MeasureOp.PERCENTILE:  # those of one input share a sort
                percentiles[replace(checked.measure, percentile=None)].append(index)
            else:
                await self._distinct_values(index, checked.measure)
        for measure, indexes in percentiles.items():
            await self._rank_windows(measure, indexes)
        return self._groups

    def _is_plain(self, checked: CheckedMeasure) -> bool:
        """Whether the measure is an aggregate function of the statement that finds the groups."""
        if checked.measure.op is MeasureOp.COUNT_DISTINCT:
            return self._stores == 1 and checked.input_type is not AttributeType.KEYWORD_LIST
        if checked.measure.op is MeasureOp.PERCENTILE:
            can_rank = (
                checked.input_type is not AttributeType.DOUBLE or self._transaction.dialect.ranks_doubles
            )
            return self._stores == 1 and can_rank and share_of(checked.measure).denominator <= _FINEST_SHARE
        return True

    def _forget_if_too_large(self, index: int) -> bool:
        """If any group was too large for the dialect's own percentile, all are done by rank windows."""
        if not any(group.parts[index] is _TOO_LARGE for group in self._groups.values()):
            return False
        for group in self._groups.values():
            group.parts[index] = None
        return True

    def _inputs(self, measures: Sequence[Measure]) -> tuple[sa.Subquery, list[Expression], list[Expression]]:
        """A subquery, and its columns: each row's keys, and its input to each measure or else null."""
        compiler = Compiler(self._transaction.dialect, self._namespace, executions)
        conditions: list[Condition] = [
            self._namespace.owns(executions),
            compiler.condition(self._query.where),
        ]
        columns: list[Expression] = []
        for index, checked in enumerate(self._query.dimensions):
            subject = checked.dimension.subject
            value = compiler.value(subject)
            if checked.dimension.by_millisecond:
                value = whole_milliseconds(value)
            if isinstance(subject, Key) and subject.label in self._degraded:
                conditions.append(compiler.is_sound(subject.label))
            if self._query.where != EVERYTHING:  # the filter's index beats one in the keys' order
                value = self._transaction.dialect.unindexed(value)
            columns.append(_labelled(value, self._pieces[index]) if checked.calendar else value)
        for measure in measures:
            value = number(1) if measure.subject is None else compiler.value(measure.subject, apart=True)
            if measure.by_millisecond:
                value = whole_milliseconds(value)
            columns.append(
                value if measure.where is None else sa.case((compiler.condition(measure.where), value))
            )
        labelled = [column.label(f"column_{index}") for index, column in enumerate(columns or [number(1)])]
        rows = sa.select(*labelled).select_from(compiler.source).where(*conditions).subquery()
        outputs: list[Expression] = list(rows.columns)[: len(columns)]
        return rows, outputs[: len(self._query.dimensions)], outputs[len(self._query.dimensions) :]

    async def _pieces_for(self, calendar: Calendar, subject: Field | Key) -> list[Piece]:
        if calendar.is_uniform:
            return calendar.pieces([0])
        compiler = Compiler(self._transaction.dialect, self._namespace, executions)
        since_origin = compiler.value(subject) - number(ORIGIN)
        starts = (
            sa.select(since_origin - since_origin % number(ERA))
            .select_from(compiler.source)
            .where(self._namespace.owns(executions), compiler.condition(self._query.where))
        )
        found = await self._transaction.scan(starts.distinct())
        return calendar.pieces(sorted(start // ERA for (start,) in found if start is not None) or [0])

    async def _plain_measures(self) -> None:
        plain = {index: each for index, each in enumerate(self._query.measures) if self._is_plain(each)}
        source, keys, inputs = self._inputs([checked.measure for checked in plain.values()])
        functions = [self._functions(each, value) for each, value in zip(plain.values(), inputs, strict=True)]
        selected = [function for weighted in functions for function, _ in weighted]
        statement = sa.select(*keys, sa.func.count(), *selected).select_from(source).group_by(*keys)
        rows = await self._fetch(statement, self._meter.budget.max_groups, self._query.where == EVERYTHING)
        self._meter.note_groups(len(rows))
        self._meter.add_rows(sum(row[len(keys)] for row in rows))
        for row in rows:
            results = iter(row[len(keys) + 1 :])
            group = self._groups[self._keys(row)] = PartialGroup(
                row[len(keys)], [None] * len(self._query.measures)
            )
            for (index, checked), weighted in zip(plain.items(), functions, strict=True):
                group.parts[index] = _partial(
                    checked.measure.op, [(next(results), weight) for _, weight in weighted]
                )

    def _functions(self, checked: CheckedMeasure, value: Expression) -> list[tuple[Expression, int]]:
        """Aggregate functions, each with its weight in a sum."""
        match checked.measure.op:
            case MeasureOp.PERCENTILE:
                percentile = self._transaction.dialect.percentile(value, share_of(checked.measure))
                return [(percentile, 1), (sa.func.count(value), 0)]
            case MeasureOp.MIN:
                return [(sa.func.min(value), 1)]
            case MeasureOp.MAX:
                return [(sa.func.max(value), 1)]
            case MeasureOp.COUNT_DISTINCT:
                return [(sa.func.count(value.distinct()), 1)]
            case MeasureOp.SUM | MeasureOp.AVG:
                is_integer = checked.input_type is AttributeType.INT
                terms = self._transaction.dialect.integer_terms(value) if is_integer else _double_terms(value)
                return [(sa.func.count(value), 0), *((sa.func.sum(term), weight) for term, weight in terms)]
            case _:
                return [(sa.func.count(value), 1)]

    async def _distinct_values(self, index: int, measure: Measure) -> None:
        _, keys, (value,) = self._inputs([measure])
        statement = sa.select(*keys, value).where(value.is_not(None)).distinct()

        def take(rows: Sequence[Row]) -> None:
            for row in rows:
                parts = self._parts_of(row)
                parts[index] = parts[index] or Distinct()
                self._state_bytes += parts[index].add(row[-1])
            if self._stores > 1 and self._state_bytes * self._stores > self._meter.budget.max_state_bytes:
                sets = (
                    part
                    for group in self._groups.values()
                    for part in group.parts
                    if isinstance(part, Distinct)
                )
                self._state_bytes -= sum(part.compress() for part in sets)
            self._check_state()

        await self._transaction.stream(statement, take)

    async def _rank_windows(self, measure: Measure, indexes: Sequence[int]) -> None:
        _, keys, (value,) = self._inputs([measure])
        count = sa.func.count()
        ranked = (
            sa.select(
                *keys,
                value.label("value"),
                count.label("occurs"),
                sa.func.sum(count)
                .over(partition_by=keys or None, order_by=value, rows=(None, 0))
                .label("through"),
                sa.func.sum(count).over(partition_by=keys or None).label("total"),
            )
            .where(value.is_not(None))
            .group_by(*keys, value)
            .subquery()
        )
        near = [
            self._near_rank(ranked, self._query.measures[index].measure.percentile or 0) for index in indexes
        ]
        statement = sa.select(ranked, *near).where(sa.or_(*near))
        most_rows = self._meter.budget.max_state_bytes // state_bytes([0])
        for row in sorted(await self._fetch(statement, most_rows), key=lambda row: row.through):
            parts = self._parts_of(row)
            for index, is_near in zip(indexes, row[-len(indexes) :], strict=True):
                if is_near:
                    parts[index] = parts[index] or RankWindow(int(row.total), int(row.through) - row.occurs)
                    parts[index].values.append((row.value, row.occurs))

    def _near_rank(self, ranked: sa.Subquery, percentile: float) -> Condition:
        """Within about √(spread * total) ranks. This errs wide: the exact rank is taken when merging."""
        rank = ranked.c.total * sa.literal(percentile / 100, sa.Double)
        reach = ranked.c.total * sa.literal(float(self._spread), sa.Double) + 2
        short, past = rank - ranked.c.through, ranked.c.through - ranked.c.occurs - rank
        return sa.and_(*((gap <= 0) | (gap * gap <= reach) for gap in (short, past)))

    async def _fetch(
        self, statement: sa.Select[*tuple[Any, ...]], most: int, unfiltered: bool = False
    ) -> Sequence[Row]:
        """One row more than `most` is enough for a budget to refuse the query."""
        rows = await self._transaction.scan(statement.limit(most + 1), unfiltered=unfiltered)
        self._state_bytes += sum(map(state_bytes, rows))
        self._check_state()
        return rows

    def _check_state(self) -> None:
        self._meter.require("max_state_bytes", self._state_bytes * self._stores)

    def _parts_of(self, row: Row) -> list[Any]:
        # Where a read has no one snapshot, a later statement can meet a group that the first did not.
        group = self._groups.get(self._keys(row))
        return [None] * len(self._query.measures) if group is None else group.parts

    def _keys(self, row: Row) -> Keys:
        return tuple(
            checked.calendar.start_of(key) if checked.calendar and key is not None else key
            for checked, key in zip(self._query.dimensions, row, strict=False)
        )


def _labelled(instant: Expression, pieces: Sequence[Piece]) -> Expression:
    """A search tree of CASEs over the pieces."""
    if len(pieces) > 1:
        size = -(-len(pieces) // _FLAT_CASE)
        branches = [pieces[start : start + size] for start in range(0, len(pieces), size)]
        later = [
            (instant >= number(branch[0].start), _labelled(instant, branch)) for branch in branches[:0:-1]
        ]
        return sa.case(*later, (instant.is_not(None), _labelled(instant, branches[0])))
    _, add, width, shift = pieces[0]
    return number(add) if width is None else instant - (instant + number(shift)) % number(width) + number(add)


def _double_terms(value: Expression) -> list[tuple[Expression, int]]:
    """Splits doubles so that the order of adding, which differs by database, does not show in the result.

    Each term but the last is a multiple of its grid and spans about 30 bits, so millions of them add exactly.
    The last is too small for its rounding to matter. Huge values are scaled down, since databases treat
    overflow differently.
    """
    is_huge = sa.func.abs(value) >= _HUGE
    rounded = [*((value + grid).self_group() - grid for grid in _GRIDS), value]
    terms = [rounded[0], *(finer - coarser for coarser, finer in pairwise(rounded))]
    return [
        *((sa.case((~is_huge, term)), 1) for term in terms),
        (sa.case((is_huge, value * (1 / _HUGE_SCALE))), _HUGE_SCALE),
    ]


def _partial(op: MeasureOp, weighted: Sequence[tuple[Any, int]]) -> Any:
    first = weighted[0][0]
    if op is MeasureOp.PERCENTILE and first is None and weighted[1][0]:
        return _TOO_LARGE
    if op not in (MeasureOp.SUM, MeasureOp.AVG):
        return first
    return (
        Total(sum((Fraction(term or 0) * weight for term, weight in weighted), Fraction()), first)
        if first
        else None
    )
