"""Turns the counts of a subject's values, or of its ranges, into differences, and ranks them."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, combinations
from typing import Any

import msgspec

from ..fields import Field
from ..freshness import Freshness
from ..language.writing import equality, literal, name_of
from ..query import Key
from ..values import AttributeType, Value
from .evidence import Counts, CountsByKey, evidence
from .ranges import Cut
from .subjects import OUTCOMES

_MOST_VALUES_OF_ONE_SUBJECT = 10


class Difference(msgspec.Struct, frozen=True):
    subject: Field | Key
    query: str
    value: Value | None
    selected_count: int
    baseline_count: int
    evidence: float

    @property
    def field(self) -> Field | None:
        return self.subject if isinstance(self.subject, Field) else None

    @property
    def attribute(self) -> str | None:
        return self.subject.label if isinstance(self.subject, Key) else None

    @property
    def is_outcome(self) -> bool:
        return self.subject in OUTCOMES


class Comparison(msgspec.Struct, frozen=True):
    selected_count: int
    baseline_count: int
    differences: Sequence[Difference]
    skipped: Sequence[str]
    freshness: Freshness


def ranked(differences: Iterable[Difference]) -> list[Difference]:
    return sorted(differences, key=lambda each: (each.is_outcome, -each.evidence, each.query))


@dataclass(frozen=True, slots=True)
class Finder:
    totals: Counts
    threshold: float
    registered: Container[str]

    def among_values(
        self, subject: Field | Key, type: AttributeType, counts: CountsByKey, values: int
    ) -> list[Difference]:
        """`values` is how many have enough executions to pass, since each of those had its chance."""
        # Among thousands of values, most have the same counts as some other.
        weighed = ((each, evidence(each, self.totals, values)) for each in set(counts.values()))
        weights = {each: weight for each, weight in weighed if weight >= self.threshold}
        passed = [key for key, each in counts.items() if each in weights] if weights else []
        # An outcome is missing while the run is open, or if it did not fail, which the status tells better.
        passed = [key for key in passed if key is not None or subject not in OUTCOMES]
        passed.sort(key=lambda key: (-weights[counts[key]], key is not None, key))
        name = name_of(subject, self.registered)
        return [
            Difference(subject, equality(name, subject, value), value, *counts[key], weights[counts[key]])
            for key in passed[:_MOST_VALUES_OF_ONE_SUBJECT]
            for value in [_value(type, key)]
        ]

    def among_ranges(
        self, subject: Field | Key, type: AttributeType, cut: Cut, counts: CountsByKey
    ) -> list[Difference]:
        """Finds the span of neighbouring ranges that stands out most, among the runs that have a value."""
        missing = (
            self.among_values(subject, type, {None: counts[None]}, len(counts)) if None in counts else []
        )
        held: dict[int, tuple[int, int]] = {key: each for key, each in counts.items() if key is not None}
        indexes = sorted(held)
        selected, baseline = ([0, *accumulate(held[index][side] for index in indexes)] for side in (0, 1))
        totals = Counts(selected[-1], baseline[-1])
        spans = {
            (start, end): Counts(selected[end] - selected[start], baseline[end] - baseline[start])
            for start, end in combinations(range(len(indexes) + 1), 2)
        }
        weighed = ((evidence(each, totals, len(spans)), span) for span, each in spans.items())
        weight, (start, end) = max(weighed, default=(0, (0, 0)))
        if weight < self.threshold:
            return missing
        low = cut.edges[indexes[start] - 1] if start else None
        high = cut.edges[indexes[end - 1]] if end < len(indexes) else None
        query, value = self._range(subject, type, cut, low, high)
        return [Difference(subject, query, value, *spans[start, end], weight), *missing]

    def _range(
        self, subject: Field | Key, type: AttributeType, cut: Cut, low: float | None, high: float | None
    ) -> tuple[str, Value | None]:
        name = name_of(subject, self.registered)
        first, last = cut.least if low is None else low, cut.most if high is None else high - 1
        if type is AttributeType.INT and first == last:
            return equality(name, subject, Value(type, first)), Value(type, first)
        bounds = ((operator, edge) for operator, edge in ((">=", low), ("<", high)) if edge is not None)
        tests = (f"{name} {operator} {literal(subject, Value(type, edge))}" for operator, edge in bounds)
        return " AND ".join(tests), None


def _value(type: AttributeType, stored: Any) -> Value | None:
    if stored is None:
        return None
    if type is AttributeType.KEYWORD_LIST:
        return Value(AttributeType.KEYWORD, stored)
    return Value(type, bool(stored) if type is AttributeType.BOOL else stored)
