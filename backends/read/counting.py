"""Counts the selected executions and the rest for a comparison, with ordinary aggregates."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import repeat
from operator import sub
from typing import Any

from msgspec.structs import replace

from ...core import limits
from ...core.aggregates.merge import GroupColumns
from ...core.aggregates.tree import AggregateQuery, Dimension, Measure, MeasureOp
from ...core.comparison.evidence import Counts, CountsByKey
from ...core.comparison.ranges import Cut, edges_between
from ...core.errors import ResourceExhausted
from ...core.fields import Field
from ...core.freshness import Freshness
from ...core.query import Compare, Filter, Key, Not, Operator, all_of
from ...core.slices import in_slices
from ...core.values import AttributeType
from ..plan.scans import related_entities
from .reader import Reader

_COUNT = Measure(MeasureOp.COUNT)


class TooManyValues(Exception):
    """An aggregate's groups are over the budget. The request may still make others."""


class SelectionCounter:
    def __init__(self, reader: Reader, base: AggregateQuery, selection: Filter, now: int) -> None:
        self._reader = reader
        self._base = base
        self._selection = selection
        self._selected = replace(base, where=all_of(base.where, selection))
        self._has_subquery = any(related_entities([selection]))
        self._now = now
        self.freshness = Freshness()  # of the first aggregate that was incomplete, or else of the last

    async def totals(self) -> Counts:
        return Counts(*(await self._counts(()))[()])

    async def missing(self, subject: Field | Key) -> Counts:
        base = replace(self._base, where=all_of(self._base.where, Not(Compare(subject, Operator.EXISTS))))
        return await SelectionCounter(self._reader, base, self._selection, self._now).totals()

    async def counts(self, by: Dimension, fewest: int = 0, may_be_an_id: bool = False) -> CountsByKey:
        """Leaves out the values that have fewer selected executions.

        Ids seldom repeat, and grouping a million of them takes ten times as long as any other field.
        So the selected executions are grouped first, to see if any value has enough.
        """
        should_probe = may_be_an_id and not self._has_subquery
        if should_probe and not (await self._groups(self._selected, [by], [_COUNT], fewest, first=0)).size:
            return {}
        return await self._counts([by], fewest)

    async def counts_of_each(self, dimensions: Sequence[Dimension], totals: Counts) -> list[CountsByKey]:
        """Groups by them all in one scan, or else returns nothing. None of them may be a list."""
        with suppress(TooManyValues):
            together = await self._counts(dimensions)
            if len(dimensions) == 1:
                return [together]
            # A value that is stale or unparseable keeps its execution out of the others' groups too.
            if sum(map(sum, together.values())) >= sum(totals):
                return [_added_up(keys, together.values()) for keys in zip(*together, strict=True)]
        return []

    async def values_held_by(self, subject: Field | Key, fewest: int) -> int:
        """How many values have that many executions. If the budget cannot tell, it counts them all."""
        with suppress(TooManyValues):
            return (await self._groups(self._base, [Dimension(subject)], [_COUNT], fewest)).size
        return (await self._measured([Measure(MeasureOp.COUNT_DISTINCT, subject)]))[0]

    async def held(self, subjects: Sequence[Field | Key]) -> list[Field | Key]:
        """Leaves out the subjects that no execution has a value for."""
        tests = (Compare(subject, Operator.EXISTS) for subject in subjects)
        counts = await self._measured([Measure(MeasureOp.COUNT, where=test) for test in tests])
        return [subject for subject, count in zip(subjects, counts, strict=True) if count]

    async def cuts(
        self, types: Mapping[Field | Key, AttributeType], among: Filter | None = None
    ) -> dict[Field | Key, Cut]:
        """Leaves out the subjects that no execution has a value for."""
        ends = await self._measured(
            [Measure(op, of, where=among) for of in types for op in (MeasureOp.MIN, MeasureOp.MAX)]
        )
        return {
            # With one value there are no ranges, but its absence may still tell.
            subject: Cut(least, most, edges_between(least, most, type) or (least,))
            for (subject, type), least, most in zip(types.items(), ends[::2], ends[1::2], strict=True)
            if least is not None
        }

    async def _counts(self, by: Sequence[Dimension], fewest: int = 0) -> CountsByKey:
        if not self._has_subquery:
            of_selected = Measure(MeasureOp.COUNT, where=self._selection)
            groups = await self._groups(self._base, by, [of_selected, _COUNT], fewest)
            selected, rows = groups.values
            return dict(
                zip(_keys(groups), zip(selected, map(sub, rows, selected), strict=True), strict=False)
            )
        # As a filter a subquery is a join, which is several times quicker than in a measure.
        chosen = await self._sizes(self._selected, by, fewest)
        every = await self._sizes(self._base, by, fewest) if chosen or not fewest else {}
        both = ((key, chosen.get(key, 0), size) for key, size in every.items())
        return {key: (count, max(size - count, 0)) for key, count, size in both if count >= fewest}

    async def _sizes(self, base: AggregateQuery, by: Sequence[Dimension], fewest: int) -> dict[Any, int]:
        groups = await self._groups(base, by, [_COUNT], fewest)
        return dict(zip(_keys(groups), groups.values[0], strict=False))

    async def _measured(self, measures: Sequence[Measure]) -> list[Any]:
        values: list[Any] = []
        for some in in_slices(measures, limits.MAX_MEASURES):
            groups = await self._groups(self._base, (), some)
            values += (column[0] for column in groups.values)
        return values

    async def _groups(
        self,
        base: AggregateQuery,
        by: Sequence[Dimension],
        measures: Sequence[Measure],
        fewest: int = 0,
        first: int | None = None,
    ) -> GroupColumns:
        query = replace(base, measures=tuple(measures), dimensions=tuple(by), min_count=fewest)
        try:
            grouped = await self._reader.grouped(query, self._now, first)
        except ResourceExhausted as error:
            if by and error.details.get("bound") in ("max_groups", "max_state_bytes"):
                raise TooManyValues from error
            raise
        if self.freshness.complete:
            self.freshness = grouped.freshness
        return grouped.columns


def _keys(groups: GroupColumns) -> Iterable[Any]:
    """One dimension's keys stand alone, and any other number's are tuples."""
    if len(groups.keys) == 1:
        return groups.keys[0]
    return zip(*groups.keys, strict=True) if groups.keys else repeat(())


def _added_up(keys: Sequence[Any], counts: Iterable[tuple[int, int]]) -> CountsByKey:
    selected, baseline = dict.fromkeys(keys, 0), dict.fromkeys(keys, 0)
    for key, (own_selected, own_baseline) in zip(keys, counts, strict=True):
        selected[key] += own_selected
        baseline[key] += own_baseline
    return {key: (selected[key], baseline[key]) for key in selected}
