"""The types of `aggregate` and `aggregateSteps`, and their translation into the query tree."""

from typing import Annotated

import strawberry

from ..core.aggregates import tree
from ..core.aggregates.tree import MeasureOp, TimeBucket
from ..core.errors import InvalidQuery
from ..core.query import Compare, Key, Not, Subject, conjuncts
from . import translate
from .attributes import Value
from .describe import argument, member, option
from .enums import Direction, Field, StepField
from .filters import Filter, FloatFilter, LongFilter, StepFilter, TimeFilter
from .paging import CURSOR, EDGES, NODES, QueryConnection

strawberry.enum(TimeBucket, description="A span of local time. Weeks start on Monday.")
strawberry.enum(
    MeasureOp,
    description="COUNT counts executions or steps, and RATIO is the share of the group that matches the "
    "measure's `where`. The others take a field or an attribute, and pass over missing values.",
)


@strawberry.input
class _Bucketed:
    bucket: TimeBucket | None = option(
        "For a time: group by the bucket, whose key is the instant that it starts."
    )
    time_zone: str | None = option("The IANA zone of the buckets. UTC by default.")
    fill_gaps: bool | None = option(
        "Add the empty buckets between the filter's bounds on this time, or else between the data's.",
        default=False,
    )


@strawberry.input(description="Something to group by: give either `field` or `attribute`.")
class Dimension(_Bucketed):
    field: Field | None = option("A built-in field.")
    attribute: str | None = option("A registered attribute. A keyword list gives a group for each member.")


@strawberry.input(description="Something to group steps by: give `field`, `executionField` or `attribute`.")
class StepDimension(_Bucketed):
    field: StepField | None = option("A field of the step.")
    execution_field: Field | None = option("A built-in field of its execution.")
    attribute: str | None = option(
        "A registered attribute of its execution. A keyword list gives a group for each member."
    )


@strawberry.input(description="Something to calculate for each group.")
class Measure:
    op: MeasureOp = strawberry.field(description="The calculation.")
    field: Field | None = option("The built-in field to calculate with.")
    attribute: str | None = option("The registered attribute to calculate with.")
    percentile: float | None = option("For PERCENTILE: 0 to 100. The result is exact, by nearest rank.")
    where: Filter | None = option("Only the group's executions that match take part.")
    query: str | None = option("The same in the text language. It applies as well as `where`.")


@strawberry.input(description="Something to calculate for each group of steps.")
class StepMeasure:
    op: MeasureOp = strawberry.field(description="The calculation.")
    field: StepField | None = option("The field to calculate with.")
    percentile: float | None = option("For PERCENTILE: 0 to 100. The result is exact, by nearest rank.")
    where: StepFilter | None = option("Only the group's steps that match take part.")
    query: str | None = option("The same in the text language. It applies as well as `where`.")


@strawberry.input(description="Keeps the groups whose measure passes every test given.")
class Having:
    measure: int = strawberry.field(description="The measure's index, from 0.")
    int_: LongFilter | None = option("Tests of a number, against integers.", name="int")
    double: FloatFilter | None = option("Tests of a number, against doubles.")
    datetime: TimeFilter | None = option("Tests of a time.")


@strawberry.input(description="One step of the order of groups: give either `measure` or `dimension`.")
class GroupOrder:
    measure: int | None = option("A measure's index, from 0.")
    dimension: int | None = option("A dimension's index, from 0.")
    direction: Direction | None = option("Which way to sort.", default=Direction.ASC)


@strawberry.type(description="The executions or steps that share a key in every dimension.")
class Group:
    keys: list[Value | None] = member("One for each dimension. Null for those that have no value.")
    values: list[Value | None] = member(
        "One for each measure. Null where there was nothing to calculate with."
    )
    estimated: list[int] = member(
        "The indexes of the values that are estimates, with a standard error of 0.8125%. Only a distinct "
        "count over several stores can be one, when its values outgrow the state budget. "
        "Unless this is selected, such a count is refused."
    )


@strawberry.type(description="A group, and its place in a list.")
class GroupEdge:
    cursor: str = member(CURSOR)
    node: Group = member("The group.")


@strawberry.type(description="A page of groups.")
class GroupConnection(QueryConnection):
    nodes: list[Group] = member(NODES)
    edges: list[GroupEdge] = member(EDGES)


GROUP_BY = argument("Up to 8. With none, there is one group.")
MEASURES = argument("Up to 16.")
Havings = Annotated[list[Having] | None, argument("Only the groups that pass all of these.")]
GroupOrders = Annotated[list[GroupOrder] | None, argument("By default and in ties, by the keys.")]


def dimension(given: Dimension) -> tree.Dimension:
    return _bucketed(translate.subject(given.field, given.attribute, "groupBy"), given)


def step_dimension(given: StepDimension) -> tree.Dimension:
    key = Key(given.attribute) if isinstance(given.attribute, str) else None
    named: list[Subject] = [each for each in (given.field, given.execution_field, key) if each]
    if len(named) != 1:
        raise InvalidQuery(
            "Each entry of groupBy needs one of field, executionField and attribute.", field="groupBy"
        )
    return _bucketed(named[0], given)


def _bucketed(subject: Subject, given: _Bucketed) -> tree.Dimension:
    zone = given.time_zone if isinstance(given.time_zone, str) else None
    return tree.Dimension(subject, given.bucket or None, zone, bool(given.fill_gaps))


def measure(given: Measure) -> tree.Measure:
    has_subject = given.field or isinstance(given.attribute, str)
    return tree.Measure(
        given.op,
        translate.subject(given.field, given.attribute, "measures") if has_subject else None,
        float(given.percentile) if isinstance(given.percentile, int | float) else None,
        translate.execution_filter(given.where) if given.where else None,
        translate.query_text(given.query or None),
    )


def step_measure(given: StepMeasure) -> tree.Measure:
    return tree.Measure(
        given.op,
        given.field or None,
        float(given.percentile) if isinstance(given.percentile, int | float) else None,
        translate.step_filter(given.where) if given.where else None,
        translate.query_text(given.query or None),
    )


def havings(given: Having) -> list[tree.Having]:
    found: list[tree.Having] = []
    for tests in filter(None, (given.int_, given.double, given.datetime)):
        # The tests are a filter's own; only their subject differs.
        for test in conjuncts(translate.comparisons(Key(f"measure {given.measure}"), tests)):
            if isinstance(comparison := test.part if isinstance(test, Not) else test, Compare):
                negated = isinstance(test, Not)
                found.append(tree.Having(given.measure, comparison.operator, comparison.operands, negated))
    if not found:
        raise InvalidQuery("Each entry of having needs a test, such as int: {gt: 10}.", field="having")
    return found


def group_order(given: GroupOrder) -> tree.GroupOrder:
    indexes = [index for index in (given.measure, given.dimension) if isinstance(index, int)]
    if len(indexes) != 1:
        raise InvalidQuery("Each entry of orderBy needs either measure or dimension.", field="orderBy")
    return tree.GroupOrder(indexes[0], isinstance(given.measure, int), given.direction is Direction.DESC)
