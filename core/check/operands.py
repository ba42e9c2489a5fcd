"""The operators and operands that each type allows."""

import math
from dataclasses import replace

from .. import language, limits
from ..errors import InvalidQuery, quoted
from ..query import (
    Compare,
    Instant,
    Key,
    Operand,
    Operator,
    Order,
    Subject,
    base_of,
)
from ..values import AttributeType, text_fault
from ..words import words_of

EQUALITY = (Operator.IN, Operator.EXISTS)
ORDERED_OPERATORS = (*EQUALITY, Operator.LT, Operator.LTE, Operator.GT, Operator.GTE)
_TEXTUAL = (*ORDERED_OPERATORS, Operator.CONTAINS, Operator.STARTS_WITH, Operator.ENDS_WITH)
# For each type: the operators that it allows, and the class of their operands.
TYPE_RULES: dict[AttributeType, tuple[tuple[Operator, ...], type[Operand]]] = {
    AttributeType.KEYWORD: (_TEXTUAL, str),
    AttributeType.TEXT: ((*_TEXTUAL, Operator.MATCHES), str),
    AttributeType.INT: (ORDERED_OPERATORS, int),
    AttributeType.DOUBLE: (ORDERED_OPERATORS, float),
    AttributeType.BOOL: (ORDERED_OPERATORS, bool),
    AttributeType.DATETIME: (ORDERED_OPERATORS, Instant),
    AttributeType.KEYWORD_LIST: ((Operator.CONTAINS_ANY, Operator.HAS_MEMBERS, Operator.EXISTS), str),
}
_OPERAND_NAMES: dict[type[Operand], str] = {
    str: "text",
    int: "an int",
    float: "a double",
    bool: "a bool",
    Instant: "a datetime",
}
# Case folding can make a text three times as long.
_MAX_OPERAND_BYTES = 3 * limits.MAX_VALUE_BYTES


def typed_comparison(node: Compare, subject_type: AttributeType) -> Compare:
    operators, operand_class = TYPE_RULES[subject_type]
    if node.operator not in operators:
        allowed = ", ".join(operators)
        raise refusal(node, f"is of type {subject_type}, which allows {allowed}; not {node.operator}.")
    operands: list[Operand] = []
    for operand in node.operands:
        if operand_class is float and type(operand) is int and abs(operand) <= 2**53:
            operand = float(operand)
        if not isinstance(operand, operand_class) or (type(operand) is bool and operand_class is int):
            given = next(name for kind, name in reversed(_OPERAND_NAMES.items()) if isinstance(operand, kind))
            wanted = _OPERAND_NAMES[operand_class]
            raise refusal(node, f"is of type {subject_type}: compare it with {wanted}, not with {given}.")
        if fault := _operand_fault(operand):
            raise refusal(node, f"is compared with a value that {fault}.")
        operands.append(operand.casefold() if node.ignore_case and isinstance(operand, str) else operand)
    if node.ignore_case or operand_class is float:  # else nothing has changed, and copying is slow
        return replace(node, operands=tuple(operands), ignore_case=node.ignore_case and operand_class is str)
    return node


def split_into_terms(node: Compare) -> Compare:
    """Each operand of the result is the words of one term, which must be consecutive."""
    terms = (" ".join(words_of(term)) for operand in node.operands for term in str(operand).split())
    if not (distinct := tuple(dict.fromkeys(filter(None, terms)))):
        raise refusal(node, "is searched for words, but the text has no letter or digit.")
    return replace(node, operands=distinct, ignore_case=False)


def describe(subject: Subject) -> str:
    return f"The attribute {quoted(subject.label)}" if isinstance(base_of(subject), Key) else subject.label


def refusal(at: Compare | Order | Subject, complaint: str) -> InvalidQuery:
    subject, position = (at.subject, at.position) if isinstance(at, Compare | Order) else (at, None)
    return language.mistake(position, f"{describe(subject)} {complaint}", subject.label)


def _operand_fault(operand: Operand) -> str | None:
    match operand:
        case str():
            return text_fault(operand, _MAX_OPERAND_BYTES)
        case float() if not math.isfinite(operand):
            return "is not finite"
        case int() if not limits.MIN_INT64 <= operand <= limits.MAX_INT64:
            return "does not fit in 64 bits"
        case _:
            return None
