"""Reads the options of `runglass aggregate`. Names and values are the query language's."""

import re
from collections.abc import Generator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from functools import cached_property
from typing import NamedTuple

from lark import Token

from ...core import instants
from ...core.aggregates.tree import TimeBucket
from ...core.attributes import Definition, Registry
from ...core.entities import EXECUTIONS, STEPS
from ...core.errors import InvalidQuery, did_you_mean, quoted
from ...core.fields import BuiltIn, Field
from ...core.language import literals, names
from ...core.language.syntax import subtrees, syntax_tree, tokens
from ...core.limits import MAX_QUERY_CHARACTERS
from ...core.query import Key
from ...core.values import AttributeType
from .cells import Kind, kind_of
from .client import Client, Json
from .failures import Mistake, mistake_in

_DEFINITIONS = "query ($namespace: String) { attributeDefinitions(namespace: $namespace) { key type } }"
_NAME = r"(?:(?:Execution\.)?`(?:[^`]|``)+`|[\w.]+)"
_DIMENSION = re.compile(rf"(?P<subject>{_NAME})(?::(?P<bucket>\w+))?")
_MEASURE = re.compile(
    rf"(?:(?P<alias>\w+)\s*=\s*)?(?P<head>(?P<op>[\w.]+)(?::(?P<subject>{_NAME}))?)"
    r"(?:\s+where\s+(?P<query>\S.*))?",
    re.IGNORECASE | re.DOTALL,
)
_HAVING = re.compile(rf"(?P<name>[\w.]+(?::{_NAME})?)\s*(?P<test><=|>=|!=|[=<>])\s*(?P<value>\S.*)")
_ORDER = re.compile(r"(?P<name>.*?)(?:\s+(?P<direction>asc|desc))?", re.IGNORECASE | re.DOTALL)
_PERCENTILE = re.compile(r"p([0-9]{1,3}(?:\.[0-9]+)?)")
_PERCENTAGE = re.compile(r"([0-9]{1,3}(?:\.[0-9]+)?)%")
_IN_MINUTES = {
    TimeBucket.FIVE_MINUTES: "5m",
    TimeBucket.TEN_MINUTES: "10m",
    TimeBucket.FIFTEEN_MINUTES: "15m",
    TimeBucket.THIRTY_MINUTES: "30m",
}
_BUCKETS = {_IN_MINUTES.get(bucket, bucket.name.lower()): bucket.name for bucket in TimeBucket}
_OPS = {op: op.upper() for op in ("count", "ratio", "min", "max", "sum", "avg")} | {
    "distinct": "COUNT_DISTINCT"
}
_TESTS = {"=": "eq", "!=": "ne", "<": "lt", "<=": "lte", ">": "gt", ">=": "gte"}


class Term(NamedTuple):
    """A dimension or a measure."""

    name: str
    short_name: str
    input: Json
    kind: Kind


class Terms:
    def __init__(self, client: Client, of_steps: bool) -> None:
        self._client = client
        self._entity = STEPS if of_steps else EXECUTIONS

    @cached_property
    def _registry(self) -> Registry:
        """The registry is fetched only when a name needs it."""
        in_first = {"namespace": self._client.namespaces[0]} if self._client.namespaces else {}
        # Only a definition's key and type affect what a name means.
        return Registry(
            definitions={
                each["key"]: Definition(each["key"], AttributeType[each["type"]], 0, "", 0, 0, 0, False)
                for each in self._client.data(_DEFINITIONS, in_first)["attributeDefinitions"]
            }
        )

    def dimension(self, text: str) -> Term:
        parts = _parts(_DIMENSION, text, "--by", "WorkflowType, hour or ClosedAt:day")
        if text in _BUCKETS and not self._is_hidden_bucket(text):
            return Term(text, text, {"field": Field.STARTED_AT.name, "bucket": _BUCKETS[text]}, Kind.DATETIME)
        subject, kind = self._subject(parts)
        if bucket := parts["bucket"]:
            if bucket.lower() not in _BUCKETS:
                raise mistake_in(
                    parts.string, parts.start("bucket"), f"The buckets are {', '.join(_BUCKETS)}."
                )
            subject["bucket"] = _BUCKETS[bucket.lower()]
        return Term(parts.string, parts["subject"], subject, kind)

    def _is_hidden_bucket(self, name: str) -> bool:
        """These names are newer than release 0.1.0, so a registered attribute hides them."""
        is_new = name in _IN_MINUTES.values()
        return is_new and self._entity is EXECUTIONS and name in self._registry.definitions

    def measure(self, text: str) -> Term:
        parts = _parts(_MEASURE, text, "--measure", "count, p95:Duration or 'ratio where Status = failed'")
        op = parts["op"].lower()
        if percentile := _PERCENTILE.fullmatch(op):
            input: Json = {"op": "PERCENTILE", "percentile": float(percentile[1])}
        elif op in _OPS:
            input = {"op": _OPS[op]}
        else:
            hint = (
                did_you_mean(op, _OPS) or f" The measures are {', '.join(_OPS)}, and percentiles as in p95."
            )
            raise mistake_in(parts.string, parts.start("op"), f"{quoted(op)} is not a measure.{hint}")
        if (op in ("count", "ratio")) == bool(parts["subject"]) or (op == "ratio" and not parts["query"]):
            form = f"'{op} where Status = failed'" if op in ("count", "ratio") else f"{op}:NAME"
            raise mistake_in(parts.string, parts.end("op"), f"Write it like {form}.")
        subject, kind = self._subject(parts) if parts["subject"] else ({}, Kind.INT)
        if subject and self._entity is STEPS and "field" not in subject:
            complaint = "A measure of steps takes a field of the step. The execution's can group and filter."
            raise mistake_in(parts.string, parts.start("subject"), complaint)
        mean = Kind.MEAN_MILLISECONDS if kind is Kind.MILLISECONDS else Kind.DOUBLE
        kind = {"distinct": Kind.INT, "ratio": Kind.RATIO, "avg": mean}.get(op, kind)
        input |= subject | {"query": parts["query"]}
        return Term(parts["alias"] or parts.string, parts["head"], input, kind)

    def _subject(self, parts: re.Match[str]) -> tuple[Json, Kind]:
        text = parts["subject"]
        type = "QUOTED_KEY" if text.startswith("`") else "EXECUTION_KEY" if "`" in text else "NAME"
        token = _token(parts, "subject", type)
        of_execution = names.of_execution(token, self._entity)
        name, entity = (of_execution, EXECUTIONS) if of_execution else (token, self._entity)
        with _shown_in(parts.string, token):
            subject = names.resolve(
                name, Registry() if names.is_always_built_in(name) else self._registry, entity
            )
        if isinstance(subject, BuiltIn):
            return {"executionField" if of_execution else "field": subject.enum_name}, kind_of(subject)
        if not isinstance(subject, Key):
            raise Mistake(f"{token} is a test, not a value. Count its matches with 'count where {token}'.")
        definition = self._registry.definitions.get(subject.label)
        return {"attribute": subject.label}, Kind[definition.type.name] if definition else Kind.TEXT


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
    parts = _parts(_HAVING, text, "--having", "'count >= 10'")
    index = _index(parts["name"], measures, "--having")
    kind, token = measures[index].kind, _token(parts, "value", "WORD")
    value: object
    with _shown_in(parts.string, token):
        if kind is Kind.DATETIME:
            moment = literals.instant(token, instants.now()).microseconds
            type, value = "datetime", instants.format_instant(moment)
        elif kind in (Kind.MILLISECONDS, Kind.MEAN_MILLISECONDS):
            type, value = "int", literals.milliseconds(token, Field.DURATION_MS.label)
        elif kind is Kind.RATIO and (percentage := _PERCENTAGE.fullmatch(token)):
            type, value = "double", float(Decimal(percentage[1]) / 100)
        elif kind is Kind.INT:
            type, value = "int", literals.integer(token)
        else:
            type, value = "double", literals.double(token)
    return {"measure": index, type: {_TESTS[parts["test"]]: value}}


def order(text: str, dimensions: Sequence[Term], measures: Sequence[Term]) -> Json:
    parts = _parts(_ORDER, text, "--order", "'count desc'")
    index = _index(parts["name"], [*dimensions, *measures], "--order")
    by = {"dimension": index} if index < len(dimensions) else {"measure": index - len(dimensions)}
    return by | {"direction": (parts["direction"] or "asc").upper()}


def _index(name: str, terms: Sequence[Term], option: str) -> int:
    found = [n for n, term in enumerate(terms) if term.name == name]
    found = found or [n for n, term in enumerate(terms) if term.short_name == name]
    if len(found) == 1:
        return found[0]
    if found:
        raise Mistake(f"{quoted(name)} could be several columns. Name one, as in 'failed=count where …'.")
    known = ", ".join(quoted(term.name) for term in terms)
    raise Mistake(f"{option} names {quoted(name)}, but the choices are {known}.")


def _parts(pattern: re.Pattern[str], text: str, option: str, example: str) -> re.Match[str]:
    if parts := pattern.fullmatch(text.strip()):
        return parts
    raise Mistake(f"Cannot read {option} {quoted(text)}. Write it like {example}.")


def _token(parts: re.Match[str], group: str, type: str) -> Token:
    return Token(type, parts[group], start_pos=parts.start(group))


@contextmanager
def _shown_in(text: str, token: Token) -> Generator[None]:
    try:
        yield
    except InvalidQuery as error:
        raise mistake_in(text, token.start_pos or 0, error.message) from None
