"""Reads a monitor's text against a registry, into an aggregate and a test of each group."""

import math
import operator
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, cast

from ..aggregates.check import CheckedAggregate, check_aggregate
from ..aggregates.terms import CONDITION, Terms, parts_of, threshold
from ..aggregates.tree import AggregateQuery, Group, Measure, MeasureOp
from ..attributes import Registry
from ..check import Checker
from ..display import Kind
from ..entities import STEPS
from ..errors import InvalidQuery, blaming
from ..fields import EventField, Field, StepField
from ..model import OPEN_STATUSES, OPEN_STEP_STATUSES
from ..query import Age, Compare, Filter, Flag, Instant, Operator, QueryText, leaves, stored
from ..values import AttributeType, Value
from .definition import MonitorDefinition
from .model import MonitorGroup, Unit

_CONDITION = re.compile(CONDITION)
_TESTS = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_MEASURABLE = (Kind.INT, Kind.DOUBLE, Kind.RATIO, Kind.MILLISECONDS, Kind.MEAN_MILLISECONDS, Kind.DATETIME)
_COUNT = Measure(MeasureOp.COUNT)
_NO_EMPTY_GROUPS = (
    "A group with no runs does not exist. Leave out groupBy, or widen the query and measure "
    "'count where StartedAt > now - 15m'."
)


@dataclass(frozen=True, slots=True)
class Rule:
    """A monitor at one instant, `now`."""

    definition: MonitorDefinition
    registry: Registry
    now: int
    query: AggregateQuery  # of the measure, and then of the group's size
    checked: CheckedAggregate
    unit: Unit
    test: str
    threshold: Value

    @classmethod
    def of(cls, definition: MonitorDefinition, registry: Registry, now: int) -> "Rule":
        """Each part is checked as it is added, so that a refusal names the part at fault."""
        definition.check_limits()
        entity = definition.subject.entity
        terms = Terms(entity, lambda: registry)
        query = AggregateQuery(entity, (), text=QueryText(definition.query or ""))
        with blaming("query"):
            if Checker(registry, entity).selection(query.where, query.text, now)[1]:
                raise InvalidQuery("A monitor's query is a filter. Leave out its ORDER BY.")
        with blaming("groupBy"):
            dimensions = tuple(terms.dimension(each, "groupBy").node for each in definition.group_by)
            query = replace(query, dimensions=dimensions)
            check_aggregate(Checker(registry, entity), query, now)
        with blaming("measure"):
            measure = terms.measure(definition.measure, "measure")
            query = replace(query, measures=(measure.node, _COUNT))
            checked = check_aggregate(Checker(registry, entity), query, now)
            if measure.kind not in _MEASURABLE:
                raise InvalidQuery("A monitor's measure must be a number or a time.")
        with blaming("condition"):
            parts = parts_of(_CONDITION, definition.condition, "condition", "'> 5%', '>= 10' or '> 5m'")
            bound = _as_value(threshold(parts, measure.kind, now))
            rule = cls(definition, registry, now, query, checked, Unit.of(measure.kind), parts["test"], bound)
            rule._refuse_the_impossible()
        return rule

    def _refuse_the_impossible(self) -> None:
        bound = cast(float, self.threshold.content)
        if self.unit is Unit.RATIO and not 0 <= bound <= 1:
            raise InvalidQuery("A ratio is from 0 to 1. Write it like '> 5%' or '> 0.05'.")
        measure, least, most = self.query.measures[0], 0, 1 if self.unit is Unit.RATIO else math.inf
        if measure.op not in (MeasureOp.COUNT, MeasureOp.COUNT_DISTINCT, MeasureOp.RATIO):
            return
        advice = "The measure never has such a value."
        if measure == _COUNT and self.definition.min_count:
            least, advice = self.definition.min_count, "Groups with fewer than minCount are passed over."
        elif measure == _COUNT and self.query.dimensions:
            least, advice = 1, _NO_EMPTY_GROUPS
        values = (min(max(least, each), most) for each in (bound - 1, bound, bound + 1, least + 1))
        if not any(_TESTS[self.test](value, bound) for value in values):
            raise InvalidQuery(f"This would never fire. {advice}")

    def judged(self, groups: Iterable[Group]) -> list[MonitorGroup]:
        """Those that meet the condition come first, and then the nearest to meeting it."""
        judged: list[MonitorGroup] = []
        for group in groups:
            value, size = group.values
            count = cast(int, size.content) if size else 0
            holds = value is not None and _TESTS[self.test](cast(Any, value.content), self.threshold.content)
            judged.append(
                MonitorGroup(group.keys, value, count, holds and count >= self.definition.min_count)
            )
        return sorted(judged, key=self._rank)

    def _rank(self, group: MonitorGroup) -> tuple[bool, bool, float]:
        if group.value is None:
            return True, True, 0
        excess = cast(float, group.value.content) - cast(float, self.threshold.content)
        distance = {">": -excess, "<": excess, "=": abs(excess), "!": -abs(excess)}[self.test[0]]
        return not group.meets_condition, group.count < self.definition.min_count, distance

    @property
    def is_about_absence(self) -> bool:
        """Whether missing data alone could meet the condition: too few runs, or runs that seem stuck."""
        return (
            not self.test.startswith(">")
            or isinstance(self.checked.measures[0].measure.subject, Age)
            or any(_tests_openness(*each) for each in self._leaves())
            or any(not is_lower for _, is_lower in self._time_bounds())
        )

    @property
    def reads_histories(self) -> bool:
        """Whether it needs steps or events, which a follower copies after the runs."""
        subjects = (leaf.subject for leaf, _ in self._leaves() if isinstance(leaf, Compare))
        return self.checked.entity is STEPS or any(
            isinstance(each, StepField | EventField) for each in subjects
        )

    @property
    def window(self) -> int | None:
        """The shortest time that it looks back, in microseconds."""
        return min((self.now - at for at, _ in self._time_bounds() if at < self.now), default=None)

    def _leaves(self) -> list[tuple[Filter, bool]]:
        filters = (self.checked.where, self.checked.measures[0].measure.where)
        return [leaf for each in filters if each is not None for leaf in leaves(each)]

    def _time_bounds(self) -> list[tuple[int, bool]]:
        """Each comes with whether it is a lower bound."""
        return [
            (operand.microseconds, (leaf.operator in (Operator.GT, Operator.GTE)) != negated)
            for leaf, negated in self._leaves()
            if isinstance(leaf, Compare)
            for operand in leaf.operands
            if isinstance(operand, Instant)
        ]


def _tests_openness(leaf: Filter, negated: bool) -> bool:
    """A run looks open, or lacks a step or an event, for as long as the news has not been stored."""
    match leaf:
        case Compare(Field.STATUS | StepField.STATUS, _, statuses) if not negated:
            return any(each in (*OPEN_STATUSES, *OPEN_STEP_STATUSES) for each in statuses)
        case Compare(subject):
            return negated and (
                subject in (Field.STATUS, Field.CLOSED_AT) or isinstance(subject, StepField | EventField)
            )
        case _:
            return leaf is (Flag.IS_TERMINAL if negated else Flag.IS_OPEN)


def _as_value(bound: float | Instant) -> Value:
    if isinstance(bound, Instant):
        return Value(AttributeType.DATETIME, stored(bound))
    return Value(AttributeType.INT if isinstance(bound, int) else AttributeType.DOUBLE, bound)
