"""Merges the shards' partial groups, fills gaps, and works out each measure's value.

It works on a column at a time, as there are many groups and few measures.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from itertools import compress
from operator import add
from typing import Any, assert_never

import msgspec

from ..budget import Meter
from ..errors import InvalidQuery
from ..freshness import Freshness
from ..limits import MAX_INT64, MIN_INT64
from ..values import AttributeType
from .check import CheckedAggregate, CheckedMeasure
from .gaps import buckets_to_fill
from .partials import Keys, PartialGroups, Total, count_distinct, nearest_rank, share_of
from .tree import MeasureOp

_COUNTS = (MeasureOp.COUNT, MeasureOp.RATIO)
_EXTREMES: dict[MeasureOp, Callable[[Any, Any], Any]] = {MeasureOp.MIN: min, MeasureOp.MAX: max}


class GroupColumns(msgspec.Struct, frozen=True):
    """Groups in no order, with their keys and values as the stores hold them."""

    size: int
    keys: Sequence[Sequence[Any]]  # a column for each dimension
    values: Sequence[Sequence[Any]]  # a column for each measure
    estimated: Mapping[int, tuple[int, ...]]  # by group, the indexes of the values that are not exact


class Grouped(msgspec.Struct, frozen=True):
    """An aggregate's answer before having, order and paging."""

    query: CheckedAggregate
    columns: GroupColumns
    identity: bytes  # what its cursors are bound to
    attributes_used: Sequence[str]
    freshness: Freshness


def merge_groups(query: CheckedAggregate, shards: Sequence[PartialGroups], meter: Meter) -> GroupColumns:
    fills_gaps = any(each.dimension.fill_gaps for each in query.dimensions)
    groups = shards[0] if len(shards) == 1 and not fills_gaps else _merged(query, shards, meter)
    if query.min_count and min(groups.parts[0], default=query.min_count) < query.min_count:
        groups = _only(groups, [count >= query.min_count for count in groups.parts[0]])
    estimated: defaultdict[int, tuple[int, ...]] = defaultdict(tuple)
    values = [_finished(each, at, groups, estimated) for at, each in enumerate(query.measures)]
    return GroupColumns(len(groups.rows), groups.keys, values, estimated)


def _merged(query: CheckedAggregate, shards: Sequence[PartialGroups], meter: Meter) -> PartialGroups:
    found: dict[Keys, int] = {}
    places = [[found.setdefault(key, len(found)) for key in shard.key_tuples()] for shard in shards]
    for key in buckets_to_fill(query, list(found), meter):
        found.setdefault(key, len(found))
    meter.note_groups(len(found))

    def combined(columns: Sequence[Sequence[Any]], op: MeasureOp) -> list[Any]:
        merged: list[Any] = [0 if op in _COUNTS else None] * len(found)
        combine = _EXTREMES.get(op, add)
        for own_places, column in zip(places, columns, strict=True):
            for place, part in zip(own_places, column, strict=True):
                if part is not None:
                    merged[place] = part if merged[place] is None else combine(merged[place], part)
        return merged

    return PartialGroups(
        list(zip(*found, strict=True)) or [()] * len(query.dimensions),
        combined([shard.rows for shard in shards], MeasureOp.COUNT),
        [
            combined([shard.parts[index] for shard in shards], each.measure.op)
            for index, each in enumerate(query.measures)
        ],
    )


def _only(groups: PartialGroups, kept: Sequence[bool]) -> PartialGroups:
    return PartialGroups(
        [list(compress(column, kept)) for column in groups.keys],
        list(compress(groups.rows, kept)),
        [list(compress(column, kept)) for column in groups.parts],
    )


def _finished(
    checked: CheckedMeasure, index: int, groups: PartialGroups, estimated: defaultdict[int, tuple[int, ...]]
) -> Sequence[Any]:
    """The measure's value for each group. Where that is an estimate, its index is added to `estimated`."""
    column, op = groups.parts[index], checked.measure.op
    is_in_parts = isinstance(
        next((part for part in column if part), None), list
    )  # or else the only shard finished it
    match op:
        case MeasureOp.COUNT_DISTINCT if is_in_parts:
            counts = [count_distinct(parts or ()) for parts in column]
            for row, (_, is_estimate) in enumerate(counts):
                estimated[row] += (index,) * is_estimate
            return [count for count, _ in counts]
        case MeasureOp.COUNT_DISTINCT:
            return [count or 0 for count in column]
        case MeasureOp.RATIO:
            return [count / size if size else None for count, size in zip(column, groups.rows, strict=True)]
        case MeasureOp.PERCENTILE if is_in_parts:
            share = share_of(checked.measure)
            return [nearest_rank(windows or (), share) for windows in column]
        case MeasureOp.COUNT | MeasureOp.MIN | MeasureOp.MAX | MeasureOp.PERCENTILE:
            return column
        case MeasureOp.SUM | MeasureOp.AVG:
            return [None if total is None else _in_range(total, checked, index) for total in column]
        case _:
            assert_never(op)


def _in_range(total: Total, checked: CheckedMeasure, index: int) -> int | float:
    exact: int | Fraction = total.sum
    try:
        if checked.type is AttributeType.DOUBLE:  # dividing two integers rounds once
            divisor = total.count if checked.measure.op is MeasureOp.AVG else 1
            return exact.numerator / (exact.denominator * divisor)
        if MIN_INT64 <= exact <= MAX_INT64:
            return int(exact)
    except OverflowError:
        pass
    excess = "is not finite" if checked.type is AttributeType.DOUBLE else "does not fit in 64 bits"
    raise InvalidQuery(f"The {checked.measure.op.name} of measure {index} {excess}.", field="measures")
