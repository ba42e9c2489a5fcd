"""Counts what a comparison needs with ordinary aggregates, one for each field or attribute."""

from collections.abc import Mapping, Sequence
from typing import cast

from ...core import instants, language, limits
from ...core.aggregates.tree import AggregateQuery, Dimension, Group, Measure, MeasureOp
from ...core.attributes import Registry
from ...core.check import Checker
from ...core.comparison.differences import Comparison, Difference, Finder, ranked
from ...core.comparison.evidence import Counts, fewest_rows, threshold
from ...core.comparison.ranges import RANGED_TYPES, Cut, edges_between
from ...core.comparison.subjects import subjects_to_compare
from ...core.entities import EXECUTIONS
from ...core.errors import InvalidQuery, ResourceExhausted
from ...core.fields import Field
from ...core.freshness import Freshness
from ...core.language.writing import name_of
from ...core.paging import check_page_size
from ...core.query import EVERYTHING, Dialect, Filter, Key, QueryText
from ...core.values import AttributeType, Value
from .reader import Reader

_TOO_MANY_VALUES = ("max_groups", "max_state_bytes")


async def compare(
    reader: Reader, where: Filter, text: QueryText | None, selection: str, first: int
) -> Comparison:
    check_page_size(first)
    registries, counter = await reader.registries(), _Counter(reader, where, text, selection)
    subjects = subjects_to_compare(registries, _parsed(selection, registries[0], counter.now))
    if len(registries) == 1:
        subjects.pop(Field.NAMESPACE, None)
    totals = (await counter.counts()).get(None, Counts(0, 0))
    differences: list[Difference] = []
    skipped: list[str] = []
    if first and totals.selected > 1 and totals.baseline:
        registered = {key for registry in registries for key in registry.definitions}
        finder = Finder(totals, threshold(len(subjects)), registered)
        ranged = {subject: type for subject, type in subjects.items() if type in RANGED_TYPES}
        for subject, cut in (await counter.cuts(ranged)).items():
            counts = await counter.counts(Dimension(subject, edges=cut.edges))
            differences += finder.among_ranges(subject, ranged[subject], cut, counts)
        for subject in [each for each in subjects if each not in ranged]:
            try:
                counts = await counter.counts(Dimension(subject), fewest_rows(totals, len(subjects)))
            except ResourceExhausted as error:
                if error.details.get("bound") not in _TOO_MANY_VALUES:
                    raise
                skipped.append(name_of(subject, registered))
            else:
                differences += finder.among_values(subject, counts)
    return Comparison(*totals, ranked(differences)[:first], skipped, counter.freshness)


def _parsed(selection: str, registry: Registry, now: int) -> Filter:
    try:
        parsed = language.parse(selection, Dialect.FULL, registry, now)
        Checker(registry, EXECUTIONS).selection(parsed.where, None, now)
    except InvalidQuery as error:
        raise InvalidQuery(error.message, **error.details | {"field": "selection"}) from None
    if parsed.where == EVERYTHING or parsed.order:
        raise InvalidQuery(
            "selection is a filter with no ORDER BY, such as Status = failed.", field="selection"
        )
    return parsed.where


class _Counter:
    def __init__(self, reader: Reader, where: Filter, text: QueryText | None, selection: str) -> None:
        self._reader = reader
        self._where = where
        self._text = text
        self._counts = (Measure(MeasureOp.COUNT, text=QueryText(selection)), Measure(MeasureOp.COUNT))
        self.now = instants.now()
        self.freshness = Freshness()  # of the first aggregate that was incomplete, or else of the last

    async def counts(self, by: Dimension | None = None, min_rows: int = 0) -> dict[Value | None, Counts]:
        counts: dict[Value | None, Counts] = {}
        for group in await self._groups(self._counts, (by,) if by else (), min_rows):
            selected, rows = map(_number, group.values)
            counts[group.keys[0] if by else None] = Counts(selected, rows - selected)
        return counts

    async def cuts(self, types: Mapping[Field | Key, AttributeType]) -> dict[Field | Key, Cut]:
        """Leaves out the subjects that no execution has a value for."""
        cuts: dict[Field | Key, Cut] = {}
        subjects, at_once = list(types), limits.MAX_MEASURES // 2
        for some in (subjects[start : start + at_once] for start in range(0, len(subjects), at_once)):
            (group,) = await self._groups(
                [Measure(op, each) for each in some for op in (MeasureOp.MIN, MeasureOp.MAX)]
            )
            for subject, low, high in zip(some, group.values[::2], group.values[1::2], strict=True):
                if low is not None:
                    least, most = _number(low), _number(high)
                    # With one value there are no ranges, but its absence may still tell.
                    cuts[subject] = Cut(least, most, edges_between(least, most, types[subject]) or (least,))
        return cuts

    async def _groups(
        self, measures: Sequence[Measure], by: tuple[Dimension, ...] = (), min_rows: int = 0
    ) -> Sequence[Group]:
        query = AggregateQuery(EXECUTIONS, tuple(measures), by, self._where, self._text, min_rows=min_rows)
        page = await self._reader.all_groups(query, self.now)
        if self.freshness.complete:
            self.freshness = page.freshness
        return page.nodes


def _number(value: Value | None) -> int:
    return cast(int, value.content) if value else 0
