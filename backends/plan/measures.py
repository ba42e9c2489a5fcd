"""The aggregate functions that compute each measure."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import assert_never

import sqlalchemy as sa

from ...core.aggregates.check import CheckedMeasure
from ...core.aggregates.partials import share_of
from ...core.aggregates.tree import Measure, MeasureOp
from ...core.values import AttributeType
from ..dialects.sql import SqlDialect
from .compiler import Expression

# Names a column that says how many rows each row stands for. With it, the measures' inputs are counts too.
OCCURS = "occurs"
# Adding one of these and taking it away again rounds a double to a multiple of 2^20, 2^-10 or 2^-40.
_GRIDS = (1.5 * 2.0**72, 1.5 * 2.0**42, 1.5 * 2.0**12)
_HUGE, _HUGE_SCALE = 2.0**71, 2**64


def functions_of(
    dialect: SqlDialect, measures: Sequence[CheckedMeasure], source: sa.Subquery, inputs: Sequence[Expression]
) -> list[list[tuple[Expression, int]]]:
    """Returns each measure's aggregate functions, with their weights in a sum."""
    percentiles = _percentiles(dialect, [each.measure for each in measures], inputs)
    return [_functions(dialect, source, *each, percentiles) for each in zip(measures, inputs, strict=True)]


def count_of(source: sa.Subquery, value: Expression | None = None) -> Expression:
    """Counts the rows, or those that have the value."""
    if (occurs := source.c.get(OCCURS)) is None:
        return sa.func.count(value)
    return sa.func.sum(occurs if value is None else value)


def _percentiles(
    dialect: SqlDialect, measures: Sequence[Measure], inputs: Sequence[Expression]
) -> dict[Measure, Expression]:
    """The percentiles of one input are asked for together, since a dialect may then sort it only once."""
    alike: dict[Measure, tuple[Expression, list[Measure]]] = {}
    for measure, value in zip(measures, inputs, strict=True):
        if measure.op is MeasureOp.PERCENTILE:
            alike.setdefault(replace(measure, percentile=None), (value, []))[1].append(measure)
    found: dict[Measure, Expression] = {}
    for value, some in alike.values():
        found |= zip(some, dialect.percentiles(value, list(map(share_of, some))), strict=True)
    return found


def _functions(
    dialect: SqlDialect,
    source: sa.Subquery,
    checked: CheckedMeasure,
    value: Expression,
    percentiles: Mapping[Measure, Expression],
) -> list[tuple[Expression, int]]:
    match checked.measure.op:
        case MeasureOp.COUNT if checked.measure.where is None:
            return []  # the group's own count serves
        case MeasureOp.PERCENTILE if dialect.has_percentile_function:
            return [(percentiles[checked.measure], 1)]
        case MeasureOp.PERCENTILE:
            return [(percentiles[checked.measure], 1), (sa.func.count(value), 0)]
        case MeasureOp.MIN:
            return [(sa.func.min(value), 1)]
        case MeasureOp.MAX:
            return [(sa.func.max(value), 1)]
        case MeasureOp.COUNT_DISTINCT:
            return [(sa.func.count(value.distinct()), 1)]
        case MeasureOp.SUM | MeasureOp.AVG:
            is_integer = checked.input_type is AttributeType.INT
            terms = dialect.integer_terms(value) if is_integer else _double_terms(value)
            return [(sa.func.count(value), 0), *((sa.func.sum(term), weight) for term, weight in terms)]
        case MeasureOp.COUNT | MeasureOp.RATIO:
            return [(count_of(source, value), 1)]
        case _:
            assert_never(checked.measure.op)


def _double_terms(value: Expression) -> list[tuple[Expression, int]]:
    """Splits doubles so that the order of adding, which differs by database, does not show in the result.

    Each term but the last is a multiple of its grid and spans about 30 bits, so millions of them add exactly.
    The last is too small for its rounding to matter. Huge values are scaled down, since databases treat
    overflow differently.
    """
    is_huge = sa.func.abs(value) >= _HUGE
    rounded = [*((value + grid).self_group() - grid for grid in _GRIDS), value]
    terms = [rounded[0], *(finer - coarser for coarser, finer in pairwise(rounded))]
    return [
        *((sa.case((~is_huge, term)), 1) for term in terms),
        (sa.case((is_huge, value * (1 / _HUGE_SCALE))), _HUGE_SCALE),
    ]
