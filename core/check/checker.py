"""Checks a query against its entity, the registry and the limits."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from .. import language, limits
from ..ages import AGES, age_test
from ..attributes import Definition, Registry, check_key
from ..entities import EVENTS, EXECUTIONS, STEPS, Entity, Relation
from ..errors import InvalidQuery, did_you_mean
from ..fields import BuiltIn, Field, StepField
from ..query import (
    EVERYTHING,
    Age,
    And,
    Compare,
    Filter,
    Flag,
    Key,
    ListQuery,
    Not,
    Operator,
    Or,
    Order,
    QueryText,
    Related,
    Subject,
    Truncated,
    WritesAttribute,
    base_of,
    leaves,
    reversed_orders,
)
from ..values import AttributeType
from .operands import EQUALITY, refusal, split_into_terms, typed_comparison
from .simplify import flatten, with_missing_values


class Checker:
    """Checks the parts of one query, holds them to shared limits, and notes the definitions they use."""

    def __init__(self, registry: Registry, entity: Entity[object]) -> None:
        self.registry = registry
        self._entity = entity  # it changes inside a `Related` filter
        self.used: dict[str, Definition] = {}
        self.needs_steps = entity is STEPS
        self.depends_on_now = False
        self._age_tests: list[Compare] = []
        self._tests_retries = False
        self._now = 0
        self._related_depth = 0
        self._conditions = 0
        self._operands = 0
        self._characters = 0

    def selection(self, where: Filter, text: QueryText | None, now: int) -> tuple[Filter, tuple[Order, ...]]:
        """Returns both filters as one, and the order that the text asks for. Ages count to this `now`."""
        self._now = now
        if text is None:
            return self.filter(where), ()
        self.depends_on_now |= language.may_use_now(text.text)
        self._characters += len(text.text)
        if len(text.text) <= limits.MAX_QUERY_CHARACTERS < self._characters:
            raise _too_big(f"has more than {limits.MAX_QUERY_CHARACTERS:,} characters of text in all", where)
        parsed = language.parse(text.text, text.dialect, self.registry, now, self._entity)
        # An absent filter must not count as a condition.
        given = [part for part in (where, parsed.where) if part != EVERYTHING]
        return with_missing_values(flatten(And, list(map(self.filter, given)))), parsed.order

    def filter(self, node: Filter, negated: bool = False, depth: int = 0) -> Filter:
        if depth > limits.MAX_FILTER_DEPTH:
            raise _too_big(f"nests more than {limits.MAX_FILTER_DEPTH} levels deep", node)
        while isinstance(node, Not):
            node, negated = node.part, not negated
        match node:
            case And(parts) | Or(parts):
                joiner = And if isinstance(node, And) != negated else Or
                if len(parts) == 1:
                    return self.filter(parts[0], negated, depth)
                self._count_conditions(0 if parts else 1, node)
                return flatten(joiner, [self.filter(part, negated, depth + 1) for part in parts])
            case Compare():
                leaf = self._comparison(node)
                if isinstance(age := self.at_now(leaf.subject), Age):
                    self._age_tests.append(leaf)
                    return age_test(leaf, age, negated)
            case Related(entity, where) if entity is EXECUTIONS and negated:
                # A row has one execution, so that one's missing values stay unmatched under a negation too.
                return self._related(Related(entity, Not(where)), depth)
            case Related():
                leaf = self._related(node, depth)
            case WritesAttribute() | Flag():
                of_flag = STEPS if node is Flag.IS_OPEN else EXECUTIONS
                if self._entity is not (of_flag if isinstance(node, Flag) else EVENTS):
                    raise InvalidQuery(f"A filter of {self._entity} cannot test {node}.", field="where")
                self._count_conditions(1, node)
                self._tests_retries |= node is Flag.IS_RETRIED
                leaf = node
        return Not(leaf) if negated else leaf

    def orders(self, orders: tuple[Order, ...]) -> tuple[Order, ...]:
        if len(orders) > limits.MAX_ORDERS:
            position = orders[limits.MAX_ORDERS].position
            raise language.mistake(position, f"Order by at most {limits.MAX_ORDERS} things.", "orderBy")
        distinct: dict[Subject, Order] = {}
        for order in orders:
            if self.registered_type(order, "sort by") is AttributeType.KEYWORD_LIST:
                raise refusal(order, "is a keyword_list, which has no order. Sort by a scalar.")
            if order.subject in AGES:
                order = replace(order, subject=self.at_now(order.subject))
            distinct.setdefault(order.subject, order)
        return tuple(distinct.values())

    def refuse_unannounced_changes(self) -> None:
        """A subscription hears of a run only when that run is written, so it cannot use these tests."""
        if self._age_tests:
            why = "it changes with no write to announce it. Poll with a query, or test a time instead."
            position = self._age_tests[0].position
            raise language.mistake(position, f"A subscription cannot test ageMs: {why}", "ageMs")
        if self._tests_retries:
            why = "another run's start changes it. Poll with a query instead."
            raise InvalidQuery(f"A subscription cannot test isRetried: {why}", field="isRetried")

    def at_now(self, subject: Subject) -> Subject:
        if isinstance(subject, BuiltIn) and subject in AGES:
            self.depends_on_now = True
            return Age(subject, self._now)
        return subject

    def dimension_type(self, subject: Subject) -> AttributeType:
        """Steps can also be grouped by their execution's fields and attributes."""
        outer = self._entity
        if outer is STEPS and isinstance(base_of(subject), Field | Key):
            self._entity = EXECUTIONS
        type, self._entity = self.registered_type(subject, "group by"), outer
        return type

    def type_of(self, subject: Subject) -> AttributeType | None:
        """None for an attribute that is not registered."""
        if isinstance(subject, Truncated):
            if (type := self.type_of(subject.time)) not in (AttributeType.DATETIME, None):
                raise refusal(subject, "is not a time, so it cannot be truncated.")
            return type
        subject = base_of(subject)
        if not (self._entity is EXECUTIONS if isinstance(subject, Key) else subject in self._entity.fields):
            raise refusal(subject, f"is not a field of {self._entity}.")
        if not isinstance(subject, Key):
            return subject.type
        definition = self.registry.find(check_key(subject.label))
        if definition is None:
            return None
        self.used[definition.key] = definition
        return definition.type

    def registered_type(self, at: Order | Subject, purpose: str) -> AttributeType:
        subject = at.subject if isinstance(at, Order) else at
        if (type := self.type_of(subject)) is None:
            raise refusal(at, f"is not registered. Register it to {purpose} it.{self._hint(subject)}")
        return type

    def _related(self, node: Related, depth: int) -> Related:
        outer, inner = self._entity, node.entity
        pair = ((outer, inner), (inner, outer))
        if not any(one is EXECUTIONS and Relation.EXECUTION in other.relations for one, other in pair):
            raise InvalidQuery(f"A filter of {outer} cannot test {inner}.", field="where")
        if self._related_depth == limits.MAX_RELATED_DEPTH:
            raise _too_big(f"goes between executions and steps more than {self._related_depth} times", node)
        self.needs_steps |= inner is STEPS
        self._entity, self._related_depth = inner, self._related_depth + 1
        where = self.filter(node.where, depth=depth + 1)
        self._entity, self._related_depth = outer, self._related_depth - 1
        return Related(inner, where)

    def _comparison(self, node: Compare) -> Compare:
        if len(node.operands) > limits.MAX_LIST_VALUES:
            raise refusal(node, f"is compared with more than {limits.MAX_LIST_VALUES:,} values.")
        self._operands += len(node.operands)
        if self._operands > limits.MAX_FILTER_VALUES:
            raise _too_big(f"has more than {limits.MAX_FILTER_VALUES:,} values in all", node)
        if node.subject in (Field.STATUS, StepField.STATUS) and node.ignore_case:
            raise refusal(node, "is one of a fixed set of names, so case cannot be ignored.")
        attribute_type = self.type_of(node.subject)
        if attribute_type is None:
            self._check_raw_comparison(node)
        elif node.operator is Operator.MATCHES:
            node = split_into_terms(typed_comparison(node, attribute_type))
            self._count_conditions(len(node.operands), node)  # each term is a search of its own
            return node
        else:
            self._count_conditions(1, node)
        return typed_comparison(node, attribute_type or AttributeType.KEYWORD)

    def _check_raw_comparison(self, node: Compare) -> None:
        self._count_conditions(max(1, len(node.operands)), node)  # each value is a search of its own
        is_text = all(isinstance(operand, str) for operand in node.operands)
        if node.operator not in EQUALITY or node.ignore_case or not is_text:
            raise refusal(
                node,
                "is not registered, so it can be tested only for existence and for equality with its "
                f"raw text. Register it to do more.{self._hint(node.subject)}",
            )

    def _count_conditions(self, more: int, node: Filter) -> None:
        self._conditions += more
        if self._conditions > limits.MAX_FILTER_CONDITIONS:
            raise _too_big(f"has more than {limits.MAX_FILTER_CONDITIONS} conditions", node)

    def _hint(self, subject: Subject) -> str:
        return did_you_mean(subject.label, self.registry.definitions)


class CheckedList(NamedTuple):
    entity: Entity[object]
    where: Filter
    orders: tuple[Order, ...]  # never empty, and in the direction that the rows are read in
    relation: Relation | None  # set for a nested list
    reads: frozenset[str] | None
    used: Mapping[str, Definition]
    needs_steps: bool
    depends_on_now: bool


def check_list(
    registry: Registry, query: ListQuery[object], now: int, relation: Relation | None = None
) -> CheckedList:
    entity, checker = query.entity, Checker(registry, query.entity)
    where, text_order = checker.selection(query.where, query.text, now)
    if query.order and text_order:
        raise InvalidQuery("Give either orderBy or an ORDER BY in the query, not both.", field="orderBy")
    default = Order(*entity.default_order(relation))
    orders = checker.orders(given) if (given := query.order or text_order) else (default,)
    if query.is_backward:
        orders = reversed_orders(orders)
    return CheckedList(
        entity,
        where,
        orders,
        relation,
        query.reads,
        checker.used,
        checker.needs_steps,
        checker.depends_on_now,
    )


def _too_big(complaint: str, excess: Filter) -> InvalidQuery:
    positions = (leaf.position for leaf, _ in leaves(excess) if isinstance(leaf, Compare))
    position = next((each for each in positions if each is not None), None)  # only text has positions
    advice = f"The filter {complaint}. Simplify it, or split the query."
    return language.mistake(position, advice, "where" if position is None else "query")
