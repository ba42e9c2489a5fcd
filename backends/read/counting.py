"""Counts the selected executions and the rest for a comparison, with ordinary aggregates."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import compress, filterfalse
from operator import sub
from typing import Any, NamedTuple

from ...core.aggregates.merge import GroupColumns
from ...core.aggregates.tree import AggregateQuery, Dimension, Measure, MeasureOp
from ...core.comparison.evidence import Counts, CountsByKey
from ...core.comparison.ranges import RANGED_TYPES, Cut, edges_between
from ...core.errors import ResourceExhausted
from ...core.fields import Field
from ...core.freshness import Freshness
from ...core.query import Compare, Filter, Key, Not, Operator, Related, all_of, conjuncts
from ...core.slices import in_slices
from ...core.values import AttributeType
from .reader import Reader

_COUNT = Measure(MeasureOp.COUNT)
_MEASURES_AT_ONCE = 64
_RANGED_AT_ONCE = 16  # a store joins a table for each attribute outside the pool
_MANY_VALUED_AT_ONCE = 8


class TooManyValues(Exception):
    """An aggregate's groups are over the budget. The request may still make others."""


class Survey(NamedTuple):
    """It leaves out the subjects that no execution has a value for."""

    totals: Counts
    cuts: dict[Field | Key, Cut]  # of the numbers and times
    others: list[Field | Key]


class Grouping(NamedTuple):
    by: Sequence[Dimension]
    fewest: int = 0  # the values that have fewer selected executions are left out


class SelectionCounter:
    def __init__(self, reader: Reader, base: AggregateQuery, selection: Filter, now: int) -> None:
        self._reader = reader
        self._base = base
        self._counts = (Measure(MeasureOp.COUNT, where=selection), _COUNT)
        self._selected = replace(base, where=_both(base.where, selection))
        self._now = now
        # Their groups are all held at once. Only a lone shard can leave out the rare ones.
        self.many_valued_at_once = _MANY_VALUED_AT_ONCE if reader.shard_count == 1 else 0
        self.freshness = Freshness()  # of the first aggregate that was incomplete, or else of the last

    async def survey(self, types: Mapping[Field | Key, AttributeType]) -> Survey:
        ranged = {subject: type for subject, type in types.items() if type in RANGED_TYPES}
        others = [subject for subject in types if subject not in ranged]
        holders = [Measure(MeasureOp.COUNT, where=Compare(subject, Operator.EXISTS)) for subject in others]
        first, *later = [*in_slices([*ranged], _RANGED_AT_ONCE)] or [()]
        selected, rows, *values = await self._measured(self._base, [*self._counts, *holders, *_ends(first)])
        for some in later:
            values += await self._measured(self._base, _ends(some))
        cuts = _cuts(ranged, values[len(others) :])
        return Survey(Counts(selected, rows - selected), cuts, list(compress(others, values)))

    async def cut(self, subject: Field | Key, type: AttributeType, among: Filter) -> Cut | None:
        ends = await self._measured(self._narrowed(among), _ends([subject]))
        return _cuts({subject: type}, ends).get(subject)

    async def missing(self, subject: Field | Key) -> Counts:
        base = self._narrowed(Not(Compare(subject, Operator.EXISTS)))
        selected, rows = await self._measured(base, self._counts)
        return Counts(selected, rows - selected)

    async def counts(self, *groupings: Grouping) -> list[CountsByKey]:
        found: list[CountsByKey] = []
        for groups in await self._groups(self._base, groupings, self._counts):
            selected, rows = groups.values
            pairs = zip(selected, map(sub, rows, selected), strict=True)
            found.append(dict(zip(_keys(groups), pairs, strict=False)))
        return found

    async def without_repeats(self, subjects: Sequence[Field | Key], fewest: int) -> list[Field | Key]:
        """Returns those that have no value with that many selected executions.

        Ids seldom repeat, and grouping a million of them takes ten times as long as any other field.
        """
        without: list[Field | Key] = []
        for some in in_slices(subjects, self.many_valued_at_once or 1):
            groupings = [Grouping([Dimension(subject)], fewest) for subject in some]
            with suppress(TooManyValues):
                found = await self._groups(self._selected, groupings, [_COUNT], first=0)
                without += (subject for subject, groups in zip(some, found, strict=True) if not groups.size)
        return without

    async def values_held_by(self, subject: Field | Key, fewest: int) -> int:
        """How many values have that many executions. If the budget cannot tell, it counts them all."""
        with suppress(TooManyValues):
            (groups,) = await self._groups(self._base, [Grouping([Dimension(subject)], fewest)], [_COUNT])
            return groups.size
        return (await self._measured(self._base, [Measure(MeasureOp.COUNT_DISTINCT, subject)]))[0]

    def _narrowed(self, where: Filter) -> AggregateQuery:
        return replace(self._base, where=all_of(self._base.where, where))

    async def _measured(self, base: AggregateQuery, measures: Sequence[Measure]) -> list[Any]:
        values: list[Any] = []
        for some in in_slices(measures, _MEASURES_AT_ONCE):
            (groups,) = await self._groups(replace(base, most_measures=len(some)), [Grouping(())], some)
            values += (column[0] for column in groups.values)
        return values

    async def _groups(
        self,
        base: AggregateQuery,
        groupings: Sequence[Grouping],
        measures: Sequence[Measure],
        first: int | None = None,
    ) -> list[GroupColumns]:
        queries = [
            replace(base, measures=tuple(measures), dimensions=tuple(by), min_count=fewest)
            for by, fewest in groupings
        ]
        try:
            found = await self._reader.grouped(queries, self._now, first)
        except ResourceExhausted as error:
            if groupings[0].by and error.details.get("bound") in ("max_groups", "max_state_bytes"):
                raise TooManyValues from error
            raise
        if found and self.freshness.complete:
            self.freshness = found[0].freshness
        return [each.columns for each in found]


def by_dimension(together: CountsByKey, size: int) -> list[CountsByKey]:
    """Adds up the counts of a grouping by that many dimensions, for each of them alone."""
    if size == 1:
        return [together]
    return [_added_up(keys, together.values()) for keys in zip(*together, strict=True)]


def _both(where: Filter, selection: Filter) -> Filter:
    """Leaves out a subquery that one in the selection narrows, as the console's comparisons of steps have."""
    narrower = [each for each in conjuncts(selection) if isinstance(each, Related)]

    def is_implied(part: Filter) -> bool:
        return isinstance(part, Related) and any(
            each.entity is part.entity
            and all(test in conjuncts(each.where) for test in conjuncts(part.where))
            for each in narrower
        )

    return all_of(*filterfalse(is_implied, conjuncts(where)), selection)


def _ends(subjects: Iterable[Field | Key]) -> list[Measure]:
    return [Measure(op, subject) for subject in subjects for op in (MeasureOp.MIN, MeasureOp.MAX)]


def _cuts(types: Mapping[Field | Key, AttributeType], ends: Sequence[Any]) -> dict[Field | Key, Cut]:
    return {
        # With one value there are no ranges, but its absence may still tell.
        subject: Cut(least, most, edges_between(least, most, type) or (least,))
        for (subject, type), least, most in zip(types.items(), ends[::2], ends[1::2], strict=True)
        if least is not None
    }


def _keys(groups: GroupColumns) -> Iterable[Any]:
    """One dimension's keys stand alone, and those of several are tuples."""
    return groups.keys[0] if len(groups.keys) == 1 else zip(*groups.keys, strict=True)


def _added_up(keys: Sequence[Any], counts: Iterable[tuple[int, int]]) -> CountsByKey:
    selected, baseline = dict.fromkeys(keys, 0), dict.fromkeys(keys, 0)
    for key, (own_selected, own_baseline) in zip(keys, counts, strict=True):
        selected[key] += own_selected
        baseline[key] += own_baseline
    return {key: (selected[key], baseline[key]) for key in selected}
