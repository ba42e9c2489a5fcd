"""Checks an aggregate query, and works out the type of each column of its answer."""

import math
from collections.abc import Sized
from dataclasses import dataclass, replace

import msgspec

from .. import limits
from ..check import ORDERED_OPERATORS, TYPE_RULES, Checker, describe
from ..entities import Entity
from ..errors import InvalidQuery
from ..language import mistake
from ..query import EVERYTHING, Filter, QueryText
from ..values import AttributeType
from .buckets import Calendar
from .tree import AggregateQuery, Dimension, GroupOrder, Having, Measure, MeasureOp

_NUMERIC = (AttributeType.INT, AttributeType.DOUBLE)
_SCALAR = tuple(type for type in AttributeType if type is not AttributeType.KEYWORD_LIST)

# For each operation: the types that it takes, and the type that it gives where that is not its input's.
_MEASURE_RULES: dict[MeasureOp, tuple[tuple[AttributeType, ...], AttributeType | None]] = {
    MeasureOp.COUNT: ((), AttributeType.INT),
    MeasureOp.RATIO: ((), AttributeType.DOUBLE),
    MeasureOp.COUNT_DISTINCT: (tuple(AttributeType), AttributeType.INT),
    MeasureOp.MIN: (_SCALAR, None),
    MeasureOp.MAX: (_SCALAR, None),
    MeasureOp.SUM: (_NUMERIC, None),
    MeasureOp.AVG: (_NUMERIC, AttributeType.DOUBLE),
    MeasureOp.PERCENTILE: ((*_NUMERIC, AttributeType.DATETIME), None),
}


class CheckedDimension(msgspec.Struct, frozen=True):
    dimension: Dimension
    type: AttributeType
    calendar: Calendar | None


@dataclass(frozen=True, slots=True)
class CheckedMeasure:
    measure: Measure
    input_type: AttributeType | None
    type: AttributeType


class CheckedAggregate(msgspec.Struct, frozen=True):
    entity: Entity[object]
    where: Filter
    dimensions: tuple[CheckedDimension, ...]
    measures: tuple[CheckedMeasure, ...]
    having: tuple[Having, ...]
    order: tuple[GroupOrder, ...]
    min_count: int

    @property
    def whole_order(self) -> tuple[GroupOrder, ...]:
        """Ties go by the dimensions, ascending."""
        return (*self.order, *(GroupOrder(index, by_measure=False) for index in range(len(self.dimensions))))


def check_aggregate(checker: Checker, query: AggregateQuery, now: int) -> CheckedAggregate:
    _at_most(limits.MAX_DIMENSIONS, query.dimensions, "groupBy")
    _at_most(query.most_measures, query.measures, "measures")
    _at_most(limits.MAX_HAVINGS, query.having, "having")
    _at_most(limits.MAX_ORDERS, query.order, "orderBy")
    if sum(dimension.fill_gaps for dimension in query.dimensions) > 1:
        raise InvalidQuery("Only one dimension can have its gaps filled.", field="fillGaps")
    where = _selection(checker, query.where, query.text, now)
    dimensions = tuple(_dimension(checker, dimension) for dimension in query.dimensions)
    measures = tuple(_measure(checker, measure, now) for measure in query.measures)
    for order in query.order:
        _check_index(order.index, measures if order.by_measure else dimensions, order.by_measure, "orderBy")
    for having in query.having:
        _check_index(having.measure, measures, True, "having")
        _check_having(having, measures[having.measure].type)
    return CheckedAggregate(
        query.entity, where, dimensions, measures, query.having, query.order, query.min_count
    )


def _selection(checker: Checker, where: Filter, text: QueryText | None, now: int) -> Filter:
    checked, order = checker.selection(where, text, now)
    if order:
        raise mistake(order[0].position, "ORDER BY sorts executions. To sort groups, use orderBy.")
    return checked


def _at_most(most: int, entries: Sized, argument: str) -> None:
    if len(entries) > most:
        raise InvalidQuery(f"{argument} has {len(entries)} entries, and the limit is {most}.", field=argument)


def _check_index(index: int, among: Sized, is_measure: bool, argument: str) -> None:
    if not 0 <= index < len(among):
        noun = "measure" if is_measure else "dimension"
        raise InvalidQuery(
            f"{argument} names {noun} {index}, but there are {len(among)}, counted from 0.", field=argument
        )


def _dimension(checker: Checker, dimension: Dimension) -> CheckedDimension:
    type = checker.dimension_type(dimension.subject)
    if dimension.bucket is None:
        dimension = msgspec.structs.replace(dimension, subject=checker.at_now(dimension.subject))
        if dimension.time_zone is not None or dimension.fill_gaps:
            raise InvalidQuery("timeZone and fillGaps need a bucket.", field="bucket")
        if dimension.edges:
            return CheckedDimension(dimension, AttributeType.INT, None)
        is_list = type is AttributeType.KEYWORD_LIST
        return CheckedDimension(dimension, AttributeType.KEYWORD if is_list else type, None)
    if type is not AttributeType.DATETIME:
        raise InvalidQuery(
            f"{describe(dimension.subject)} is not a time, so it has no buckets.", field="bucket"
        )
    return CheckedDimension(dimension, type, Calendar.of(dimension.bucket, dimension.time_zone))


def _measure(checker: Checker, measure: Measure, now: int) -> CheckedMeasure:
    name, (takes, gives) = measure.op.name, _MEASURE_RULES[measure.op]
    if bool(takes) != (measure.subject is not None):
        complaint = "needs a field or an attribute" if takes else "takes no field or attribute; use its where"
        raise InvalidQuery(f"{name} {complaint}.", field="measures")
    if (measure.op is MeasureOp.PERCENTILE) != (measure.percentile is not None):
        raise InvalidQuery(
            "PERCENTILE needs a percentile, and no other measure takes one.", field="percentile"
        )
    if measure.percentile is not None and not 0 <= measure.percentile <= 100:
        raise InvalidQuery(f"percentile is {measure.percentile}; give 0 to 100.", field="percentile")
    if measure.where is not None or measure.text is not None:
        where = _selection(checker, measure.where or EVERYTHING, measure.text, now)
        measure = replace(measure, where=where, text=None)
    elif measure.op is MeasureOp.RATIO:
        raise InvalidQuery(
            "RATIO needs a where: it is the share of the group that matches.", field="measures"
        )
    if measure.subject is None:
        return CheckedMeasure(measure, None, gives or AttributeType.INT)
    type = checker.registered_type(measure.subject, "calculate with")
    if type not in takes:
        raise InvalidQuery(
            f"{describe(measure.subject)} is of type {type}, and {name} takes {', '.join(takes)}.",
            field=measure.subject.label,
        )
    return CheckedMeasure(replace(measure, subject=checker.at_now(measure.subject)), type, gives or type)


def _check_having(having: Having, type: AttributeType) -> None:
    _at_most(limits.MAX_LIST_VALUES, having.operands, "having")
    suits = (int, float) if type in _NUMERIC else (TYPE_RULES[type][1],)
    for operand in having.operands:
        if operand.__class__ not in suits or (isinstance(operand, float) and not math.isfinite(operand)):
            raise InvalidQuery(
                f"Measure {having.measure} is of type {type}; compare it with one.", field="having"
            )
    if having.operator not in ORDERED_OPERATORS:
        raise InvalidQuery(f"having cannot test with {having.operator}.", field="having")
