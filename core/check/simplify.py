"""Rewrites a checked filter into the form that the compiler takes."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from ..query import (
    And,
    Compare,
    Filter,
    Not,
    Operand,
    Operator,
    Or,
    Related,
    Subject,
)


def flatten(joiner: type[And] | type[Or], parts: list[Filter]) -> Filter:
    flat: list[Filter] = []
    for part in parts:
        flat.extend(part.parts if isinstance(part, joiner) else [part])
    flat = _joined(flat, negated=joiner is And)
    return flat[0] if len(flat) == 1 else joiner(tuple(flat))


def with_missing_values(node: Filter) -> Filter:
    """This runs after the tests of one list are joined, so that they share one test for a missing value."""
    match node:
        case And(parts) | Or(parts):
            return flatten(type(node), list(map(with_missing_values, parts)))
        case Not(Compare(is_false_if_missing=True) as test):
            return Or((Not(Compare(test.subject, Operator.EXISTS)), Not(with_missing_values(test))))
        case Compare(is_false_if_missing=True):
            return replace(node, is_false_if_missing=False)
        case Related(entity, where):
            return Related(entity, with_missing_values(where))
        case Not(Related() as related):
            return Not(with_missing_values(related))
        case _:
            return node


def _joined(parts: Sequence[Filter], negated: bool) -> list[Filter]:
    """Joins the tests of one list's members, because SQLite's time grows with the square of the subqueries.

    "Has a, or has b" is "has any of a and b", and "lacks a, and lacks b" is its negation.
    """
    others: list[Filter] = []
    members: defaultdict[tuple[Subject, bool, bool], list[Operand]] = defaultdict(list)
    for part in parts:
        test = part.part if isinstance(part, Not) else part
        if (
            isinstance(part, Not) == negated
            and isinstance(test, Compare)
            and test.operator is Operator.CONTAINS_ANY
        ):
            members[test.subject, test.ignore_case, test.is_false_if_missing] += test.operands
        else:
            others.append(part)
    tests = [
        Compare(key, Operator.CONTAINS_ANY, tuple(wanted), folded, is_false_if_missing=if_missing)
        for (key, folded, if_missing), wanted in members.items()
    ]
    return [*others, *(map(Not, tests) if negated else tests)]
