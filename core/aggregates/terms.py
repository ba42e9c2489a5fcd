"""Reads dimensions, measures and conditions as the command line and monitors write them.

Names and values are the query language's.
"""

import re
from collections.abc import Callable, Generator
from contextlib import contextmanager
from decimal import Decimal
from typing import Generic, NamedTuple, TypeVar

from lark import Token

from ..attributes import Registry
from ..display import Kind, kind_of
from ..entities import EXECUTIONS, STEPS, Entity
from ..errors import InvalidQuery, did_you_mean, quoted
from ..fields import BuiltIn, Field, StepField
from ..language import literals, names
from ..query import Instant, Key, QueryText
from .tree import Dimension, Measure, MeasureOp, TimeBucket

Node = TypeVar("Node", covariant=True)

CONDITION = r"(?P<test><=|>=|!=|[=<>])\s*(?P<value>\S.*)"
NAME = r"(?:(?:Execution\.)?`(?:[^`]|``)+`|[\w.]+)"
_DIMENSION = re.compile(rf"(?P<subject>{NAME})(?::(?P<bucket>\w+))?")
_MEASURE = re.compile(
    rf"(?:(?P<alias>\w+)\s*=\s*)?(?P<head>(?P<op>[\w.]+)(?::(?P<subject>{NAME}))?)"
    r"(?:\s+where\s+(?P<query>\S.*))?",
    re.IGNORECASE | re.DOTALL,
)
_PERCENTILE = re.compile(r"p([0-9]{1,3}(?:\.[0-9]+)?)")
_PERCENTAGE = re.compile(r"([0-9]{1,3}(?:\.[0-9]+)?)%")
_IN_MINUTES = {
    TimeBucket.FIVE_MINUTES: "5m",
    TimeBucket.TEN_MINUTES: "10m",
    TimeBucket.FIFTEEN_MINUTES: "15m",
    TimeBucket.THIRTY_MINUTES: "30m",
}
_BUCKETS = {_IN_MINUTES.get(bucket, bucket.name.lower()): bucket for bucket in TimeBucket}
_OPS = {op: MeasureOp[op.upper()] for op in ("count", "ratio", "min", "max", "sum", "avg")} | {
    "distinct": MeasureOp.COUNT_DISTINCT
}


class BadTerm(InvalidQuery):
    """The position, if there is one, is in `text`."""

    def __init__(self, message: str, text: str, position: int | None = None) -> None:
        super().__init__(message)
        self.text = text
        self.position = position


class Term(NamedTuple, Generic[Node]):
    name: str
    short_name: str
    node: Node
    kind: Kind


class Terms:
    def __init__(self, entity: Entity[object], registry: Callable[[], Registry]) -> None:
        """`registry` is called only when a name needs it."""
        self._entity = entity
        self._registry = registry

    def dimension(self, text: str, option: str) -> Term[Dimension]:
        """`option` is what the user calls this term, for messages."""
        parts = parts_of(_DIMENSION, text, option, "WorkflowType, hour or ClosedAt:day")
        if text in _BUCKETS and not self._is_hidden_bucket(text):
            started = StepField.STARTED_AT if self._entity is STEPS else Field.STARTED_AT
            return Term(text, text, Dimension(started, _BUCKETS[text]), Kind.DATETIME)
        subject, kind = self._subject(parts)
        bucket = (parts["bucket"] or "").lower()
        if bucket and bucket not in _BUCKETS:
            raise BadTerm(f"The buckets are {', '.join(_BUCKETS)}.", parts.string, parts.start("bucket"))
        return Term(parts.string, parts["subject"], Dimension(subject, _BUCKETS.get(bucket)), kind)

    def _is_hidden_bucket(self, name: str) -> bool:
        """These names are newer than release 0.1.0, so a registered attribute hides them."""
        is_new = name in _IN_MINUTES.values()
        return is_new and self._entity is EXECUTIONS and name in self._registry().definitions

    def measure(self, text: str, option: str) -> Term[Measure]:
        parts = parts_of(_MEASURE, text, option, "count, p95:Duration or 'ratio where Status = failed'")
        op = parts["op"].lower()
        percentile = _PERCENTILE.fullmatch(op)
        if not percentile and op not in _OPS:
            hint = (
                did_you_mean(op, _OPS) or f" The measures are {', '.join(_OPS)}, and percentiles as in p95."
            )
            raise BadTerm(f"{quoted(op)} is not a measure.{hint}", parts.string, parts.start("op"))
        if (op in ("count", "ratio")) == bool(parts["subject"]) or (op == "ratio" and not parts["query"]):
            form = f"'{op} where Status = failed'" if op in ("count", "ratio") else f"{op}:NAME"
            raise BadTerm(f"Write it like {form}.", parts.string, parts.end("op"))
        subject, kind = self._subject(parts) if parts["subject"] else (None, Kind.INT)
        if subject and self._entity is STEPS and not isinstance(subject, StepField):
            complaint = "A measure of steps takes a field of the step. The execution's can group and filter."
            raise BadTerm(complaint, parts.string, parts.start("subject"))
        mean = Kind.MEAN_MILLISECONDS if kind is Kind.MILLISECONDS else Kind.DOUBLE
        kind = {"distinct": Kind.INT, "ratio": Kind.RATIO, "avg": mean}.get(op, kind)
        measure = Measure(
            _OPS.get(op, MeasureOp.PERCENTILE),
            subject,
            float(percentile[1]) if percentile else None,
            text=QueryText(parts["query"]) if parts["query"] else None,
        )
        return Term(parts["alias"] or parts.string, parts["head"], measure, kind)

    def _subject(self, parts: re.Match[str]) -> tuple[BuiltIn | Key, Kind]:
        text = parts["subject"]
        type = "QUOTED_KEY" if text.startswith("`") else "EXECUTION_KEY" if "`" in text else "NAME"
        token = _token(parts, "subject", type)
        of_execution = names.of_execution(token, self._entity)
        name, entity = (of_execution, EXECUTIONS) if of_execution else (token, self._entity)
        with _shown_in(parts.string, token):
            subject = names.resolve(
                name, Registry() if names.is_always_built_in(name) else self._registry(), entity
            )
        if isinstance(subject, BuiltIn):
            return subject, kind_of(subject)
        if not isinstance(subject, Key):
            advice = f"{token} is a test, not a value. Count its matches with 'count where {token}'."
            raise BadTerm(advice, parts.string)
        definition = self._registry().definitions.get(subject.label)
        return subject, Kind[definition.type.name] if definition else Kind.TEXT


def threshold(condition: re.Match[str], kind: Kind, now: int) -> int | float | Instant:
    """Reads the value of a match of `CONDITION`, in the unit of a measure of this kind."""
    token = _token(condition, "value", "WORD")
    with _shown_in(condition.string, token):
        if kind is Kind.DATETIME:
            return literals.instant(token, now)
        if kind in (Kind.MILLISECONDS, Kind.MEAN_MILLISECONDS):
            return literals.milliseconds(token, Field.DURATION_MS.label)
        if kind is Kind.RATIO and (percentage := _PERCENTAGE.fullmatch(token)):
            return float(Decimal(percentage[1]) / 100)
        return literals.integer(token) if kind is Kind.INT else literals.double(token)


def parts_of(pattern: re.Pattern[str], text: str, option: str, example: str) -> re.Match[str]:
    if parts := pattern.fullmatch(text.strip()):
        return parts
    raise BadTerm(f"Cannot read {option} {quoted(text)}. Write it like {example}.", text)


def _token(parts: re.Match[str], group: str, type: str) -> Token:
    return Token(type, parts[group], start_pos=parts.start(group))


@contextmanager
def _shown_in(text: str, token: Token) -> Generator[None]:
    try:
        yield
    except InvalidQuery as error:
        raise BadTerm(error.message, text, token.start_pos or 0) from None
