"""Runs the plan of an aggregate on one shard, and gathers its partial groups."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import compress, repeat
from operator import ge, itemgetter, le, mul
from typing import Any, assert_never

from ...core.aggregates.partials import Distinct, Keys, PartialGroup, RankWindow, Total, state_bytes
from ...core.aggregates.tree import Measure, MeasureOp
from ...core.query import EVERYTHING
from ..connections.snapshot import Rows, Snapshot
from ..connections.statements import Columns, Compiled
from ..plan.aggregates import AggregatePlan
from ..plan.plans import Probe


async def read_groups(snapshot: Snapshot, plan: AggregatePlan | Probe[Any]) -> dict[Keys, PartialGroup]:
    while isinstance(plan, Probe):
        snapshot.count_scan(unfiltered=False)
        plan = plan.choose(await snapshot.look_up(plan.statement, plan.values))
    return await _Grouping(snapshot, plan).run()


class _Grouping:
    def __init__(self, snapshot: Snapshot, plan: AggregatePlan) -> None:
        self._snapshot = snapshot
        self._plan = plan
        self._query = plan.query
        self._meter = snapshot.request_budget.meter
        self._state_bytes = 0
        self._groups: dict[Keys, PartialGroup] = {}

    async def run(self) -> dict[Keys, PartialGroup]:
        plain = await self._plain_measures()
        percentiles: defaultdict[Measure, list[int]] = defaultdict(list)
        for index, checked in enumerate(self._query.measures):
            if index in plain:
                continue
            if checked.measure.op is MeasureOp.PERCENTILE:  # those of one input share a sort
                percentiles[replace(checked.measure, percentile=None)].append(index)
            else:
                await self._distinct_values(index, checked.measure)
        for measure, indexes in percentiles.items():
            await self._rank_windows(measure, indexes)
        return self._groups

    async def _plain_measures(self) -> Container[int]:
        """Finds the groups, and returns the indexes of the measures that came with them."""
        statement, values, weights = self._plan.groups()
        counts_every_row = self._query.where == EVERYTHING and not self._query.min_count
        columns = iter(await self._fetch(statement, values, unfiltered=counts_every_row))
        keys, counts = self._keys(columns), next(columns)
        self._meter.note_groups(len(counts))
        self._meter.add_rows(sum(counts))
        done: dict[int, Sequence[Any]] = {}
        for index, terms in weights.items():
            results = [next(columns) for _ in terms] or [counts]
            if (found := _parts_from(self._query.measures[index].measure.op, results, terms)) is not None:
                done[index] = found
        parts = (done.get(index) or [None] * len(counts) for index in range(len(self._query.measures)))
        rows: Iterable[tuple[Any, ...]] = zip(keys, counts, *parts, strict=False)
        if (by := self._plan.leading_count()) and len(counts) > (first := self._plan.first or 0):
            # The top few of many thousands are often asked for. One more shows that there is a next page.
            bound = sorted(done[by.index], reverse=by.descending)[first]
            rows = compress(rows, map(ge if by.descending else le, done[by.index], repeat(bound)))
        self._groups = {key: PartialGroup(count, parts) for key, count, *parts in rows}
        return done

    async def _distinct_values(self, index: int, measure: Measure) -> None:
        def take(rows: Rows) -> None:
            columns = iter(zip(*rows, strict=True))
            for parts, value in zip(self._parts_of(columns), next(columns), strict=False):
                parts[index] = parts[index] or Distinct()
                self._state_bytes += parts[index].add(value)
            shards = self._plan.shards
            if shards > 1 and self._state_bytes * shards > self._meter.budget.max_state_bytes:
                held = (part for group in self._groups.values() for part in group.parts)
                self._state_bytes -= sum(part.compress() for part in held if isinstance(part, Distinct))
            self._check_state()

        await self._snapshot.stream(self._plan.distinct_values(measure), take)

    async def _rank_windows(self, measure: Measure, indexes: Sequence[int]) -> None:
        columns = iter(await self._fetch(*self._plan.rank_windows(measure, indexes)))
        rows = zip(self._parts_of(columns), *columns, strict=False)
        for parts, value, occurs, through, total, *are_near in sorted(rows, key=itemgetter(3)):
            for index in compress(indexes, are_near):
                parts[index] = parts[index] or RankWindow(int(total), int(through) - occurs)
                parts[index].values.append((value, occurs))

    async def _fetch(self, statement: Compiled, values: Sequence[Any], unfiltered: bool = False) -> Columns:
        self._snapshot.count_scan(unfiltered)
        columns = await self._snapshot.look_up(statement, values)
        self._state_bytes += sum(map(state_bytes, columns))
        self._check_state()
        return columns

    def _check_state(self) -> None:
        self._meter.require("max_state_bytes", self._state_bytes * self._plan.shards)

    def _parts_of(self, columns: Iterator[Sequence[Any]]) -> Iterator[list[Any]]:
        # A later statement can meet a group that was left out, or on Citus one that is newer than the first.
        groups = map(self._groups.get, self._keys(columns))
        return ([None] * len(self._query.measures) if group is None else group.parts for group in groups)

    def _keys(self, columns: Iterator[Sequence[Any]]) -> Iterable[Keys]:
        """Takes a column for each dimension. With no dimensions, it repeats the empty key."""
        keys: list[Iterable[Any]] = []
        for checked, column in zip(self._query.dimensions, columns, strict=False):
            if checked.calendar:
                starts = {label: checked.calendar.start_of(label) for label in set(column) - {None}}
                keys.append(map(starts.get, column))
            else:
                keys.append(column)
        return zip(*keys, strict=True) if keys else repeat(())


def _parts_from(op: MeasureOp, results: Columns, weights: Sequence[int]) -> Sequence[Any] | None:
    """A measure's part for each group, or None if a group is too large for the dialect's percentile."""
    groups = zip(*results, strict=True)
    match op:
        case MeasureOp.PERCENTILE:
            return None if any(value is None and count for value, count in groups) else results[0]
        case MeasureOp.SUM | MeasureOp.AVG:
            return [Total(_weighed(row, weights), row[0]) if row[0] else None for row in groups]
        case MeasureOp.COUNT | MeasureOp.COUNT_DISTINCT | MeasureOp.RATIO | MeasureOp.MIN | MeasureOp.MAX:
            return results[0]
        case _:
            assert_never(op)


def _weighed(terms: Sequence[Any], weights: Sequence[int]) -> Fraction:
    return sum(map(mul, (Fraction(term or 0) for term in terms), weights), Fraction())
