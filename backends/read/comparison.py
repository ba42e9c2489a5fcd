"""Counts what a comparison needs with ordinary aggregates, about one for each field or attribute."""

from collections.abc import Mapping, Sequence
from typing import cast

from msgspec.structs import replace

from ...core import instants, language, limits
from ...core.aggregates.tree import AggregateQuery, Dimension, Group, Measure, MeasureOp
from ...core.attributes import Registry
from ...core.check import Checker
from ...core.comparison.differences import Comparison, Difference, Finder, ranked
from ...core.comparison.evidence import Counts, fewest_selected, threshold
from ...core.comparison.ranges import RANGED_TYPES, Cut, edges_between, within
from ...core.comparison.subjects import IDS, subjects_to_compare
from ...core.entities import EXECUTIONS
from ...core.errors import InvalidQuery, ResourceExhausted, blaming
from ...core.fields import Field
from ...core.freshness import Freshness
from ...core.language.writing import name_of
from ...core.paging import Page, check_page_size
from ...core.query import EVERYTHING, Compare, Dialect, Filter, Key, Operator, QueryText
from ...core.values import AttributeType, Value
from ..plan.scans import related_entities
from .reader import Reader

_COUNT = Measure(MeasureOp.COUNT)
_TYPES_OF_IDS = (AttributeType.KEYWORD, AttributeType.INT)
_MOST_RECUTS = 3
_TOO_MANY_VALUES = ("max_groups", "max_state_bytes")


async def compare(
    reader: Reader, where: Filter, text: QueryText | None, selection: str, first: int
) -> Comparison:
    check_page_size(first)
    registry, now = await reader.registry(), instants.now()
    selected = _checked(selection, registry, now)
    counter = _Counter(
        reader,
        AggregateQuery(EXECUTIONS, (), (), where, text),
        QueryText(selection),
        any(related_entities([selected])),
        now,
    )
    totals = (await counter.counts()).get(None, Counts(0, 0))
    if not (first and totals.selected > 1 and totals.baseline):
        return Comparison(*totals, (), (), counter.freshness)

    types = subjects_to_compare(registry, selected)
    if not reader.is_merged:
        types.pop(Field.NAMESPACE, None)
    cuts = await counter.cuts({subject: type for subject, type in types.items() if type in RANGED_TYPES})
    others = await counter.held([subject for subject, type in types.items() if type not in RANGED_TYPES])
    subjects = max(1, len(cuts) + len(others))
    registered = registry.definitions
    finder, fewest = Finder(totals, threshold(subjects), registered), fewest_selected(totals, subjects)

    differences: list[Difference] = []
    skipped = [name_of(Key(key), registered) for key in sorted(registry.conflicts)]
    for subject, cut in cuts.items():
        differences += await _among_ranges(counter, finder, subject, types[subject], cut)
        # An integer may be an id or a code, whose neighbours have nothing to do with it.
        if isinstance(subject, Key) and types[subject] is AttributeType.INT and not cut.parts_every_integer:
            others.append(subject)
    for subject in others:
        try:
            differences += await _among_values(counter, finder, subject, types[subject], fewest)
        except ResourceExhausted as error:
            if error.details.get("bound") not in _TOO_MANY_VALUES:
                raise
            skipped.append(name_of(subject, registered))
    return Comparison(
        *totals,
        ranked({each.query: each for each in differences}.values())[:first],
        skipped,
        counter.freshness,
    )


def _checked(selection: str, registry: Registry, now: int) -> Filter:
    """Returns the filter as it was written. The checker's form of it has lost which names it tests."""
    with blaming("selection"):
        parsed = language.parse(selection, Dialect.FULL, registry, now)
        Checker(registry, EXECUTIONS).selection(parsed.where, None, now)
    if parsed.where == EVERYTHING or parsed.order:
        advice = "selection is a filter with no ORDER BY, such as Status = failed."
        raise InvalidQuery(advice, field="selection")
    return parsed.where


async def _among_ranges(
    counter: "_Counter", finder: Finder, subject: Field | Key, type: AttributeType, cut: Cut
) -> list[Difference]:
    """An outlier makes the ranges so wide that one has most of the runs. That one is then cut again."""
    counts = await counter.counts(Dimension(subject, edges=cut.edges))
    for _ in range(_MOST_RECUTS):
        bounds = cut.crowded_range(counts, type)
        inner = bounds and (await counter.cuts({subject: type}, within(subject, type, *bounds))).get(subject)
        if not inner or inner.least == inner.most:
            break
        cut = cut._replace(edges=tuple(sorted({*cut.edges, *inner.edges})))
        counts = await counter.counts(Dimension(subject, edges=cut.edges))
    return finder.among_ranges(subject, type, cut, counts)


async def _among_values(
    counter: "_Counter", finder: Finder, subject: Field | Key, type: AttributeType, fewest: int
) -> list[Difference]:
    may_be_an_id = subject in IDS or (isinstance(subject, Key) and type in _TYPES_OF_IDS)
    counts = await counter.counts(Dimension(subject), fewest, may_be_an_id)
    if not counts:
        return []
    found = finder.among_values(subject, counts, len(counts))
    if found and sum(map(sum, counts.values())) != sum(finder.totals):  # rarer values had their chance too
        return finder.among_values(subject, counts, max(len(counts), await counter.distinct(subject)))
    return found


class _Counter:
    def __init__(
        self, reader: Reader, base: AggregateQuery, selection: QueryText, has_subquery: bool, now: int
    ) -> None:
        self._reader = reader
        self._base = base
        self._selection = selection
        texts = [each.text for each in (base.text, selection) if each and each.text.strip()]
        self._selected = replace(base, text=QueryText(" AND ".join(f"({each})" for each in texts)))
        self._has_subquery = has_subquery
        self._now = now
        self.freshness = Freshness()  # of the first aggregate that was incomplete, or else of the last

    async def counts(
        self, by: Dimension | None = None, fewest: int = 0, may_be_an_id: bool = False
    ) -> dict[Value | None, Counts]:
        """Leaves out the values that have fewer selected executions.

        Ids seldom repeat, and grouping a million of them takes ten times as long as any other field.
        So the selected executions are grouped first, to see if any value has enough.
        """
        if self._has_subquery:  # as a filter it is a join, which is several times quicker than in a measure
            selected = await self._by_key(self._selected, by, fewest, _COUNT)
            every = await self._by_key(self._base, by, fewest, _COUNT) if selected or not fewest else {}
            pairs = ((key, selected.get(key, (0,))[0], rows) for key, (rows,) in every.items())
            both = {key: (count, rows) for key, count, rows in pairs if count >= fewest}
        elif by and may_be_an_id and not await self._has_group(by, fewest):
            both = {}
        else:
            of_selected = Measure(MeasureOp.COUNT, text=self._selection)
            both = await self._by_key(self._base, by, fewest, of_selected, _COUNT)
        return {key: Counts(count, max(rows - count, 0)) for key, (count, rows) in both.items()}

    async def _has_group(self, by: Dimension, fewest: int) -> bool:
        query = replace(self._selected, measures=(_COUNT,), dimensions=(by,), min_count=fewest)
        return bool(self._nodes(await self._reader.first_group(query, self._now)))

    async def _by_key(
        self, base: AggregateQuery, by: Dimension | None, fewest: int, *measures: Measure
    ) -> dict[Value | None, tuple[int, ...]]:
        query = replace(base, measures=measures, dimensions=(by,) if by else (), min_count=fewest)
        groups = await self._groups(query)
        return {group.keys[0] if by else None: tuple(map(_number, group.values)) for group in groups}

    async def distinct(self, subject: Field | Key) -> int:
        return _number((await self._measured([Measure(MeasureOp.COUNT_DISTINCT, subject)]))[0])

    async def held(self, subjects: Sequence[Field | Key]) -> list[Field | Key]:
        """Leaves out the subjects that no execution has a value for."""
        tests = (Compare(subject, Operator.EXISTS) for subject in subjects)
        counts = await self._measured([Measure(MeasureOp.COUNT, where=test) for test in tests])
        return [subject for subject, count in zip(subjects, counts, strict=True) if _number(count)]

    async def cuts(
        self, types: Mapping[Field | Key, AttributeType], among: Filter | None = None
    ) -> dict[Field | Key, Cut]:
        """Leaves out the subjects that no execution has a value for."""
        ends = await self._measured(
            [Measure(op, of, where=among) for of in types for op in (MeasureOp.MIN, MeasureOp.MAX)]
        )
        cuts: dict[Field | Key, Cut] = {}
        for (subject, type), low, high in zip(types.items(), ends[::2], ends[1::2], strict=True):
            if low is not None:
                least, most = _number(low), _number(high)
                # With one value there are no ranges, but its absence may still tell.
                cuts[subject] = Cut(least, most, edges_between(least, most, type) or (least,))
        return cuts

    async def _measured(self, measures: Sequence[Measure]) -> list[Value | None]:
        values: list[Value | None] = []
        for start in range(0, len(measures), limits.MAX_MEASURES):
            some = tuple(measures[start : start + limits.MAX_MEASURES])
            values += (await self._groups(replace(self._base, measures=some)))[0].values
        return values

    async def _groups(self, query: AggregateQuery) -> Sequence[Group]:
        return self._nodes(await self._reader.all_groups(query, self._now))

    def _nodes(self, page: Page[Group]) -> Sequence[Group]:
        if self.freshness.complete:
            self.freshness = page.freshness
        return page.nodes


def _number(value: Value | None) -> int:
    return cast(int, value.content) if value else 0
