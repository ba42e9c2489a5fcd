"""Checks a query and lays it out as a listing of executions, events or workflows."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from ..core.attributes import Definition
from ..core.check import Checker
from ..core.model import Event, Execution, Status, Workflow
from ..core.query import (
    NEWEST_FIRST,
    And,
    Compare,
    EventQuery,
    ExecutionQuery,
    Field,
    Filter,
    Key,
    Operator,
    Order,
)
from .compiler import Compiler, Condition, alias, stored
from .keyset import Listing, SortKey
from .namespaces import Namespace
from .runner import Transaction
from .slots import PYTHON_CLASS, column_name, in_pool
from .tables import attribute_values, events, executions

EXECUTION_COLUMNS = [
    executions.c.execution_key,
    *(executions.c[name] for name in Execution.__struct_fields__[3:]),
]
_EVENT_COLUMNS = [events.c[name] for name in Event.__struct_fields__[1:]]
_STATUS_AT = EXECUTION_COLUMNS.index(executions.c.status)
_STATUSES = {status.value: status for status in Status}

_LEADING_SIDE = alias(attribute_values, "leading")
# Following this many side-table rows to their executions takes a few milliseconds.
_RARE = 2_000


def build_execution(namespace: Namespace, row: Sequence[Any]) -> Execution:
    values = list(row)
    values[_STATUS_AT] = _STATUSES[values[_STATUS_AT]]
    return Execution(namespace.name, namespace.registry, *values)


def _identity(kind: str, namespace: Namespace, checker: Checker, *query: object) -> object:
    versions = sorted((definition.key, definition.version) for definition in checker.used.values())
    return kind, namespace.name, versions, query


async def list_executions(
    transaction: Transaction, namespace: Namespace, query: ExecutionQuery, nested: bool = False
) -> Listing[Execution]:
    checker = Checker(namespace.registry)
    where, orders = checker.filter(query.where), checker.orders(query.order or NEWEST_FIRST)
    identity = _identity("executions", namespace, checker, where, orders)

    compiler = Compiler(transaction.dialect, namespace, executions)
    parts = list(where.parts if isinstance(where, And) else [where])
    conditions = [namespace.owns(executions)]
    indexed: sa.FromClause = executions
    if not nested and (lead := await _leading_side_test(transaction, namespace, parts)):
        # The side table's index is in start order too, so a page can be read straight off it.
        part, definition, test = lead
        parts.remove(part)
        indexed = _LEADING_SIDE
        compiler.source = indexed.join(executions, compiler.holds(indexed, definition))
        conditions.append(test)
    conditions += map(compiler.condition, parts)
    sort = _sort_keys(compiler, checker, indexed, orders)
    return Listing(
        identity,
        compiler.source,
        sa.and_(*conditions),
        sort,
        EXECUTION_COLUMNS,
        lambda row: build_execution(namespace, row),
    )


def _sort_keys(
    compiler: Compiler, checker: Checker, indexed: sa.FromClause, orders: Sequence[Order]
) -> list[SortKey]:
    """Ties go by start and then by key, in the direction of the last order, as the indexes do."""
    descending = orders[-1].descending
    if all(order.subject is not Field.STARTED_AT for order in orders):
        orders = [*orders, Order(Field.STARTED_AT, descending)]
    keys: list[SortKey] = []
    for order in orders:
        if order.subject is not Field.NAMESPACE:
            value = (
                indexed.c.start_order if order.subject is Field.STARTED_AT else compiler.value(order.subject)
            )
            kind = PYTHON_CLASS[checker.registered_type(order.subject, "sort by")]
            keys.append(SortKey(value, kind, order.descending, getattr(value, "nullable", True)))
    return [*keys, SortKey(indexed.c.execution_key, bytes, descending)]


async def _leading_side_test(
    transaction: Transaction, namespace: Namespace, parts: Sequence[Filter]
) -> tuple[Filter, Definition, Condition] | None:
    """An equality on a side-table attribute to start from: the only equality, or else a rare one."""
    equalities = [
        part
        for part in parts
        if isinstance(part, Compare)
        and part.operator in (Operator.IN, Operator.CONTAINS_ANY)
        and not part.ignore_case
    ]
    side = _LEADING_SIDE
    for part in equalities:
        definition = (
            namespace.registry.definitions.get(part.subject.label) if isinstance(part.subject, Key) else None
        )
        if definition is None or in_pool(definition) or len(part.operands) != 1:
            continue
        equal = side.c[column_name(definition)] == stored(part.operands[0])
        test = namespace.owns(side) & (side.c.slot == definition.slot) & equal
        one_too_many = sa.select(side.c.slot).where(test).offset(_RARE).limit(1)
        if len(equalities) == 1 or await transaction.scalar(one_too_many) is None:
            return part, definition, test
    return None


def list_events(
    transaction: Transaction, namespace: Namespace, query: EventQuery, nested: bool = False
) -> Listing[Event]:
    checker = Checker(namespace.registry)
    where = checker.filter(query.where)
    by = [("sequence", int)] if nested else [("id", int), ("execution_key", bytes), ("sequence", int)]
    return Listing(
        _identity("events", namespace, checker, where, query.descending),
        events,
        namespace.owns(events) & Compiler(transaction.dialect, namespace, events).condition(where),
        [SortKey(events.c[name], kind, query.descending) for name, kind in by],
        _EVENT_COLUMNS,
        lambda row: Event(namespace.name, *row),
    )


def list_workflows(namespace: Namespace) -> Listing[Workflow]:
    return Listing(
        ("workflows", namespace.name),
        executions,
        namespace.owns(executions),
        [SortKey(executions.c.workflow_id, str)],
        [],
        lambda row: Workflow(namespace.name, row[0]),
        distinct=True,
    )
