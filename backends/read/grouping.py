"""Runs the plans of aggregates on one shard, and gathers their partial groups."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from itertools import compress, count, repeat
from operator import itemgetter
from typing import Any, assert_never, cast

from msgspec import structs

from ...core.aggregates.partials import Distinct, Keys, PartialGroups, RankWindow, Total, state_bytes
from ...core.aggregates.tree import Measure, MeasureOp
from ...core.query import EVERYTHING
from ...core.slices import in_slices
from ..connections.snapshot import Rows, Snapshot
from ..connections.statements import Compiled
from ..dialects.sql import Columns
from ..plan.aggregates import AggregatePlan, plan_buckets
from ..plan.first_groups import UNPLACED
from ..plan.grouping_sets import can_share_scan, plan_grouping_sets
from ..plan.plans import Probe

# Each set has a hash table, and they are all in memory at once.
_MOST_SETS = 24


async def read_groups(snapshot: Snapshot, plans: Sequence[AggregatePlan]) -> list[PartialGroups]:
    plans = [await _with_buckets(snapshot, plan) for plan in plans]
    sharing = [at for at, plan in enumerate(plans) if len(plans) > 1 and can_share_scan(plan, plans[0])]
    found: dict[int, PartialGroups] = {}
    for some in in_slices(sharing, _MOST_SETS):
        snapshot.count_scan(unfiltered=False)
        lists = await snapshot.look_up(*plan_grouping_sets([plans[at] for at in some]))
        for at, (rows,) in zip(some, lists, strict=True):
            found[at] = _Grouping(snapshot, plans[at]).counted(rows or ())
    return [found.get(at) or await _Grouping(snapshot, plan).run() for at, plan in enumerate(plans)]


async def _with_buckets(snapshot: Snapshot, plan: AggregatePlan) -> AggregatePlan:
    next_plan: AggregatePlan | Probe[Any] = plan_buckets(plan)
    while isinstance(next_plan, Probe):
        snapshot.count_scan(unfiltered=False)
        found = await snapshot.look_up(next_plan.statement, next_plan.values)
        next_plan = cast(AggregatePlan | Probe[Any], next_plan.choose(found))
    return next_plan


class _Grouping:
    def __init__(self, snapshot: Snapshot, plan: AggregatePlan) -> None:
        self._snapshot = snapshot
        self._plan = plan
        self._query = plan.query
        self._meter = snapshot.request_budget.meter
        self._state_bytes = 0
        self._groups = PartialGroups((), (), [])
        self._distincts: list[Distinct] = []

    async def run(self) -> PartialGroups:
        parts = await self._plain_measures(self._plan)
        percentiles: defaultdict[Measure, list[int]] = defaultdict(list)
        for index, checked in enumerate(self._query.measures):
            if index in parts:
                continue
            if checked.measure.op is MeasureOp.PERCENTILE:  # those of one input share a sort
                percentiles[replace(checked.measure, percentile=None)].append(index)
            else:
                parts[index] = await self._distinct_values(checked.measure)
        for measure, indexes in percentiles.items():
            parts |= await self._rank_windows(measure, indexes)
        self._groups.parts = [parts[index] for index in range(len(parts))]
        return self._groups

    def counted(self, rows: Rows) -> PartialGroups:
        """Takes its part of the result of `plan_grouping_sets`."""
        width = len(self._query.dimensions)
        columns = list(zip(*rows, strict=True)) or [()] * (width + 1 + len(self._query.measures))
        self._state_bytes += sum(map(state_bytes, columns))
        self._check_state()
        self._meter.note_groups(len(rows))
        self._snapshot.count_rows(sum(columns[width]))
        return PartialGroups(columns[:width], columns[width], [*columns[width + 1 :]])

    async def _plain_measures(self, plan: AggregatePlan) -> dict[int, Sequence[Any]]:
        """Finds the groups, and returns the parts of the measures that came with them, by index."""
        statement, values, weights, is_first_page = plan.groups()
        counts_every_row = self._query.where == EVERYTHING and not self._query.min_count
        columns = iter(await self._fetch(statement, values, unfiltered=counts_every_row))
        keys, counts = self._keys(columns), next(columns)
        results = {index: [next(columns) for _ in terms] or [counts] for index, terms in weights.items()}
        groups, rows = len(counts), sum(counts)
        if is_first_page and counts:
            standing, groups, rows = (int(column[0]) for column in columns)
            if standing == UNPLACED and groups > len(counts):
                self._state_bytes = 0
                return await self._plain_measures(structs.replace(plan, first=None))
        self._meter.note_groups(groups)
        self._snapshot.count_rows(rows)
        self._groups = PartialGroups(keys, counts, [])
        measures = self._query.measures
        parts = ((at, _parts_from(measures[at].measure.op, results[at], weights[at])) for at in weights)
        return {index: column for index, column in parts if column is not None}

    async def _distinct_values(self, measure: Measure) -> Sequence[Any]:
        found: defaultdict[int, Distinct] = defaultdict(self._new_distinct)

        def take(rows: Rows) -> None:
            columns = iter(zip(*rows, strict=True))
            for place, value in zip(self._places_of(columns), next(columns), strict=False):
                if place is not None:
                    self._state_bytes += found[place].add(value)
            shards = self._plan.shards
            if shards > 1 and self._state_bytes * shards > self._meter.budget.max_state_bytes:
                self._state_bytes -= sum(each.compress() for each in self._distincts)
            self._check_state()

        await self._snapshot.stream(self._plan.distinct_values(measure), take)
        return self._column_of(found)

    def _new_distinct(self) -> Distinct:
        self._distincts.append(Distinct())
        return self._distincts[-1]

    async def _rank_windows(self, measure: Measure, indexes: Sequence[int]) -> dict[int, Sequence[Any]]:
        columns = iter(await self._fetch(*self._plan.rank_windows(measure, indexes)))
        rows = zip(self._places_of(columns), *columns, strict=False)
        found: dict[int, dict[int, RankWindow]] = {index: {} for index in indexes}
        for place, value, occurs, through, total, *are_near in sorted(rows, key=itemgetter(3)):
            if place is None:
                continue
            for windows in compress(found.values(), are_near):
                if place not in windows:
                    windows[place] = RankWindow(int(total), int(through) - occurs)
                windows[place].values.append((value, occurs))
        return {index: self._column_of(windows) for index, windows in found.items()}

    async def _fetch(self, statement: Compiled, values: Sequence[Any], unfiltered: bool = False) -> Columns:
        self._snapshot.count_scan(unfiltered)
        columns = await self._snapshot.look_up(statement, values)
        self._state_bytes += sum(map(state_bytes, columns))
        self._check_state()
        return columns

    def _check_state(self) -> None:
        self._meter.require("max_state_bytes", self._state_bytes * self._plan.shards)

    def _column_of(self, parts: dict[int, Any]) -> Sequence[Any]:
        return [[parts[place]] if place in parts else None for place in range(len(self._groups.rows))]

    @cached_property
    def _places(self) -> dict[Keys, int]:
        return dict(zip(self._groups.key_tuples(), count()))

    def _places_of(self, columns: Iterator[Sequence[Any]]) -> Iterable[int | None]:
        # A later statement can meet a group that was left out, or on Citus one that is newer than the first.
        keys = self._keys(columns)
        return map(self._places.get, zip(*keys, strict=True) if keys else repeat(()))

    def _keys(self, columns: Iterator[Sequence[Any]]) -> list[Sequence[Any]]:
        """Takes a column for each dimension."""
        keys: list[Sequence[Any]] = []
        for checked, column in zip(self._query.dimensions, columns, strict=False):
            if checked.calendar:
                starts = {label: checked.calendar.start_of(label) for label in set(column) - {None}}
                keys.append(list(map(starts.get, column)))
            else:
                keys.append(column)
        return keys


def _parts_from(op: MeasureOp, results: Columns, weights: Sequence[int]) -> Sequence[Any] | None:
    """A measure's part for each group, or None if a group is too large for the dialect's percentile."""
    groups = zip(*results, strict=True)
    match op:
        case MeasureOp.PERCENTILE:  # a dialect that limits a group's size gives that size too
            is_too_large = len(results) > 1 and any(value is None and size for value, size in groups)
            return None if is_too_large else results[0]
        case MeasureOp.SUM | MeasureOp.AVG:
            return [Total(_weighed(row, weights), row[0]) if row[0] else None for row in groups]
        case MeasureOp.COUNT | MeasureOp.COUNT_DISTINCT | MeasureOp.RATIO | MeasureOp.MIN | MeasureOp.MAX:
            return results[0]
        case _:
            assert_never(op)


def _weighed(terms: Sequence[Any], weights: Sequence[int]) -> int | Fraction:
    """Adds exactly, and many times faster than making a `Fraction` of each term."""
    total, scale = 0, 1
    for term, weight in zip(terms, weights, strict=True):
        if term and weight:
            numerator, denominator = term.as_integer_ratio()
            total, scale = total * denominator + numerator * weight * scale, scale * denominator
    return total if scale == 1 else Fraction(total, scale)
