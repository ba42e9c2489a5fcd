"""Turns GraphQL inputs into the query tree. The checker, not this, decides what is valid."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from enum import Enum
from typing import Any, TypeVar, cast

from strawberry import UNSET

from ..core import query as tree
from ..core.entities import EVENTS, EXECUTIONS, STEPS, Row
from ..core.errors import InvalidQuery
from ..core.fields import EventField, Field, StepField
from ..core.model import Event, Execution, Step
from ..core.query import Compare, Flag, Instant, Key, Not, Operand, Operator, Subject, all_of
from . import filters
from .describe import Default, given
from .enums import Direction

Input = TypeVar("Input")

_TRANSLATION = "translation"
# Each test's operator, and whether the test is its negation.
_TESTS = {
    "eq": (Operator.IN, False),
    "ne": (Operator.IN, True),
    "in_": (Operator.IN, False),
    "not_in": (Operator.IN, True),
    "lt": (Operator.LT, False),
    "lte": (Operator.LTE, False),
    "gt": (Operator.GT, False),
    "gte": (Operator.GTE, False),
    "contains": (Operator.CONTAINS, False),
    "starts_with": (Operator.STARTS_WITH, False),
    "ends_with": (Operator.ENDS_WITH, False),
    "matches": (Operator.MATCHES, False),
    "bool_": (Operator.IN, False),
    "contains_any": (Operator.CONTAINS_ANY, False),
}


def execution_query(
    where: filters.Filter | None,
    order_by: list[filters.Order] | None,
    first: int | None,
    after: str | None,
    text: str | None = None,
) -> tree.ListQuery[Execution]:
    orders = tuple(
        tree.Order(subject(order.field, order.attribute, "orderBy"), order.direction is Direction.DESC)
        for order in order_by or ()
    )
    return tree.ListQuery(
        EXECUTIONS, execution_filter(where), orders, given(first, 50), after, query_text(text)
    )


def step_query(
    where: filters.StepFilter | None,
    order_by: list[filters.StepOrder] | None,
    first: int,
    after: str | None,
    text: str | None = None,
) -> tree.ListQuery[Step]:
    orders = tuple(tree.Order(order.field, order.direction is Direction.DESC) for order in order_by or ())
    return tree.ListQuery(STEPS, step_filter(where), orders, first, after, query_text(text))


def paged(
    query: tree.ListQuery[Row], first: int | None, last: int | None, before: str | None
) -> tree.ListQuery[Row]:
    if last is None and before is None:
        return query
    is_backward = last is not None and (first is None or isinstance(first, Default))
    return replace(query, last=last, before=before, is_backward=is_backward)


def query_text(text: str | None) -> tree.QueryText | None:
    return None if text is None else tree.QueryText(text)


def event_query(
    where: filters.EventFilter | None,
    direction: Direction | None,
    first: int | None,
    after: str | None,
    by: EventField = EventField.ID,
) -> tree.ListQuery[Event]:
    order = (tree.Order(by, descending=True),) if direction is Direction.DESC else ()
    return tree.ListQuery(EVENTS, _event_filter(where), order, given(first, 100), after)


def subject(field: Field | None, attribute: str | None, argument: str) -> Field | Key:
    if isinstance(field, Field) == isinstance(attribute, str):
        raise InvalidQuery(f"Each entry of {argument} needs either field or attribute.", field=argument)
    return field or Key(attribute or "")


def _once(translate: Callable[[Input | None], tree.Filter]) -> Callable[[Input | None], tree.Filter]:
    """A nested field is given the same input for each of its parents, so the input keeps its translation."""

    def translated(where: Input | None) -> tree.Filter:
        if not where:
            return tree.EVERYTHING
        members = vars(where)
        if _TRANSLATION not in members:
            members[_TRANSLATION] = translate(where)
        return members[_TRANSLATION]

    return translated


@_once
def execution_filter(where: filters.Filter | None) -> tree.Filter:
    return all_of(*(_execution_test(name, value) for name, value in _members(where)))


def _execution_test(name: str, value: Any) -> tree.Filter:
    match name:
        case "and_":
            return all_of(*map(execution_filter, value))
        case "or_":
            return tree.Or(tuple(map(execution_filter, value)))
        case "not_":
            return Not(execution_filter(value))
        case "has_event":
            return tree.Related(EVENTS, _event_filter(value))
        case "has_step":
            return tree.Related(STEPS, step_filter(value))
        case "attribute":
            return _attribute_filter(value)
        case "is_terminal" | "is_latest" | "is_retried" | "is_root":
            return Flag[name.upper()] if value else Not(Flag[name.upper()])
        case _:
            return comparisons(Field[name.upper()], value)


@_once
def step_filter(where: filters.StepFilter | None) -> tree.Filter:
    return all_of(*(_step_test(name, value) for name, value in _members(where)))


def _step_test(name: str, value: Any) -> tree.Filter:
    match name:
        case "and_":
            return all_of(*map(step_filter, value))
        case "or_":
            return tree.Or(tuple(map(step_filter, value)))
        case "not_":
            return Not(step_filter(value))
        case "execution":
            return tree.Related(EXECUTIONS, execution_filter(value))
        case "is_open":
            return Flag.IS_OPEN if value else Not(Flag.IS_OPEN)
        case _:
            return comparisons(StepField[name.upper()], value)


@_once
def _event_filter(where: filters.EventFilter | None) -> tree.Filter:
    members = dict(_members(where))
    ids = {"execution_id": Field.ID, "workflow_id": Field.WORKFLOW_ID}
    owner = [tree.equals(field, members.pop(name)) for name, field in ids.items() if name in members]
    tests = [comparisons(EventField[name.upper()], value) for name, value in members.items()]
    return all_of(*tests, *([tree.Related(EXECUTIONS, all_of(*owner))] if owner else []))


def _attribute_filter(where: filters.AttributeFilter) -> tree.Filter:
    key = Key(where.key)
    tests = [
        comparisons(key, value) if name in ("text", "int_", "double", "datetime") else _test(key, name, value)
        for name, value in _members(where)
        if name != "key"
    ]
    if not tests:
        raise InvalidQuery(
            "An attribute filter needs a test beside its key, such as exists: true.", field=where.key
        )
    return all_of(*tests)


def comparisons(subject: Subject, tests: object) -> tree.Filter:
    members = dict(_members(tests))
    ignore_case = members.pop("ignore_case", False)
    if not members and any(value is None for value in vars(tests).values()):
        # Dropping the test would silently match everything.
        raise InvalidQuery(
            "A test was given null. Use exists: false to find missing values, or leave the test out.",
            field=subject.label,
        )
    is_time = isinstance(tests, filters.TimeFilter)
    return all_of(*(_test(subject, name, value, ignore_case, is_time) for name, value in members.items()))


def _test(
    subject: Subject, name: str, value: Any, ignore_case: bool = False, is_time: bool = False
) -> tree.Filter:
    if name == "exists":
        comparison, negated = Compare(subject, Operator.EXISTS), not value
    else:
        operator, negated = _TESTS[name]
        values = cast(list[Any], value) if isinstance(value, list) else [value]
        operands = tuple(Instant(each) if is_time else _plain(each) for each in values)
        comparison = Compare(subject, operator, operands, ignore_case)
    return Not(comparison) if negated else comparison


def _plain(value: Operand) -> Operand:
    return value.value if isinstance(value, Enum) else value


def _members(given_input: object) -> Iterator[tuple[str, Any]]:
    members: dict[str, Any] = vars(given_input) if given_input else {}
    return ((name, value) for name, value in members.items() if value is not None and value is not UNSET)
