"""Rewrites a monitor's aggregate so that today's rows answer it as they stood at an earlier time.

A row keeps when it began and when it closed, so those are wound back. Its other members are today's.
"""

from dataclasses import replace

from msgspec import structs

from ..aggregates.tree import AggregateQuery, Measure
from ..entities import EVENTS, EXECUTIONS, STEPS, Entity, StepSortField
from ..errors import InvalidQuery
from ..fields import BuiltIn, EventField, Field, StepField
from ..model import Status
from ..query import EVERYTHING, Age, And, Compare, Filter, Flag, Instant, Not, Operator, Or, Related, all_of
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


def as_it_stood(rule: Rule) -> AggregateQuery:
    checked, now = rule.checked, rule.now
    if isinstance(checked.measures[0].measure.subject, Age):
        advice = "Count the old runs instead, with a query such as Age > 1h."
        raise InvalidQuery(f"A measure of Age cannot be tried against the past. {advice}", field="measure")
    measures = tuple(_measure(each.measure, now) for each in checked.measures)
    where = _rows(checked.entity, checked.where, now)
    return structs.replace(rule.query, measures=measures, where=where, text=None)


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
