"""The one SQL compiler: turns a checked filter into a condition, and a subject into a value."""

import sys
from functools import cache, partial
from itertools import count
from typing import Any

import sqlalchemy as sa

from ...core.ages import AGES
from ...core.attributes import Definition, value_marker, write_marker
from ...core.entities import EXECUTIONS, Entity
from ...core.fields import BuiltIn, StepField
from ...core.instants import EARLIEST
from ...core.limits import MAX_VALUE_BYTES
from ...core.model import OPEN_STATUSES, OPEN_STEP_STATUSES, TERMINAL_STATUSES, StepStatus
from ...core.query import (
    ORDERINGS,
    Age,
    And,
    Compare,
    Filter,
    Flag,
    Key,
    Not,
    Operator,
    Or,
    Related,
    Subject,
    Truncated,
    WritesAttribute,
    base_of,
    id_tests,
)
from ...core.values import AttributeType
from ...core.words import pack_words
from ..connections.statements import parameter, parameter_list
from ..dialects.sql import SqlDialect
from ..sharding.stored_shard import StoredShard
from ..tables import NO_START, attribute_values, executions
from ..tables.slots import EMPTY_SLOT, column_name, in_pool, is_empty_list, members_of, wide_column
from .siblings import is_latest, is_retried
from .storage import SORT_COLUMNS, SORTED_AS, STORAGE

Condition = sa.ColumnElement[bool]
Expression = sa.ColumnElement[Any]

# PostgreSQL makes a join of each EXISTS under AND. It planned 8 in 20 ms, 64 in 0.4 s, and 256 not in 30 s.
_MOST_SEMI_JOINS = 8


@cache
def alias(table: sa.Table, suffix: int | str) -> sa.FromClause:
    """Cached, because an alias of a wide table is slow to build."""
    return table.alias(f"{table.name}_{suffix}")


def number(value: float) -> Expression:
    """The number is written into the SQL, because a statement can have only so many parameters."""
    if isinstance(value, float):
        return sa.literal_column(f"({value:.17e})", sa.Double)
    return sa.literal_column(f"({value:d})", sa.BigInteger)


class Compiler:
    """Compiles against one entity's table. A subquery gets a compiler of its own."""

    def __init__(self, dialect: SqlDialect, shard: StoredShard, table: sa.FromClause, depth: int = 0) -> None:
        self.dialect = dialect
        self.shard = shard
        self.table = table
        self.source = table  # grows by a join for each side-table attribute that `value` is asked for
        self._depth = depth
        self._joined: dict[tuple[str, bool], Expression] = {}
        self._subqueries = count(1)

    def condition(self, node: Filter, negated: bool = False) -> Condition:
        match node:
            case And(parts):
                return sa.and_(sa.true(), *map(self.condition, parts))
            case Or(parts):
                return sa.or_(sa.false(), *map(self.condition, parts))
            case Not(part):
                return self.condition(part, negated=True)
            case Related() if _is_never_true(node):  # Citus refuses a subquery whose condition is a constant
                return sa.true() if negated else sa.false()
            case Compare() if _is_never_true(node) and not negated:
                return sa.false()
            case Compare(subject):
                if isinstance(base := base_of(subject), Key):
                    return self._attribute_test(node, base.label, negated)
                return self._field_test(node, base, negated)
            case Flag.IS_TERMINAL:
                statuses = OPEN_STATUSES if negated else TERMINAL_STATUSES
                return self.table.c.status.in_([status.value for status in statuses])
            case Flag.IS_OPEN:
                wanted = [each.value for each in StepStatus if (each in OPEN_STEP_STATUSES) != negated]
                return self.table.c.status.in_(wanted)
            case _:
                return ~self._fact(node) if negated else self._fact(node)

    def value(self, subject: Subject, apart: bool = False) -> Expression:
        """Null where the value is missing, stale or unparseable.

        A list gives a row for each member. `apart` gives it those rows again, even if it already has them.
        In a columnar table a list stays one value, which the caller unnests.
        """
        if isinstance(subject, Truncated):
            return _truncated(self.value(subject.time), subject.unit)
        if isinstance(subject, Age):
            return self._age(subject)
        if not isinstance(subject, Key):
            if subject.column == "namespace":  # cast, so that MySQL sends it back as bytes, like stored text
                return sa.cast(self.shard.name, executions.c.status.type)
            return self.table.c[subject.column]
        definition = self.shard.registry.definitions[subject.label]
        if in_pool(definition):
            column = self.table.c[column_name(definition)]
            return sa.case((self.is_fresh(definition), column)) if definition.reprojecting else column
        if self.dialect.is_columnar:
            return wide_column(self.table, definition)
        joined_as = (definition.key, apart and definition.type is AttributeType.KEYWORD_LIST)
        if joined_as not in self._joined:
            side = alias(attribute_values, f"joined_{len(self._joined)}")
            self.source = self.source.outerjoin(side, self.holds(side, definition))
            self._joined[joined_as] = side.c[column_name(definition)]
        return self._joined[joined_as]

    def joined_execution(self) -> "Compiler":
        """A compiler for the execution that each row belongs to. Select from its source."""
        owner = self._inner(EXECUTIONS, alias(executions, "owner"))
        same = self.dialect.same_execution(self.table, owner.table)
        # An outer join fixes the order for a planner with no statistics, so the filter's index is used.
        owner.source = self.source.join(owner.table, same, isouter=not self.dialect.has_statistics)
        return owner

    def in_executions(self, where: Filter) -> Condition:
        """This form has a planner with no statistics find the executions first, and then their rows."""
        inner = self._inner(EXECUTIONS)
        keys = sa.select(*inner.table.c["execution_key", "workflow_hash"])
        matching = keys.where(self.shard.owns(inner.table), inner.condition(where))
        return sa.tuple_(*self.table.c["execution_key", "workflow_hash"]).in_(matching)

    def is_sound(self, key: str) -> Condition:
        """The attribute is valid or missing: neither stale nor unparseable."""
        exists = Compare(Key(key), Operator.EXISTS)
        return self.condition(Or((exists, Not(exists))))

    def is_fresh(self, definition: Definition) -> Condition:
        return self.table.c.registry_epoch >= definition.epoch

    def holds(self, side: sa.FromClause, definition: Definition) -> Condition:
        return self.dialect.same_execution(side, self.table) & (side.c.slot == definition.slot)

    def has_raw(self, key: str, text: object = None) -> Condition:
        packed = self.table.c.packed_attributes
        if text is None:
            return self.dialect.contains(packed, parameter(value_marker(key), packed))
        return self.dialect.contains(packed, parameter(text, packed, partial(value_marker, key)))

    def _inner(self, entity: Entity[object], table: sa.FromClause | None = None) -> "Compiler":
        table = alias(STORAGE[entity].table, self._depth + 1) if table is None else table
        return Compiler(self.dialect, self.shard, table, self._depth + 1)

    def _age(self, age: Age) -> Expression:
        time, is_open = AGES[age.field]
        since = self.table.c[SORT_COLUMNS.get(time, time.column)]
        now = parameter(age.now, since)
        has_age = self.condition(is_open) & since.between(number(EARLIEST), now)
        return sa.case((has_age, sa.cast((now - since) // number(1_000), sa.BigInteger)))

    def _field_test(self, node: Compare, field: BuiltIn, negated: bool) -> Condition:
        if isinstance(node.subject, Age):
            return self._test(node, self._age(node.subject), negated)
        if node.subject in SORTED_AS and node.operator in ORDERINGS:
            start = self.table.c[SORT_COLUMNS[SORTED_AS[node.subject]]]
            return self.value(field).is_not(None) & self._test(node, start, negated)
        if node.subject in SORT_COLUMNS:  # the indexes are on the copy that is never null
            start = self.table.c[SORT_COLUMNS[node.subject]]
            if node.operator is Operator.EXISTS:
                return start == NO_START if negated else start > NO_START
            if node.operator in (Operator.GT, Operator.GTE) and not negated:
                return self._test(node, start)
            # Not `>`, which SQLite would take as the start of the range in place of a real bound.
            return (start != NO_START) & self._test(node, start, negated)
        if node.operator is Operator.EXISTS and negated:
            return self.value(field).is_(None)
        test = self._test(node, self.value(field), negated)
        is_rare = field is StepField.STATUS and not negated and StepStatus.COMPLETED not in node.operands
        return self.dialect.unlikely(test) if is_rare else test

    def _attribute_test(self, node: Compare, key: str, negated: bool) -> Condition:
        definition = self.shard.registry.definitions.get(key)
        if node.operator is Operator.EXISTS and negated:
            if definition and definition.slot == EMPTY_SLOT:  # only other namespaces have registered it
                return sa.true()
            return ~self.has_raw(key)  # a stale or unparseable value is not a missing one
        if definition is None:
            if node.operator is Operator.EXISTS:
                return self.has_raw(key)
            equal = sa.or_(sa.false(), *(self.has_raw(key, text) for text in node.operands))
            return self.has_raw(key) & ~equal if negated else equal
        if node.operator is Operator.MATCHES:
            return self._word_test(node, definition, negated)
        if in_pool(definition):
            test = self._test(node, self.table.c[column_name(definition)], negated)
            return test & self.is_fresh(definition) if definition.reprojecting else test
        if self.dialect.is_columnar:
            return self._wide_test(node, definition, negated)
        side = alias(attribute_values, self._depth + 1)
        held = sa.exists().where(self.holds(side, definition)).correlate(self.table)
        column = side.c[column_name(definition)]
        if node.operator is Operator.EXISTS:
            return self._subquery(held)
        is_excluded = node.operator in (Operator.CONTAINS_ANY, Operator.HAS_MEMBERS) and negated
        # An execution's own values are quickest to check. The index by value is only for driving a scan.
        test = self.dialect.unindexed(self._test(node, column, negated and not is_excluded))
        matches = self._subquery(held.where(test))
        return self._subquery(held) & ~matches if is_excluded else matches

    def _wide_test(self, node: Compare, definition: Definition, negated: bool) -> Condition:
        column = wide_column(self.table, definition)
        if node.operator is Operator.HAS_MEMBERS:
            return is_empty_list(column) if negated else ~is_empty_list(column)
        if node.operator is Operator.CONTAINS_ANY:
            members = (parameter(operand, attribute_values.c.text_value) for operand in node.operands)
            has_any = sa.func.list_has_any(members_of(column), sa.func.list_value(*members), type_=sa.Boolean)
            return ~has_any if negated else has_any
        if node.ignore_case:
            column = sa.func.coalesce(wide_column(self.table, definition, "_folded"), column)
        return self._test(node, column, negated)

    def _word_test(self, node: Compare, definition: Definition, negated: bool) -> Condition:
        words, packed = self.table.c.words, partial(_packed_term, definition.slot)
        test = sa.and_(
            *(self.dialect.contains(words, parameter(term, words, packed)) for term in node.operands)
        )
        # The column is shared by all text attributes, so it does not tell whether this one has a value.
        has_value = self.condition(Compare(node.subject, Operator.EXISTS))
        if negated:
            return has_value & ~test
        return has_value & test if definition.reprojecting else test

    def _test(self, node: Compare, value: Expression, negated: bool = False) -> Condition:
        """The condition is never true of a null value."""
        if node.ignore_case:
            value = _folded(value)
        if isinstance(node.subject, Truncated):
            value = _truncated(value, node.subject.unit)
        operands = [parameter(operand, value) for operand in node.operands[:1]]
        match node.operator:
            case Operator.EXISTS | Operator.HAS_MEMBERS:
                test = value.is_not(None)
            case Operator.IN | Operator.CONTAINS_ANY if not operands:
                return value.is_not(None) if negated else value.is_not(None) & value.is_(None)
            case Operator.IN | Operator.CONTAINS_ANY if len(node.operands) == 1:
                test = value == operands[0]
            case Operator.IN | Operator.CONTAINS_ANY:
                test = value.in_(parameter_list(node.operands, value))
            case Operator.CONTAINS:
                test = self.dialect.contains(value, operands[0])
            case Operator.STARTS_WITH:
                # As a range, which needs no escaping and can use an index.
                test = (value >= operands[0]) & (value < parameter(node.operands[0], value, _past_prefix))
            case Operator.ENDS_WITH:
                test = self.dialect.ends_with(value, operands[0])
            case ordering:
                test = ORDERINGS[ordering](value, operands[0])
        return ~test if negated else test

    def _fact(self, node: Filter) -> Condition:
        """A leaf that is true or false of every row."""
        match node:
            case Flag.IS_ROOT:
                return self.table.c.parent_key.is_(None)
            case Flag.IS_LATEST:
                return is_latest(self.dialect, self.table, alias(executions, self._depth + 1))
            case Flag.IS_RETRIED:
                return is_retried(self.dialect, self.table, alias(executions, self._depth + 1))
            case Related(entity, where):
                if entity is EXECUTIONS and not self.dialect.has_statistics and any(id_tests(where)):
                    return self.in_executions(where)
                inner = self._inner(entity)
                matches = inner.condition(where)
                if STORAGE[entity].indexed:  # an index by value would be read again for every row
                    matches = self.dialect.unindexed(matches)
                return self._subquery(self.dialect.has_related(self.table, inner.table, matches))
            case WritesAttribute(key):
                packed = self.table.c.packed_attributes
                if key is None:
                    return packed.is_not(None)
                marker = parameter(write_marker(key), packed)
                return packed.is_not(None) & self.dialect.contains(packed, marker)
            case _:
                raise TypeError(f"{node!r} is not a leaf of a checked filter")

    def _subquery(self, exists: Condition) -> Condition:
        """Nested subqueries, and all after the first few, take a form that no planner turns into a join."""
        may_join = not self._depth and next(self._subqueries) <= _MOST_SEMI_JOINS
        # Not COALESCE: MariaDB takes two subqueries there to be equal if their text starts alike.
        return exists if may_join else exists == sa.true()


def _is_never_true(node: Filter) -> bool:
    match node:
        case And(parts):
            return any(map(_is_never_true, parts))
        case Or(parts):
            return all(map(_is_never_true, parts))
        case Related(_, where):
            return _is_never_true(where)
        case _:
            needs_none = (Operator.EXISTS, Operator.HAS_MEMBERS)
            return isinstance(node, Compare) and node.operator not in needs_none and not node.operands


def _truncated(instant: Expression, unit: int) -> Expression:
    """Rounds down, before 1970 too: the remainder is never taken of a negative number."""
    return instant - (instant - number(EARLIEST - EARLIEST % unit)) % number(unit)


def _folded(value: Expression) -> Expression:
    if isinstance(value, sa.Column):
        return sa.func.coalesce(value.table.c[f"{value.name}_folded"], value)
    return value  # the namespace, whose name is in lower case, or a value that is folded already


def _packed_term(slot: int, term: str) -> str:
    return pack_words(slot, term.split())


def _past_prefix(prefix: str) -> str:
    """A text above all those that start with the prefix, and below every other that is greater."""
    last = chr(sys.maxunicode)
    if not (stem := prefix.rstrip(last)):
        return prefix + last * MAX_VALUE_BYTES
    following = ord(stem[-1]) + 1
    return stem[:-1] + chr(0xE000 if following == 0xD800 else following)  # surrogates are not text
