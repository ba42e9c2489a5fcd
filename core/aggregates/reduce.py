"""Applies having to the merged groups, sorts them and takes a page."""

from collections.abc import Sequence
from heapq import nlargest, nsmallest
from typing import Any

from ..paging import Page, Paging, Position, SortRule, in_order
from ..query import ORDERINGS, Operator, stored
from ..values import STORED_CLASS, AttributeType, Value
from .check import CheckedAggregate
from .merge import GroupColumns
from .tree import Group, Having


def page_of_groups(
    query: CheckedAggregate, groups: GroupColumns, paging: Paging, identity: bytes
) -> Page[Group]:
    order = query.whole_order
    by_order = [(groups.values if by.by_measure else groups.keys)[by.index] for by in order]
    types = [(query.measures if by.by_measure else query.dimensions)[by.index].type for by in order]
    rules = [
        SortRule(STORED_CLASS[type], by.descending, nullable=True)
        for type, by in zip(types, order, strict=True)
    ]
    after = paging.after and paging.after.position_in(identity, rules)

    rows: Sequence[int] = range(groups.size)
    for having in query.having:
        tested = groups.values[having.measure]
        rows = [row for row in rows if _holds(having, tested[row])]
    if order and len(rows) > 4 * (paging.first + 1):
        rows = _near_page(rows, by_order[0], rules[0].descending, after, paging.first)
    positions = zip(*([column[row] for row in rows] for column in by_order), strict=True)
    placed: list[tuple[Position, int | None]] = list(
        zip(positions if order else [()] * len(rows), rows, strict=True)
    )
    if after is not None:
        # The cursor is sorted among the groups. It lands just after its own group, if that still exists.
        placed.append((after, None))
    ordered = in_order(placed, rules)
    start = 0 if after is None else ordered.index((after, None)) + 1
    shown = ordered[start : start + paging.first]
    rows = [row for _, row in shown if row is not None]
    nodes = list(
        map(
            Group,
            _typed([each.type for each in query.dimensions], groups.keys, rows),
            _typed([each.type for each in query.measures], groups.values, rows),
            [groups.estimated.get(row, ()) for row in rows],
        )
    )
    has_more = len(ordered) > start + paging.first
    return Page(nodes, has_more, [position for position, _ in shown], rules, identity, paging.now)


def _near_page(
    rows: Sequence[int], leading: Sequence[Any], descending: bool, after: Position | None, first: int
) -> Sequence[int]:
    """Spares most groups the sort, by leaving out those whose leading value is outside the page's range."""
    start = after[0] if after else None
    later = [value for row in rows if (value := leading[row]) is not None]
    if start is not None:
        later = [value for value in later if (value < start if descending else value > start)]
    if len(later) <= first:
        return rows
    ends = (nlargest if descending else nsmallest)(first + 1, later)
    low, high = sorted((ends[0] if start is None else start, ends[-1]))
    return [row for row in rows if (value := leading[row]) is None or low <= value <= high]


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
