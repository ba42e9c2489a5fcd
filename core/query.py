"""The query tree. Every surface translates into it, and only the checker's output is compiled."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from enum import Enum, StrEnum, auto
from operator import ge, gt, le, lt
from typing import Any, Generic

import msgspec

from .entities import EXECUTIONS, Entity, Row
from .fields import BuiltIn, Field
from .paging import Paging


class Key(msgspec.Struct, frozen=True):
    """An attribute, by its key."""

    label: str


class Truncated(msgspec.Struct, frozen=True):
    """A time that is rounded down to a multiple of so many microseconds."""

    time: BuiltIn | Key
    unit: int

    @property
    def label(self) -> str:
        return self.time.label


class Age(msgspec.Struct, frozen=True):
    """What the checker makes of an `AGE_MS` field, once `now` is known."""

    field: BuiltIn
    now: int

    @property
    def label(self) -> str:
        return self.field.label


Subject = BuiltIn | Key | Truncated | Age


def base_of(subject: Subject) -> BuiltIn | Key:
    if isinstance(subject, Age):
        return subject.field
    return subject.time if isinstance(subject, Truncated) else subject


class Instant(msgspec.Struct, frozen=True):
    """A time as an operand, which the checker must be able to tell from an integer."""

    microseconds: int


Operand = str | int | float | bool | Instant


def stored(operand: Operand) -> str | int | float:
    """The operand in the form that values are stored in."""
    if isinstance(operand, Instant):
        return operand.microseconds
    return int(operand) if isinstance(operand, bool) else operand


class Operator(StrEnum):
    IN = "equality"
    LT = "<"
    LTE = "<="
    GT = ">"
    GTE = ">="
    CONTAINS = "contains"
    STARTS_WITH = "starts with"
    ENDS_WITH = "ends with"
    MATCHES = "matches"  # every whitespace-separated term of the operand occurs as whole words
    CONTAINS_ANY = "contains any"
    HAS_MEMBERS = "has members"
    EXISTS = "exists"


ORDERINGS: dict[Operator, Callable[[Any, Any], Any]] = {
    Operator.LT: lt,
    Operator.LTE: le,
    Operator.GT: gt,
    Operator.GTE: ge,
}


@dataclass(frozen=True, slots=True)
class Compare:
    """Neither this nor its negation matches a missing value, except that not-EXISTS does."""

    subject: Subject
    operator: Operator
    operands: tuple[Operand, ...] = ()
    ignore_case: bool = False
    position: int | None = field(default=None, compare=False, repr=False)  # in a query's text
    # Its negation does match a missing value. The text parser sets this; the checker expands it.
    is_false_if_missing: bool = False


class Flag(Enum):
    """A property that every execution, or every step, either has or lacks."""

    IS_TERMINAL = auto()
    IS_LATEST = auto()
    IS_RETRIED = auto()
    IS_ROOT = auto()
    IS_OPEN = auto()  # of a step


class Related(msgspec.Struct, frozen=True):
    """Some row of the other entity matches, and belongs to the same execution (or is that execution)."""

    entity: Entity[object]
    where: "Filter"


class WritesAttribute(msgspec.Struct, frozen=True):
    """In a filter of events: the event sets or unsets this attribute, or any."""

    key: str | None = None


class And(msgspec.Struct, frozen=True):
    parts: tuple["Filter", ...]


class Or(msgspec.Struct, frozen=True):
    parts: tuple["Filter", ...]


class Not(msgspec.Struct, frozen=True):
    part: "Filter"


Filter = Compare | Flag | Related | WritesAttribute | And | Or | Not
EVERYTHING = And(())


def all_of(*parts: Filter) -> Filter:
    kept = tuple(part for part in parts if part != EVERYTHING)
    return kept[0] if len(kept) == 1 else And(kept)


def conjuncts(where: Filter) -> tuple[Filter, ...]:
    """The parts that must all hold."""
    return (
        tuple(each for part in where.parts for each in conjuncts(part))
        if isinstance(where, And)
        else (where,)
    )


def leaves(where: Filter, negated: bool = False) -> Iterator[tuple[Filter, bool]]:
    """Every test in the filter, and whether it is negated."""
    match where:
        case And(parts) | Or(parts):
            for part in parts:
                yield from leaves(part, negated)
        case Not(inner) | Related(_, inner):
            yield from leaves(inner, negated != isinstance(where, Not))
        case _:
            yield where, negated


def id_tests(where: Filter) -> Iterator[Compare]:
    """The tests that confine a filter to given execution ids or workflow ids."""
    for part in conjuncts(where):
        match part:
            case Compare(Field.ID | Field.WORKFLOW_ID, Operator.IN, ignore_case=False):
                yield part
            case Related(entity, inner) if entity is EXECUTIONS:
                yield from id_tests(inner)
            case _:
                pass


def equals(subject: Subject, *operands: Operand) -> Compare:
    return Compare(subject, Operator.IN, operands)


@dataclass(frozen=True, slots=True)
class Order:
    """Missing values come first ascending and last descending."""

    subject: Subject
    descending: bool = False
    position: int | None = field(default=None, compare=False, repr=False)  # in a query's text


def reversed_orders(orders: tuple[Order, ...]) -> tuple[Order, ...]:
    return tuple(replace(order, descending=not order.descending) for order in orders)


LATEST_FIRST = tuple(Order(by, descending=True) for by in (Field.STARTED_AT, Field.RUN_NUMBER, Field.ID))


class Dialect(Enum):
    STRICT = auto()  # Durable Workflow's
    FULL = auto()


class QueryText(msgspec.Struct, frozen=True):
    """Parsed only with the registry at hand: what a literal means depends on its subject's type."""

    text: str
    dialect: Dialect = Dialect.FULL


@dataclass(frozen=True, slots=True)
class ListQuery(Generic[Row]):
    entity: Entity[Row]
    where: Filter = EVERYTHING
    order: tuple[Order, ...] = ()  # empty for the entity's default order
    first: int = 50
    after: str | None = None
    text: QueryText | None = None  # applies as well as `where`
    # The members of each row that the caller will read. The others come back as None.
    reads: frozenset[str] | None = None
    before: str | None = None
    last: int | None = None  # keeps only so many rows at the end of the page
    is_backward: bool = False  # if so, `first` is not used, and `last` counts from the end of the whole range
    # The reader keeps its checks and plans here, for a caller that runs this same object again.
    prepared: dict[Hashable, Any] = field(
        default_factory=dict[Hashable, Any], init=False, compare=False, repr=False
    )

    def paging(self) -> Paging:
        return Paging.of(None if self.is_backward else self.first, self.after, self.last, self.before)
