"""Compiles the shape of a list into its source, its condition and its total order."""

from typing import Any

import msgspec
import sqlalchemy as sa

from ...core.entities import EXECUTIONS, Entity, Relation
from ...core.fields import BuiltIn, Field, StepField
from ...core.paging import SortRule
from ...core.query import Compare, Filter, Key, Operator, Order, Related, base_of, conjuncts, id_tests
from ...core.values import STORED_CLASS, AttributeType
from ..connections.statements import Slot
from .compiler import Compiler, Condition, Expression
from .indexes import DRIVING_SIDE, has_index, in_side_table, names_executions, side_test
from .keyset import SortKey
from .plans import Target
from .storage import SORT_COLUMNS, SORTED_AS, STORAGE

_IDS = (Field.ID, Field.WORKFLOW_ID)
_DURATIONS = (Field.DURATION_MS, StepField.DURATION_MS)
_FEW_COLUMNS = 12


class Listing(msgspec.Struct, frozen=True):
    """A list without its values, and the choices made for it. Compiled statements are cached by this."""

    entity: Entity[object]
    shape: Filter
    orders: tuple[Order, ...]
    members: tuple[str, ...]
    relation: Relation | None  # set for a nested list
    is_backward: bool = False  # if so, `orders` are the reverse of the list's own
    # The part of the filter whose index drives the scan. None lets the database pick.
    driving: int | None = None
    by_execution: bool = False  # whether it reads the rows of one of the executions that the filter names


class Layout:
    """Building one is slow, so it is done only for a listing that has no cached statement."""

    def __init__(self, target: Target, listing: Listing) -> None:
        self._target, self._listing, self._storage = target, listing, STORAGE[listing.entity]
        self._compiler = Compiler(target.dialect, target.shard, self._storage.table)
        self._driving_table: sa.FromClause = self._storage.table
        self._where = self._conditions()
        self.sort = self._sort_keys()
        self.order = [
            target.dialect.sorted(value, rule.descending, rule.nullable) for value, rule in self.sort
        ]
        self._selected = [key.value for key in self.sort]
        self.places = [self._place(self._storage.columns[name]) for name in listing.members]
        entity, parts = listing.entity, conjuncts(listing.shape)
        by, descending = entity.default_order(listing.relation)
        is_default = listing.orders == (Order(by, descending),)
        # An unfiltered scan reads no more rows than it returns.
        is_in_order = is_default or listing.orders == (
            Order(by, not descending if listing.is_backward else True),
        )
        self.is_unfiltered = is_in_order and not (parts or self._storage.distinct)
        # If an index serves every part, finding nothing is quick.
        tests = [part for part in parts if isinstance(part, Compare) and part.subject is not by]
        only_compares = all(isinstance(part, Compare) for part in parts)
        seeks = (has_index(target.shard, entity, test) or any(id_tests(test)) for test in tests)
        # A search for part of an id seldom matches many rows. If it does, a few columns cost little to read.
        has_search = any(test.subject in _IDS and test.operator is Operator.CONTAINS for test in tests)
        self.is_search = has_search and len(listing.members) <= _FEW_COLUMNS
        first = listing.orders[0].subject
        is_time = isinstance(first, BuiltIn) and first.type is AttributeType.DATETIME
        self.has_few_ties = is_time or first in _DURATIONS
        self.can_seek = only_compares and all(seeks)
        # In the default order, neither a bound on that field nor a cursor changes which index is best.
        has_slots = any(isinstance(each, Slot) for test in tests for each in test.operands)
        is_settled = is_default and only_compares and not (has_slots or listing.relation)
        self.has_one_plan = is_settled and self._storage.default_index is not None
        self.best_index = self._storage.by_execution if listing.by_execution else None
        if self.has_one_plan and not parts:
            self.best_index = self._storage.default_index
        elif listing.relation is Relation.EXECUTION and listing.orders[0].subject is by:
            self.best_index = self._storage.nested_index

    def select(self, *columns: Expression) -> sa.Select[*tuple[Any, ...]]:
        return sa.select(*columns).select_from(self._compiler.source).where(*self._where)

    def rows(self) -> sa.Select[*tuple[Any, ...]]:
        """Selects the sort keys, and then the members that are not among them."""
        position = [key.value.label(f"sort_{index}") for index, key in enumerate(self.sort)]
        rows = self.select(*position, *self._selected[len(position) :])
        return rows.distinct() if self._storage.distinct else rows

    def order_of(self, rows: sa.FromClause) -> list[Expression]:
        """Puts the result of `rows` in order again, after a join."""
        return [
            self._target.dialect.sorted(value, rule.descending, rule.nullable)
            for value, (_, rule) in zip(rows.c, self.sort, strict=False)
        ]

    def _place(self, column: Expression) -> int:
        """Tells where the column is in `rows`, and adds it if it is missing."""
        if not any(each is column for each in self._selected):
            self._selected.append(column)
        return next(place for place, each in enumerate(self._selected) if each is column)

    def _conditions(self) -> list[Condition]:
        listing, dialect, shard = self._listing, self._target.dialect, self._target.shard
        conditions = [shard.owns(self._storage.table)]
        for index, part in enumerate(conjuncts(listing.shape)):
            if listing.by_execution and names_executions(part):
                continue
            if index == listing.driving and isinstance(part, Compare) and in_side_table(shard, part):
                self._driving_table, table = DRIVING_SIDE, self._storage.table
                self._compiler.source = DRIVING_SIDE.join(table, dialect.same_execution(DRIVING_SIDE, table))
                conditions.append(side_test(shard, part))
            elif index == listing.driving and isinstance(part, Related):
                conditions.append(self._compiler.in_executions(part.where))
            else:
                condition = self._compiler.condition(part)
                conditions.append(dialect.unindexed(condition) if self._competes(index, part) else condition)
        return conditions

    def _competes(self, index: int, part: Filter) -> bool:
        """Whether the part could make the database choose a worse index than the one we intend."""
        if self._listing.relation:
            return bool(self._storage.indexed)
        subject = SORTED_AS.get(part.subject, part.subject) if isinstance(part, Compare) else None
        is_bound = subject is self._listing.entity.order_by
        return self._listing.driving not in (None, index) and not is_bound

    def _sort_keys(self) -> list[SortKey]:
        """Ties go by the default field and then the key, in the last order's direction, as the indexes do."""
        entity, orders, relation = self._listing.entity, self._listing.orders, self._listing.relation
        descending = orders[-1].descending
        settled = [order.subject.column for order in orders if isinstance(order.subject, BuiltIn)]
        settled += [relation.value] if relation else []
        ties = [self._driving_table.c[name] for name in entity.key if name not in settled]
        by, _ = entity.default_order(relation)
        if ties and by.column not in settled and by.column not in entity.key:
            orders += (Order(by, descending),)
        keys = list(map(self._sort_key, orders))
        keys += [SortKey(column, SortRule(column.type.python_type, descending)) for column in ties]
        if self._is_sorted_afterwards():
            keys = [SortKey(self._target.dialect.unindexed(value), rule) for value, rule in keys]
        if len(self._target.namespaces) > 1:  # two namespaces may hold the same ids
            keys.append(SortKey(self._compiler.value(Field.NAMESPACE), SortRule(str, descending)))
        return keys

    def _sort_key(self, order: Order) -> SortKey:
        subject, base = order.subject, base_of(order.subject)
        copy = SORT_COLUMNS.get(subject)
        value = self._driving_table.c[copy] if copy else self._compiler.value(subject)
        type = (
            self._target.shard.registry.definitions[base.label].type if isinstance(base, Key) else base.type
        )
        nullable = not isinstance(subject, BuiltIn) or getattr(value, "nullable", False)
        return SortKey(value, SortRule(STORED_CLASS[type], order.descending, nullable))

    def _is_sorted_afterwards(self) -> bool:
        """Whether finding the few rows and sorting them beats walking an index that is in order."""
        listing, tests = self._listing, id_tests(self._listing.shape)
        if listing.entity is EXECUTIONS:  # one workflow's runs have an index in order of start
            return any(test.subject is Field.ID or len(test.operands) > 1 for test in tests)
        if listing.driving is not None and not isinstance(conjuncts(listing.shape)[listing.driving], Compare):
            return True
        return any(tests) and not (listing.relation or listing.by_execution)
