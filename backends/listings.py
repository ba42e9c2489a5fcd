"""Checks a query and lays it out as a listing of executions, events or workflows."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from ..core.attributes import Definition
from ..core.check import Checker
from ..core.errors import InvalidQuery
from ..core.model import Event, Execution, Status, Workflow
from ..core.paging import Step, fingerprint
from ..core.query import (
    EVERYTHING,
    NEWEST_FIRST,
    Compare,
    EventQuery,
    ExecutionQuery,
    Field,
    Filter,
    Key,
    Operator,
    Order,
    conjuncts,
    stored,
)
from ..core.values import STORED_CLASS
from .compiler import Compiler, Condition, alias
from .keyset import Listing, SortKey
from .namespaces import Namespace
from .slots import column_name, in_pool
from .tables import attribute_values, events, executions
from .transaction import Transaction

EXECUTION_COLUMNS = [
    executions.c.execution_key,
    *(executions.c[name] for name in Execution.__struct_fields__[3:]),
]
EVENT_COLUMNS = [events.c[name] for name in Event.__struct_fields__[1:]]
_STATUS_AT = EXECUTION_COLUMNS.index(executions.c.status)
_STATUSES = {status.value: status for status in Status}

_LEADING_SIDE = alias(attribute_values, "leading")
# Following this many side-table rows to their executions takes a few milliseconds.
_RARE = 2_000


def build_execution(namespace: Namespace, row: Sequence[Any]) -> Execution:
    values = list(row)
    values[_STATUS_AT] = _STATUSES[values[_STATUS_AT]]
    return Execution(namespace.name, namespace.registry, *values)


def identity_of(names: Sequence[str], checker: Checker, *query: object) -> bytes:
    """What a cursor is bound to. Namespaces count versions apart, so across several only types count."""
    used = sorted(
        (each.key, each.type, each.version if len(names) == 1 else 0) for each in checker.used.values()
    )
    return fingerprint(tuple(names), used, query)


async def list_executions(
    transaction: Transaction,
    namespace: Namespace,
    names: Sequence[str],
    query: ExecutionQuery,
    now: int,
    nested: bool = False,
) -> Listing[Execution]:
    """`names` are all the namespaces that the answer spans."""
    checker = Checker(namespace.registry)
    where, text_order = checker.selection(query.where, query.text, now)
    if query.order and text_order:
        raise InvalidQuery("Give either orderBy or an ORDER BY in the query, not both.", field="orderBy")
    orders = checker.orders(query.order or text_order or NEWEST_FIRST)

    compiler = Compiler(transaction.dialect, namespace, executions)
    parts = list(conjuncts(where))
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
    if len(names) > 1:  # two namespaces may hold the same ids
        sort.append(SortKey(compiler.value(Field.NAMESPACE), Step(str, orders[-1].descending)))
    return Listing(
        identity_of(names, checker, "executions", where, orders),
        compiler.source,
        sa.and_(*conditions),
        sort,
        EXECUTION_COLUMNS,
        lambda row: build_execution(namespace, row),
        attributes_used=sorted(checker.used),
        unfiltered=where == EVERYTHING and orders == NEWEST_FIRST,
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
        value = indexed.c.start_order if order.subject is Field.STARTED_AT else compiler.value(order.subject)
        kind = STORED_CLASS[checker.registered_type(order.subject, "sort by")]
        nullable = isinstance(order.subject, Key) or getattr(value, "nullable", False)
        keys.append(SortKey(value, Step(kind, order.descending, nullable)))
    return [*keys, SortKey(indexed.c.execution_key, Step(bytes, descending))]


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
        identity_of([namespace.name], checker, "events", where, query.descending),
        events,
        namespace.owns(events) & Compiler(transaction.dialect, namespace, events).condition(where),
        [SortKey(events.c[name], Step(kind, query.descending)) for name, kind in by],
        EVENT_COLUMNS,
        lambda row: Event(namespace.name, *row),
        unfiltered=where == EVERYTHING,
    )


def list_workflows(namespace: Namespace) -> Listing[Workflow]:
    return Listing(
        fingerprint(namespace.name, "workflows"),
        executions,
        namespace.owns(executions),
        [SortKey(executions.c.workflow_id, Step(str))],
        [],
        lambda row: Workflow(namespace.name, row[0]),
        distinct=True,
    )
