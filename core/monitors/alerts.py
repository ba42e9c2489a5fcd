"""Makes a group's alert, with a query that finds the group's rows later."""

import re
from contextlib import suppress
from typing import cast

from lark import Token

from ..aggregates.check import CheckedDimension
from ..entities import STEPS
from ..errors import InvalidQuery
from ..fields import StepField
from ..instants import MINUTE
from ..language import literals
from ..language.syntax import ORDERINGS, syntax_tree, tokens
from ..language.writing import equality, literal, name_of
from ..query import Key, base_of
from ..values import AttributeType, Value
from .model import Alert, MonitorGroup
from .rule import Rule

_MAY_HAVE_OR = re.compile(r"(?<![a-z])or\b", re.IGNORECASE)


def alert_of(rule: Rule, group: MonitorGroup) -> Alert:
    definition, selection = rule.definition, rule.query.measures[0].text
    tests = [_test_of(rule, *each) for each in zip(rule.checked.dimensions, group.keys, strict=True)]
    return Alert(
        monitor=definition.name,
        subject=definition.subject,
        group_by=definition.group_by,
        measure=definition.measure,
        condition=definition.condition,
        unit=rule.unit,
        keys=group.keys,
        value=group.value,
        query=joined(_at(definition.query or "", rule.now), *tests),
        selection=selection and _at(selection.text, rule.now),
        fired_at=rule.now,
    )


def joined(*texts: str | None) -> str:
    parts = [text for text in texts if text]
    needs_brackets = len(parts) > 1
    return " AND ".join(
        f"({part})" if needs_brackets and _MAY_HAVE_OR.search(part) else part for part in parts
    )


def _at(text: str, now: int) -> str:
    """Replaces each time such as `now - 15m` with the instant that it stood for."""
    text = text.strip()
    relative: list[Token] = []
    for node in syntax_tree(text, "full").iter_subtrees() if text else ():
        if node.data == "range" or any(token in ORDERINGS for token in tokens(node, "OPERATOR")):
            values = tokens(node, "WORD", "STRING")
            relative += [each for each in values if each.strip("'\"").lower().startswith("now")]
    for token in sorted(relative, key=lambda each: each.start_pos or 0, reverse=True):
        with suppress(InvalidQuery):  # it was other text that starts so
            instant = Value(AttributeType.DATETIME, literals.instant(token, now).microseconds)
            text = text[: token.start_pos] + instant.text + text[token.end_pos :]
    return text


def _test_of(rule: Rule, checked: CheckedDimension, key: Value | None) -> str:
    subject = base_of(checked.dimension.subject)
    is_of_execution = rule.checked.entity is STEPS and not isinstance(subject, StepField)
    name = "Execution." * is_of_execution + name_of(subject, rule.registry.definitions)
    registered = rule.registry.definitions.get(subject.label) if isinstance(subject, Key) else None
    if key is None and registered and registered.type is AttributeType.KEYWORD_LIST:
        return f"{name} IS EMPTY"
    if key is None or checked.calendar is None:
        return equality(name, subject, key)
    start, reach = cast(int, key.content), MINUTE
    while len(starts := sorted(checked.calendar.starts_between(start, start + reach))) < 2:
        reach *= 2
    return f"{name} >= {literal(subject, key)} AND {name} < {literal(subject, Value(key.type, starts[1]))}"
