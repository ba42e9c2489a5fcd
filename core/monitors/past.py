"""Rewrites a monitor's aggregate so that today's rows answer it as they stood at an earlier time.

A row keeps when it began and when it closed, so those are wound back. Its other members are today's.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import cast

from msgspec import structs

from ..ages import AGES
from ..aggregates.tree import AggregateQuery, Group, Measure, MeasureOp
from ..entities import EVENTS, EXECUTIONS, STEPS, Entity, StepSortField
from ..errors import InvalidQuery
from ..fields import BuiltIn, EventField, Field, StepField
from ..model import Status
from ..query import EVERYTHING, Age, And, Compare, Filter, Flag, Instant, Not, Operator, Or, Related, all_of
from ..values import AttributeType, Value
from .rule import Rule

_BEGAN: dict[Entity[object], BuiltIn] = {
    EXECUTIONS: Field.STARTED_AT,
    STEPS: StepSortField.FIRST_AT,
    EVENTS: EventField.AT,
}
# Each of these got its present value at the time beside it.
_SET_AT: dict[object, BuiltIn] = {
    **dict.fromkeys(
        (Field.CLOSED_AT, Field.DURATION_MS, Field.ERROR_TYPE, Field.STATUS, Flag.IS_TERMINAL),
        Field.CLOSED_AT,
    ),
    **dict.fromkeys(
        (StepField.CLOSED_AT, StepField.DURATION_MS, StepField.ERROR_TYPE, StepField.STATUS, Flag.IS_OPEN),
        StepField.CLOSED_AT,
    ),
    **dict.fromkeys((StepField.STARTED_AT, StepField.WAIT_MS), StepField.STARTED_AT),
}
_OPPOSITES = {MeasureOp.MAX: MeasureOp.MIN, MeasureOp.MIN: MeasureOp.MAX}


def as_it_stood(rule: Rule) -> AggregateQuery:
    checked, now = rule.checked, rule.now
    measure, size = (each.measure for each in checked.measures)
    age = measure.subject
    measures = (
        (*_age_starts(measure, age, now), size) if isinstance(age, Age) else (_measure(measure, now), size)
    )
    where = _rows(checked.entity, checked.where, now)
    return replace(rule.query, measures=measures, where=where, text=None)


def groups_as_they_stood(rule: Rule, groups: Iterable[Group]) -> Iterable[Group]:
    """Takes the answer to `as_it_stood`, which has the times that ages count from in place of an age."""
    measure = rule.checked.measures[0].measure

    def with_age(group: Group) -> Group:
        *starts, size = group.values
        ages = [(rule.now - cast(int, each.content)) // 1_000 for each in starts if each]
        age = (max if measure.op is MeasureOp.MAX else min)(ages, default=None)
        return structs.replace(group, values=(None if age is None else Value(AttributeType.INT, age), size))

    return map(with_age, groups) if isinstance(measure.subject, Age) else groups


def _age_starts(measure: Measure, age: Age, now: int) -> list[Measure]:
    """The greatest age is that of the earliest start. A step starts when it is scheduled, if it was."""
    if measure.op not in _OPPOSITES:
        advice = "Use max:Age, or count the old runs with a query such as Age > 1h."
        raise InvalidQuery(f"This measure of Age cannot be tried against the past. {advice}", field="measure")
    since, is_open = AGES[age.field]
    had_age = all_of(is_open, Compare(since, Operator.LTE, (Instant(now),)), measure.where or EVERYTHING)
    op, where = _OPPOSITES[measure.op], _filter(had_age, now)
    if since is not StepSortField.FIRST_AT:
        return [Measure(op, since, where=where)]
    unscheduled = all_of(where, Not(Compare(StepField.SCHEDULED_AT, Operator.EXISTS)))
    return [
        Measure(op, StepField.SCHEDULED_AT, where=where),
        Measure(op, StepField.STARTED_AT, where=unscheduled),
    ]


def _measure(measure: Measure, now: int) -> Measure:
    tests = [] if measure.where is None else [_filter(measure.where, now)]
    if time := _SET_AT.get(measure.subject):
        tests.append(_not_after(time, now))
    return replace(measure, where=all_of(*tests)) if tests else measure


def _rows(entity: Entity[object], where: Filter, now: int) -> Filter:
    return all_of(_filter(where, now), _not_after(_BEGAN[entity], now))


def _filter(node: Filter, now: int) -> Filter:
    """A checked filter has negations only at its leaves."""
    match node:
        case And(parts) | Or(parts):
            return type(node)(tuple(_filter(part, now) for part in parts)) if node != EVERYTHING else node
        case Related(entity, where):
            return Related(entity, _rows(entity, where, now))
        case Not(Related() as related):
            return Not(_filter(related, now))
        case _:
            leaf = node.part if isinstance(node, Not) else node
            time = _SET_AT.get(leaf.subject if isinstance(leaf, Compare) else leaf)
            if time is None:
                return node
            unchanged, later = And((node, _not_after(time, now))), Compare(time, Operator.GT, (Instant(now),))
            return Or((unchanged, later)) if _held_while_open(leaf, node is not leaf) else unchanged


def _held_while_open(leaf: Filter, negated: bool) -> bool:
    match leaf:
        case Compare(Field.STATUS | StepField.STATUS, Operator.IN, statuses):
            return (Status.RUNNING.value in statuses) != negated
        case Compare(subject, Operator.EXISTS):
            return (subject in (Field.STATUS, StepField.STATUS)) != negated
        case Compare():  # neither a test nor its negation matches a missing value
            return False
        case _:
            return (leaf is Flag.IS_OPEN) != negated


def _not_after(time: BuiltIn, now: int) -> Filter:
    return Or((Compare(time, Operator.LTE, (Instant(now),)), Not(Compare(time, Operator.EXISTS))))
