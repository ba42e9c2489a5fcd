"""The query tree's part for aggregates, and their answer."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

import msgspec

from .. import limits
from ..entities import Entity
from ..query import EVERYTHING, Filter, Operand, Operator, QueryText, Subject
from ..values import Value


class TimeBucket(Enum):
    MINUTE = auto()
    FIVE_MINUTES = auto()
    TEN_MINUTES = auto()
    FIFTEEN_MINUTES = auto()
    THIRTY_MINUTES = auto()
    HOUR = auto()
    DAY = auto()
    WEEK = auto()  # from Monday
    MONTH = auto()


class MeasureOp(Enum):
    COUNT = auto()
    COUNT_DISTINCT = auto()
    MIN = auto()
    MAX = auto()
    SUM = auto()
    AVG = auto()
    PERCENTILE = auto()
    RATIO = auto()


class Dimension(msgspec.Struct, frozen=True):
    """In a query of steps, a `Field` or a `Key` is that of the step's execution."""

    subject: Subject
    bucket: TimeBucket | None = None
    time_zone: str | None = None
    fill_gaps: bool = False
    # Ascending. They cut a number or a time into ranges, whose key is how many edges the value has reached.
    edges: tuple[float, ...] = ()


@dataclass(frozen=True, slots=True)
class Measure:
    op: MeasureOp
    subject: Subject | None = None
    percentile: float | None = None
    where: Filter | None = None
    text: QueryText | None = None


class Having(msgspec.Struct, frozen=True):
    """Like a comparison, it never matches a missing value, negated or not."""

    measure: int
    operator: Operator
    operands: tuple[Operand, ...] = ()
    negated: bool = False


class GroupOrder(msgspec.Struct, frozen=True):
    """By the measure or else the dimension with this index."""

    index: int
    by_measure: bool
    descending: bool = False


@dataclass(frozen=True, slots=True)
class AggregateQuery:
    entity: Entity[object]
    measures: tuple[Measure, ...]
    dimensions: tuple[Dimension, ...] = ()
    where: Filter = EVERYTHING
    text: QueryText | None = None
    having: tuple[Having, ...] = ()
    order: tuple[GroupOrder, ...] = ()  # ties go by the dimensions, ascending
    first: int = 100
    after: str | None = None
    # Leaves out the groups whose first measure, which must be a COUNT, is lower. Unlike `having`, a single
    # shard applies it in SQL, so that those groups do not count against the budget.
    min_count: int = 0
    most_measures: int = limits.MAX_MEASURES  # a comparison asks for more than a client may
    # As in a `ListQuery`.
    prepared: dict[Hashable, Any] = field(
        default_factory=dict[Hashable, Any], init=False, compare=False, repr=False
    )


class Group(msgspec.Struct, frozen=True):
    keys: tuple[Value | None, ...]
    values: tuple[Value | None, ...]
    estimated: tuple[int, ...] = ()  # indexes of the values that are not exact
