"""Merges the shards' partial groups, then fills gaps, applies having, sorts and takes a page."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from fractions import Fraction
from itertools import chain, repeat
from typing import Any, assert_never

from ..budget import Meter
from ..entities import EXECUTIONS
from ..errors import InvalidQuery
from ..limits import MAX_INT64, MIN_INT64
from ..paging import Page, Paging, Position, SortRule, in_order
from ..query import ORDERINGS, Compare, Filter, Instant, Operator, Related, Subject, conjuncts, stored
from ..values import STORED_CLASS, AttributeType, Value
from .check import CheckedAggregate, CheckedMeasure
from .partials import Distinct, Keys, PartialGroup, RankWindow, Total, count_distinct, nearest_rank, share_of
from .tree import Group, GroupOrder, Having, MeasureOp


def reduce_groups(
    query: CheckedAggregate,
    shards: Sequence[Mapping[Keys, PartialGroup]],
    paging: Paging,
    identity: bytes,
    meter: Meter,
) -> Page[Group]:
    gathered: defaultdict[Keys, list[PartialGroup]] = defaultdict(list)
    for partials in shards:
        for key, partial in partials.items():
            gathered[key].append(partial)
    for key in _gaps(query, list(gathered), meter):
        gathered.setdefault(key, [])
    meter.note_groups(len(gathered))
    if query.min_count:
        for key, own in list(gathered.items()):
            if sum(partial.parts[0] for partial in own) < query.min_count:
                del gathered[key]

    order = [*query.order, *(GroupOrder(index, by_measure=False) for index in range(len(query.dimensions)))]
    # This works on a column at a time, as there are many groups and few measures.
    keys, members = list(gathered), list(gathered.values())
    estimated: defaultdict[int, tuple[int, ...]] = defaultdict(tuple)
    value_columns = [_finished(each, at, members, estimated) for at, each in enumerate(query.measures)]
    key_columns = list(zip(*keys, strict=True)) or [()] * len(query.dimensions)
    by_order = [(value_columns if by.by_measure else key_columns)[by.index] for by in order]
    positions: list[Position] = list(zip(*by_order, strict=True)) if order else [()] * len(keys)
    placed: list[tuple[Position, int | None]] = list(zip(positions, range(len(keys)), strict=True))
    for having in query.having:
        tested = value_columns[having.measure]
        placed = [
            (position, row) for position, row in placed if row is not None and _holds(having, tested[row])
        ]

    types = [(query.measures if by.by_measure else query.dimensions)[by.index].type for by in order]
    rules = [
        SortRule(STORED_CLASS[type], by.descending, nullable=True)
        for type, by in zip(types, order, strict=True)
    ]
    if paging.after is not None:
        # The cursor is sorted among the groups. It lands just after its own group, if that still exists.
        placed.append((paging.after.position_in(identity, rules), None))
    ordered = in_order(placed, rules)
    start = next((index + 1 for index, (_, row) in enumerate(ordered) if row is None), 0)
    shown = ordered[start : start + paging.first]
    rows = [row for _, row in shown if row is not None]
    groups = list(
        map(
            Group,
            _typed([each.type for each in query.dimensions], key_columns, rows),
            _typed([each.type for each in query.measures], value_columns, rows),
            map(estimated.__getitem__, rows),
        )
    )
    has_more = len(ordered) > start + paging.first
    return Page(groups, has_more, [position for position, _ in shown], rules, identity, paging.now)


def _finished(
    checked: CheckedMeasure,
    index: int,
    groups: Sequence[Sequence[PartialGroup]],
    estimated: defaultdict[int, tuple[int, ...]],
) -> list[Any]:
    """The measure's value for each group. Where that is an estimate, its index is added to `estimated`."""
    column = [[part for partial in group if (part := partial.parts[index]) is not None] for group in groups]
    sample = next(chain.from_iterable(column), None)
    match checked.measure.op:
        case MeasureOp.COUNT_DISTINCT if isinstance(sample, Distinct):
            counts = list(map(count_distinct, column))
            for row, (_, is_estimate) in enumerate(counts):
                estimated[row] += (index,) * is_estimate
            return [count for count, _ in counts]
        case MeasureOp.COUNT | MeasureOp.COUNT_DISTINCT:
            return list(map(sum, column))
        case MeasureOp.RATIO:
            sizes = (sum(partial.rows for partial in group) for group in groups)
            return [sum(parts) / size if size else None for parts, size in zip(column, sizes, strict=True)]
        case MeasureOp.MIN:
            return [min(parts, default=None) for parts in column]
        case MeasureOp.MAX:
            return [max(parts, default=None) for parts in column]
        case MeasureOp.PERCENTILE if isinstance(sample, RankWindow):
            return list(map(nearest_rank, column, repeat(share_of(checked.measure))))
        case MeasureOp.PERCENTILE:  # the only shard computed it
            return [parts[0] if parts else None for parts in column]
        case MeasureOp.SUM | MeasureOp.AVG:
            return [_in_range(_exact(checked, parts), checked, index) if parts else None for parts in column]
        case _:
            assert_never(checked.measure.op)


def _exact(checked: CheckedMeasure, parts: Sequence[Total]) -> Fraction:
    total = sum((part.sum for part in parts), Fraction())
    return total if checked.measure.op is MeasureOp.SUM else total / sum(part.count for part in parts)


def _in_range(exact: Fraction, checked: CheckedMeasure, index: int) -> int | float:
    try:
        if checked.type is AttributeType.DOUBLE:
            return float(exact)
        if MIN_INT64 <= exact <= MAX_INT64:
            return int(exact)
    except OverflowError:
        pass
    excess = "is not finite" if checked.type is AttributeType.DOUBLE else "does not fit in 64 bits"
    raise InvalidQuery(f"The {checked.measure.op.name} of measure {index} {excess}.", field="measures")


def _holds(having: Having, value: Any) -> bool:
    if having.operator is Operator.EXISTS:
        return (value is None) == having.negated
    if value is None:
        return False
    if having.operator is Operator.IN:
        return (value in map(stored, having.operands)) != having.negated
    return ORDERINGS[having.operator](value, stored(having.operands[0])) != having.negated


def _typed(
    types: Sequence[AttributeType], columns: Sequence[Sequence[Any]], rows: Sequence[int]
) -> list[tuple[Value | None, ...]]:
    typed: list[list[Value | None]] = []
    for type, column in zip(types, columns, strict=True):
        contents = [column[row] for row in rows]
        if type is AttributeType.BOOL:
            contents = [None if content is None else bool(content) for content in contents]
        typed.append([None if content is None else Value(type, content) for content in contents])
    return list(zip(*typed, strict=True)) if typed else [()] * len(rows)


def _gaps(query: CheckedAggregate, found: Sequence[Keys], meter: Meter) -> list[Keys]:
    """Every bucket between the filter's bounds, or else the data's, for each series that has any group."""
    for index, checked in enumerate(query.dimensions):
        if checked.dimension.fill_gaps and checked.calendar:
            starts = [keys[index] for keys in found if keys[index] is not None]
            earliest, latest = _bounds(query.where, checked.dimension.subject)
            earliest = min(starts, default=None) if earliest is None else earliest
            latest = max(starts, default=None) if latest is None else latest
            if earliest is None or latest is None:
                return []
            series = {(keys[:index], keys[index + 1 :]) for keys in found}
            if len(query.dimensions) == 1:
                series.add(((), ()))
            if not series:
                return []
            meter.require("max_groups", checked.calendar.least_buckets(earliest, latest) * len(series))
            buckets = checked.calendar.starts_between(earliest, latest)
            return [(*before, start, *after) for before, after in series for start in buckets]
    return []


def _bounds(where: Filter, subject: Subject) -> tuple[int | None, int | None]:
    lows: list[int] = []
    highs: list[int] = []
    for part in conjuncts(where):
        match part:
            case Compare(of, Operator.GT | Operator.GTE as how, (Instant(bound),)) if of == subject:
                lows.append(bound + (how is Operator.GT))
            case Compare(of, Operator.LT | Operator.LTE as how, (Instant(bound),)) if of == subject:
                highs.append(bound - (how is Operator.LT))
            case Related(entity, inner) if entity is EXECUTIONS:  # steps can be grouped by its times
                low, high = _bounds(inner, subject)
                lows += [] if low is None else [low]
                highs += [] if high is None else [high]
            case _:
                pass
    return max(lows, default=None), min(highs, default=None)
