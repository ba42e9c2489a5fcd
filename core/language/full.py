"""The full dialect: reads its syntax tree into the query tree."""

import math
from dataclasses import replace
from typing import assert_never

from lark import ParseTree, Token

from ..attributes import Registry
from ..entities import EVENTS, EXECUTIONS, STEPS, Entity
from ..errors import quoted
from ..fields import BuiltIn, Field, StepField
from ..query import EVERYTHING, And, Compare, Filter, Flag, Key, Not, Operand, Operator, Or, Order, Related
from ..values import AttributeType
from ..words import words_of
from . import literals
from .names import of_execution, resolve, spelling
from .syntax import ORDERINGS, mistake, subtrees, syntax_tree, tokens

_TEXT_OPERATORS = (Operator.STARTS_WITH, Operator.ENDS_WITH, Operator.CONTAINS, Operator.MATCHES)
_OPERATORS = ORDERINGS | {operator.name: operator for operator in _TEXT_OPERATORS}
_ROUNDINGS = {
    Operator.GT: math.floor,
    Operator.LTE: math.floor,
    Operator.GTE: math.ceil,
    Operator.LT: math.ceil,
}


class FullReader:
    def __init__(self, registry: Registry, now: int, entity: Entity[object]) -> None:
        self._registry = registry
        self._now = now
        self._entity = entity

    def read(self, text: str) -> tuple[Filter, tuple[Order, ...]]:
        where, order = EVERYTHING, ()
        for clause in subtrees(syntax_tree(text, "full")):
            if clause.data == "ordering":
                order = tuple(map(self._order, subtrees(clause)))
            elif clause.data == "grouping":
                advice = "Give this text to `runglass aggregate`, or use the groupBy argument of `aggregate`."
                raise mistake(tokens(clause)[0], f"A filter has no GROUP BY. {advice}")
            else:
                where = self._filter(clause, False)
        return where, order

    def _order(self, node: ParseTree) -> Order:
        name = tokens(node)[0]
        if of_execution(name, self._entity):
            raise mistake(name, f"Only their own fields can sort {self._entity}.")
        subject = resolve(name, self._registry, self._entity)
        if isinstance(subject, Flag):
            raise mistake(name, f"{name} can be tested, but not sorted by.")
        return Order(subject, descending=bool(tokens(node, "DESC")), position=name.start_pos)

    def _filter(self, node: ParseTree, is_under_not: bool) -> Filter:
        negates = sum(token.type == "NOT" or token in ("!=", "<>") for token in tokens(node)) % 2 == 1
        is_under_not ^= negates
        if node.data in ("any_of", "all_of"):
            parts = tuple(self._filter(part, is_under_not) for part in subtrees(node))
            return Or(parts) if node.data == "any_of" else And(parts)
        if node.data == "related":
            inner = self._related(node)
        elif part := next(subtrees(node), None):
            inner = self._filter(part, is_under_not)
        else:
            inner = self._leaf(node, tokens(node)[0], is_under_not)
        return _negated(inner) if negates else inner

    def _related(self, node: ParseTree) -> Related:
        keyword = tokens(node)[0]
        if self._entity is not EXECUTIONS:
            raise mistake(
                keyword, f"HAS STEP and HAS EVENT test executions, but this is a test of {self._entity}."
            )
        entity = STEPS if keyword.casefold().endswith("step") else EVENTS
        return Related(entity, self._reader_of(entity)._filter(next(subtrees(node)), False))

    def _leaf(self, node: ParseTree, name: Token, is_under_not: bool) -> Filter:
        if own_name := of_execution(name, self._entity):
            test = self._reader_of(EXECUTIONS)._leaf(node, own_name, is_under_not)
            # The negation must end up inside, where it does not match a missing value.
            return Not(Related(EXECUTIONS, _negated(test))) if is_under_not else Related(EXECUTIONS, test)
        test = self._condition(node, name)
        return _once_closed(node, test, is_under_not) if self._is_history_length(name) else test

    def _reader_of(self, entity: Entity[object]) -> "FullReader":
        return FullReader(self._registry, self._now, entity)

    def _is_history_length(self, name: Token) -> bool:
        return spelling(name) == "HistoryLength" and resolve(name, self._registry) is Field.EVENT_COUNT

    def _condition(self, node: ParseTree, name: Token) -> Filter:
        """Reads a condition, and leaves any NOT or != in it to the caller."""
        _, *rest = tokens(node)
        subject = resolve(name, self._registry, self._entity)
        values = tokens(node, "STRING", "WORD")
        symbols = [str(token) if token.type == "OPERATOR" else token.type for token in rest]
        operator = next((_OPERATORS[symbol] for symbol in symbols if symbol in _OPERATORS), Operator.IN)
        if isinstance(subject, Flag):
            if node.data not in ("lone_name", "comparison") or operator is not Operator.IN:
                raise mistake(name, f"Write {name} alone, after NOT, or with = true or = false.")
            return subject if all(map(literals.boolean, values)) else Not(subject)
        match node.data:
            case "lone_name" if self._type_of(subject) is AttributeType.BOOL:
                return Compare(subject, Operator.IN, (True,), position=name.start_pos)
            case "lone_name":
                raise mistake(name, f"{quoted(spelling(name))} is not a bool, so it needs a comparison.")
            case "null_test" if "EMPTY" in symbols:
                if self._type_of(subject) is not AttributeType.KEYWORD_LIST:
                    raise mistake(name, "Only a keyword list can be empty. Write IS NULL, or = ''.")
                return Not(
                    Compare(subject, Operator.HAS_MEMBERS, position=name.start_pos, is_false_if_missing=True)
                )
            case "null_test":
                return Not(Compare(subject, Operator.EXISTS, position=name.start_pos))
            case "range":
                low = self._compare(name, subject, Operator.GTE, values[:1])
                return And((low, self._compare(name, subject, Operator.LTE, values[1:])))
            case _ if operator is Operator.IN and "==" not in symbols and self._is_temporal_text(subject):
                return _any_word(self._compare(name, subject, operator, values))
            case _:
                return self._compare(name, subject, operator, values)

    def _compare(
        self, name: Token, subject: BuiltIn | Key, operator: Operator, values: list[Token]
    ) -> Compare:
        if subject in (Field.STATUS, StepField.STATUS) and operator is not Operator.IN:
            raise mistake(name, "A status is one of a fixed set of names. Test it with =, != or IN.")
        operands = tuple(self._operand(name, subject, operator, value) for value in values)
        test = Compare(subject, operator, operands, position=name.start_pos)
        is_list = self._type_of(subject) is AttributeType.KEYWORD_LIST
        if is_list and operator in (Operator.IN, Operator.CONTAINS):
            return replace(test, operator=Operator.CONTAINS_ANY, is_false_if_missing=operator is Operator.IN)
        return test

    def _operand(self, name: Token, subject: BuiltIn | Key, operator: Operator, value: Token) -> Operand:
        if subject is Field.STATUS:
            has_namesake = name in self._registry.definitions
            return literals.status(value, f" For the attribute, write `{name}`." if has_namesake else "")
        if subject is StepField.STATUS:
            return literals.step_status(value)
        if isinstance(subject, BuiltIn) and subject.label.endswith("Ms"):
            return literals.milliseconds(value, spelling(name))
        match type := self._type_of(subject):
            case AttributeType.INT:
                return literals.integer(value, _ROUNDINGS.get(operator))
            case AttributeType.DOUBLE:
                return literals.double(value)
            case AttributeType.BOOL:
                return literals.boolean(value)
            case AttributeType.DATETIME:
                return literals.instant(value, self._now)
            case AttributeType.KEYWORD | AttributeType.TEXT | AttributeType.KEYWORD_LIST | None:
                return literals.text(value)
            case _:
                assert_never(type)

    def _is_temporal_text(self, subject: BuiltIn | Key) -> bool:
        definition = self._registry.definitions.get(subject.label) if isinstance(subject, Key) else None
        return bool(definition and definition.is_from_temporal and definition.type is AttributeType.TEXT)

    def _type_of(self, subject: BuiltIn | Key) -> AttributeType | None:
        """Returns None for an attribute that is not registered."""
        if isinstance(subject, BuiltIn):
            return subject.type
        definition = self._registry.definitions.get(subject.label)
        return definition.type if definition else None


def _any_word(equality: Compare) -> Filter:
    """Temporal's equality on Text matches if any one term occurs. Text with no word is compared whole."""
    terms = dict.fromkeys(term for text in equality.operands for term in str(text).split())
    search = replace(equality, operator=Operator.MATCHES, is_false_if_missing=True)
    searches = tuple(replace(search, operands=(term,)) for term in terms if words_of(term))
    return Or(searches) if searches else replace(equality, is_false_if_missing=True)


def _once_closed(node: ParseTree, test: Filter, is_under_not: bool) -> Filter:
    """Temporal gives an open run no HistoryLength, so neither a test nor its negation may match one."""
    if node.data == "null_test":
        return Not(Flag.IS_TERMINAL)
    return Or((Not(Flag.IS_TERMINAL), test)) if is_under_not else And((Flag.IS_TERMINAL, test))


def _negated(node: Filter) -> Filter:
    return node.part if isinstance(node, Not) else Not(node)
