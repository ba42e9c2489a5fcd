"""Turns the options of `runglass aggregate` into GraphQL's inputs."""

import re
from collections.abc import Generator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

from ...core import instants
from ...core.aggregates import terms
from ...core.attributes import Definition, Registry
from ...core.display import Kind
from ...core.entities import EXECUTIONS, STEPS
from ...core.errors import InvalidQuery, quoted
from ...core.fields import BuiltIn, Field
from ...core.language.syntax import subtrees, syntax_tree, tokens
from ...core.limits import MAX_QUERY_CHARACTERS
from ...core.query import Instant, Subject
from ...core.values import AttributeType
from .client import Client, Json
from .failures import Mistake, mistake_in

_DEFINITIONS = "query ($namespace: String) { attributeDefinitions(namespace: $namespace) { key type } }"
_HAVING = re.compile(rf"(?P<name>[\w.]+(?::{terms.NAME})?)\s*{terms.CONDITION}")
_ORDER = re.compile(r"(?P<name>.*?)(?:\s+(?P<direction>asc|desc))?", re.IGNORECASE | re.DOTALL)
_TESTS = {"=": "eq", "!=": "ne", "<": "lt", "<=": "lte", ">": "gt", ">=": "gte"}


class Term(NamedTuple):
    """A dimension or a measure."""

    name: str
    short_name: str
    input: Json
    kind: Kind


class Terms:
    def __init__(self, client: Client, of_steps: bool) -> None:
        self._of_steps = of_steps
        self._parser = terms.Terms(STEPS if of_steps else EXECUTIONS, cache(lambda: _registry(client)))

    def dimension(self, text: str) -> Term:
        with _as_mistakes():
            name, short_name, node, kind = self._parser.dimension(text, "--by")
        bucket = {"bucket": node.bucket.name} if node.bucket else {}
        return Term(name, short_name, self._subject(node.subject) | bucket, kind)

    def measure(self, text: str) -> Term:
        with _as_mistakes():
            name, short_name, node, kind = self._parser.measure(text, "--measure")
        input = {"op": node.op.name, "percentile": node.percentile, "query": node.text and node.text.text}
        return Term(name, short_name, input | (self._subject(node.subject) if node.subject else {}), kind)

    def _subject(self, subject: Subject) -> Json:
        if not isinstance(subject, BuiltIn):
            return {"attribute": subject.label}
        return {
            "executionField" if self._of_steps and isinstance(subject, Field) else "field": subject.enum_name
        }


def _registry(client: Client) -> Registry:
    names = client.named_namespaces()
    places: list[Json] = [{"namespace": name} for name in names] if client.namespaces else [{}]
    # Only a definition's key and type affect what a name means.
    return Registry(
        definitions={
            each["key"]: Definition(each["key"], AttributeType[each["type"]], 0, "", 0, 0, 0, False)
            for place in places
            for each in client.data(_DEFINITIONS, place)["attributeDefinitions"]
        }
    )


def split_grouping(query: str) -> tuple[str, list[str]]:
    """Returns the query without its GROUP BY, and the names that the clause lists."""
    if len(query) > MAX_QUERY_CHARACTERS:
        return query, []
    try:
        clauses = subtrees(syntax_tree(query, "full"))
    except InvalidQuery:  # the server reports it
        return query, []
    for clause in clauses:
        if clause.data == "grouping":
            first, *_, last = tokens(clause)
            start, end = first.start_pos or 0, last.end_pos or 0
            # Spaces keep the positions in the server's errors right.
            rest = query[:start].ljust(end) + query[end:]
            return rest.rstrip(), list(map(str, tokens(clause, "NAME", "QUOTED_KEY", "EXECUTION_KEY")))
    return query, []


def having(text: str, measures: Sequence[Term]) -> Json:
    with _as_mistakes():
        parts = terms.parts_of(_HAVING, text, "--having", "'count >= 10'")
        index = _index(parts["name"], measures, "--having")
        bound = terms.threshold(parts, measures[index].kind, instants.now())
    test = _TESTS[parts["test"]]
    if isinstance(bound, Instant):
        return {"measure": index, "datetime": {test: instants.format_instant(bound.microseconds)}}
    return {"measure": index, "int" if isinstance(bound, int) else "double": {test: bound}}


def order(text: str, dimensions: Sequence[Term], measures: Sequence[Term]) -> Json:
    parts = terms.parts_of(_ORDER, text, "--order", "'count desc'")
    index = _index(parts["name"], [*dimensions, *measures], "--order")
    by = {"dimension": index} if index < len(dimensions) else {"measure": index - len(dimensions)}
    return by | {"direction": (parts["direction"] or "asc").upper()}


def _index(name: str, columns: Sequence[Term], option: str) -> int:
    found = [n for n, term in enumerate(columns) if term.name == name]
    found = found or [n for n, term in enumerate(columns) if term.short_name == name]
    if len(found) == 1:
        return found[0]
    if found:
        raise Mistake(f"{quoted(name)} could be several columns. Name one, as in 'failed=count where …'.")
    known = ", ".join(quoted(term.name) for term in columns)
    raise Mistake(f"{option} names {quoted(name)}, but the choices are {known}.")


@contextmanager
def _as_mistakes() -> Generator[None]:
    try:
        yield
    except terms.BadTerm as error:
        if error.position is None:
            raise Mistake(error.message) from None
        raise mistake_in(error.text, error.position, error.message) from None
