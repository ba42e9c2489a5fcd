"""The input types that filter and order. `translate` turns them into the query tree."""

from collections.abc import Iterable
from typing import Annotated, Any

import strawberry

from ..core.fields import STORED_FIELDS, BuiltIn
from .describe import argument, option
from .enums import AttributeType, Direction, Field, Status, StepField, StepStatus
from .scalars import DateTime, Long

_EQ, _NE = "Equal to this.", "Present, and not equal to this."
_IN, _NOT_IN = "Equal to one of these.", "Present, and equal to none of these."
_LT, _LTE, _GT, _GTE = "Less than this.", "At most this.", "Greater than this.", "At least this."
_EXISTS = "Has a value, or has none."


@strawberry.input(description="Tests of text, which compares by code point. Every test given must hold.")
class TextFilter:
    eq: str | None = option(_EQ)
    ne: str | None = option(_NE)
    in_: list[str] | None = option(_IN, name="in")
    not_in: list[str] | None = option(_NOT_IN)
    contains: str | None = option("Holds this text. No character is a wildcard.")
    starts_with: str | None = option("Starts with this text.")
    ends_with: str | None = option("Ends with this text.")
    matches: str | None = option(
        "For a TEXT attribute: has each of these words, whatever their case or accents. "
        "Words joined by punctuation, such as node-7, must come in a row."
    )
    ignore_case: bool | None = option("Fold Unicode case on both sides. Accents still count.", default=False)
    exists: bool | None = option(_EXISTS)


@strawberry.input(description="Tests of a status. Every test given must hold.")
class StatusFilter:
    eq: Status | None = option(_EQ)
    ne: Status | None = option(_NE)
    in_: list[Status] | None = option(_IN, name="in")
    not_in: list[Status] | None = option(_NOT_IN)


@strawberry.input(description="Tests of a step's status. Every test given must hold.")
class StepStatusFilter:
    eq: StepStatus | None = option(_EQ)
    ne: StepStatus | None = option(_NE)
    in_: list[StepStatus] | None = option(_IN, name="in")
    not_in: list[StepStatus] | None = option(_NOT_IN)


@strawberry.input(description="Tests of a 64-bit integer. Every test given must hold.")
class LongFilter:
    eq: Long | None = option(_EQ)
    ne: Long | None = option(_NE)
    lt: Long | None = option(_LT)
    lte: Long | None = option(_LTE)
    gt: Long | None = option(_GT)
    gte: Long | None = option(_GTE)
    in_: list[Long] | None = option(_IN, name="in")
    not_in: list[Long] | None = option(_NOT_IN)
    exists: bool | None = option(_EXISTS)


@strawberry.input(description="Tests of a double. Every test given must hold.")
class FloatFilter:
    eq: float | None = option(_EQ)
    ne: float | None = option(_NE)
    lt: float | None = option(_LT)
    lte: float | None = option(_LTE)
    gt: float | None = option(_GT)
    gte: float | None = option(_GTE)
    in_: list[float] | None = option(_IN, name="in")
    not_in: list[float] | None = option(_NOT_IN)
    exists: bool | None = option(_EXISTS)


@strawberry.input(description="Tests of a time. Every test given must hold.")
class TimeFilter:
    eq: DateTime | None = option(_EQ)
    ne: DateTime | None = option(_NE)
    lt: DateTime | None = option("Before this.")
    lte: DateTime | None = option("At or before this.")
    gt: DateTime | None = option("After this.")
    gte: DateTime | None = option("At or after this.")
    in_: list[DateTime] | None = option(_IN, name="in")
    not_in: list[DateTime] | None = option(_NOT_IN)
    exists: bool | None = option(_EXISTS)


@strawberry.input(
    description="Tests of one attribute: use the member that suits its registered type. "
    "A stale or unparseable value matches no test, `exists: false` included."
)
class AttributeFilter:
    key: str = strawberry.field(description="The attribute's key. Case counts.")
    exists: bool | None = option(_EXISTS)
    text: TextFilter | None = option(
        "For KEYWORD and TEXT. On an unregistered key: equality with the raw text."
    )
    int_: LongFilter | None = option("For INT.", name="int")
    double: FloatFilter | None = option("For DOUBLE.")
    bool_: bool | None = option("For BOOL: equal to this.", name="bool")
    datetime: TimeFilter | None = option("For DATETIME.")
    contains_any: list[str] | None = option("For KEYWORD_LIST: has one of these members.")


def tests_of(fields: Iterable[BuiltIn]) -> Any:
    """A base class for an entity's filter, with a member for each of these fields."""
    by_type = {
        AttributeType.KEYWORD: TextFilter,
        AttributeType.INT: LongFilter,
        AttributeType.DATETIME: TimeFilter,
    }
    statuses: dict[BuiltIn, type] = {Field.STATUS: StatusFilter, StepField.STATUS: StepStatusFilter}
    types = {field: statuses.get(field, by_type[field.type]) for field in fields}
    members = {
        field.column: option(f"Tests of its `{field.graphql_name}`.", name=field.graphql_name)
        for field in types
    }
    members["__annotations__"] = {field.column: tests | None for field, tests in types.items()}
    return strawberry.input(type("FieldTests", (), members))


@strawberry.input(description="Tests of an event. Every member given must hold.")
class EventFilter:
    execution_id: str | None = option("Belongs to an execution with this id.")
    workflow_id: str | None = option("Belongs to the workflow with this id.")
    type: TextFilter | None = option("The event's type.")
    node_name: TextFilter | None = option("The step that it concerns.")
    node_status: TextFilter | None = option("That step's status.")
    at: TimeFilter | None = option("When it happened.")
    sequence: LongFilter | None = option("Its place in its execution's history.")


@strawberry.input(
    description="Tests of an execution. Every member given must hold. "
    "A comparison never matches a missing value, under `not` either."
)
class Filter(tests_of((*STORED_FIELDS, Field.AGE_MS))):
    and_: "list[Filter] | None" = option("All of these hold.", name="and")
    or_: "list[Filter] | None" = option("At least one of these holds.", name="or")
    not_: "Filter | None" = option("This does not hold.", name="not")
    is_terminal: bool | None = option("Has ended, or is open.")
    is_latest: bool | None = option("Is the newest execution of its workflow.")
    is_retried: bool | None = option("The next execution of its workflow has a higher `attempt`.")
    is_root: bool | None = option("Has no parent.")
    has_event: EventFilter | None = option("Has such an event. `not` finds the executions that have none.")
    has_step: "StepFilter | None" = option("Has such a step. `not` finds the executions that have none.")
    attribute: AttributeFilter | None = option("One attribute. Use `and` for several.")


@strawberry.input(
    description="Tests of a step. Every member given must hold. "
    "A comparison never matches a missing value, under `not` either."
)
class StepFilter(tests_of(StepField)):
    and_: "list[StepFilter] | None" = option("All of these hold.", name="and")
    or_: "list[StepFilter] | None" = option("At least one of these holds.", name="or")
    not_: "StepFilter | None" = option("This does not hold.", name="not")
    is_open: bool | None = option("Is SCHEDULED or RUNNING, or has ended.")
    execution: Filter | None = option("Tests of its execution.")


@strawberry.input(description="One step of an order: give either `field` or `attribute`.")
class Order:
    field: Field | None = option("A built-in field.")
    attribute: str | None = option("The key of a registered attribute that is not a list.")
    direction: Direction | None = option("Which way to sort.", default=Direction.ASC)


@strawberry.input(description="One field of an order of steps.")
class StepOrder:
    field: StepField = strawberry.field(description="The field to sort by.")
    direction: Direction | None = option("Which way to sort.", default=Direction.ASC)


Where = Annotated[Filter | None, argument("Only the executions that match.")]
OrderBy = Annotated[list[Order] | None, argument("By default, the newest start comes first.")]
StepsWhere = Annotated[StepFilter | None, argument("Only the steps that match.")]
EventsWhere = Annotated[EventFilter | None, argument("Only the events that match.")]
EventsDirection = Annotated[Direction | None, argument("ASC gives the earliest first.")]
