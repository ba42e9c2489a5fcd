"""Has the database pick the first page of groups, where one shard holds all of them.

The top few of many thousands are often asked for. Having and order are applied again to what it returns.
"""

from collections.abc import Container, Mapping, Sequence
from typing import Any

import sqlalchemy as sa
from msgspec import Struct

from ...core.aggregates.check import CheckedAggregate, CheckedDimension
from ...core.aggregates.tree import GroupOrder, Having, MeasureOp
from ...core.fields import Field, StepField
from ...core.query import ORDERINGS, Operator, stored
from ..dialects.sql import SqlDialect
from .compiler import Condition, Expression, number

# A group's standing. The first means that the database could not place it, so all the groups must be read.
UNPLACED, _KEPT, _LEFT_OUT = range(3)

_TOTALS = (MeasureOp.SUM, MeasureOp.AVG)  # only Python adds their terms exactly
_FEW_VALUES = (Field.STATUS, Field.WORKFLOW_TYPE, Field.NAMESPACE, StepField.STATUS)
_MOST_OPERANDS = 128
_EXACT_IN_A_DOUBLE = 2**53  # past this, databases round an integer to compare it with a double
_SAFE_SUM = 2**61


class FirstGroups(Struct, frozen=True):
    having: tuple[Having, ...]
    order: tuple[GroupOrder, ...]
    size: int

    @classmethod
    def of(cls, query: CheckedAggregate, size: int, computed: Container[int]) -> "FirstGroups | None":
        """`computed` has the measures that come with the groups. None if the database cannot help."""
        used = {*(each.measure for each in query.having), *(by.index for by in query.order if by.by_measure)}
        operands = [stored(operand) for each in query.having for operand in each.operands]
        can_pick = (
            all(at in computed and query.measures[at].measure.op not in _TOTALS for at in used)
            and len(operands) <= _MOST_OPERANDS
            and all(isinstance(each, int | float) and abs(each) < _EXACT_IN_A_DOUBLE for each in operands)
            and not any(each.dimension.fill_gaps for each in query.dimensions)
        )
        is_worthwhile = not all(map(_has_few_values, query.dimensions))
        return cls(query.having, query.whole_order, size) if can_pick and is_worthwhile else None

    def select(
        self,
        dialect: SqlDialect,
        query: CheckedAggregate,
        groups: sa.Subquery,
        weights: Mapping[int, Sequence[int]],
    ) -> sa.Select[*tuple[Any, ...]]:
        """Adds three columns: the group's standing, and the number of all groups and of all their rows.

        Groups that fail `having` go last but are not dropped, so that a row always carries those numbers.
        """
        columns = iter(groups.columns)
        keys, count = [next(columns) for _ in query.dimensions], next(columns)
        terms = {index: [next(columns) for _ in each] or [count] for index, each in weights.items()}
        unplaced: list[Condition] = []

        def value(index: int) -> Expression:
            first, op = terms[index][0], query.measures[index].measure.op
            if op is MeasureOp.PERCENTILE and not dialect.has_percentile_function:  # null for a large group
                unplaced.append(first.is_(None) & (terms[index][1] > number(0)))
            if op is MeasureOp.RATIO:  # doubles divide alike everywhere, and integers do not
                return (first * _double(1)).op("/", return_type=sa.Double[float]())(count)
            return first

        for index, each in weights.items():
            if query.measures[index].measure.op is MeasureOp.SUM:  # an overflow is refused on any page
                weighed = zip(terms[index][1:], each[1:], strict=True)
                unplaced += (sa.func.abs(term) >= number(_SAFE_SUM // weight) for term, weight in weighed)
        order = [
            dialect.sorted(value(by.index) if by.by_measure else keys[by.index], by.descending, nullable=True)
            for by in self.order
        ]
        passes = sa.and_(sa.true(), *(_holds(each, value(each.measure)) for each in self.having))
        standing = sa.case(
            (sa.or_(sa.false(), *unplaced), number(UNPLACED)),
            (passes, number(_KEPT)),
            else_=number(_LEFT_OUT),
        ).label("standing")
        statement = sa.select(groups, standing, sa.func.count().over(), sa.func.sum(count).over())
        # One more shows that there is a next page.
        return statement.order_by(*([standing] if unplaced or self.having else []), *order).limit(
            self.size + 1
        )


def _has_few_values(checked: CheckedDimension) -> bool:
    return bool(checked.calendar or checked.dimension.edges) or checked.dimension.subject in _FEW_VALUES


def _holds(having: Having, value: Expression) -> Condition:
    operands = [
        _double(each) if isinstance(each, float) else sa.literal(each, sa.BigInteger)
        for each in map(stored, having.operands)
    ]
    if having.operator is Operator.EXISTS:
        return value.is_(None) if having.negated else value.is_not(None)
    if having.operator is Operator.IN:
        test = sa.or_(sa.false(), *(value == each for each in operands))
    else:
        test = ORDERINGS[having.operator](value, operands[0])
    return value.is_not(None) & (~test if having.negated else test)


def _double(value: float) -> Expression:
    return sa.literal(float(value), sa.Double)
