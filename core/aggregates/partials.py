"""What one shard contributes to one measure of one group, in forms that merge without loss."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from hashlib import sha256
from itertools import accumulate, chain
from operator import itemgetter
from typing import Any

import msgspec

from ..values import Scalar
from .tree import Measure

Keys = tuple[Any, ...]

ALWAYS_EXACT = 128
ESTIMATOR = "hyperloglog_p14_sha256_v1"
_INDEX_BITS = 14
SKETCH_BYTES = 2**_INDEX_BITS
RELATIVE_STANDARD_ERROR = 1.04 / math.sqrt(SKETCH_BYTES)


def state_bytes(values: Sequence[Any]) -> int:
    """What values of one type count for against a budget of working state."""
    is_text = isinstance(next((value for value in values if value is not None), None), str)
    return 16 * len(values) + (len("".join(filter(None, values)).encode()) if is_text else 0)


class Total(msgspec.Struct, frozen=True, gc=False):
    sum: int | Fraction
    count: int

    def __add__(self, other: "Total") -> "Total":
        return Total(self.sum + other.sum, self.count + other.count)


@dataclass(slots=True)
class Distinct:
    """Exact values, until `compress` trades them for a HyperLogLog sketch of fixed size."""

    values: set[Scalar] = field(default_factory=set[Scalar])
    sketch: bytearray | None = None
    size: int = 0

    def add(self, value: Scalar) -> int:
        """Returns the bytes that it grew by."""
        if self.sketch is not None:
            index, rest = divmod(
                int.from_bytes(sha256(repr(value).encode()).digest()[:8]), 2 ** (64 - _INDEX_BITS)
            )
            self.sketch[index] = max(self.sketch[index], 64 - _INDEX_BITS + 1 - rest.bit_length())
            return 0
        self.values.add(value)
        growth = state_bytes([value])
        self.size += growth
        return growth

    def compress(self) -> int:
        """Returns the bytes saved, which is none unless a sketch is the smaller."""
        if self.sketch is not None or len(self.values) <= ALWAYS_EXACT or self.size <= SKETCH_BYTES:
            return 0
        saved, values = self.size - SKETCH_BYTES, self.values
        self.values, self.sketch, self.size = set(), bytearray(SKETCH_BYTES), SKETCH_BYTES
        for value in values:
            self.add(value)
        return saved


def count_distinct(parts: Sequence[Distinct]) -> tuple[int, bool]:
    """The count, and whether it is an estimate."""
    values = set[Scalar]().union(*(part.values for part in parts))
    sketches = [part.sketch for part in parts if part.sketch is not None]
    if not sketches:
        return len(values), False
    merged = Distinct(sketch=bytearray(map(max, bytes(SKETCH_BYTES), *sketches)))
    for value in values:
        merged.add(value)
    return _estimate(Counter(merged.sketch)), True


def _estimate(registers: Counter[int]) -> int:
    """Ertl's estimator, which unlike the original has no bias where it would switch to linear counting."""
    empty = power = registers[0] / SKETCH_BYTES
    for doubling in range(64):
        power *= power
        empty += power * 2**doubling
    harmonic = SKETCH_BYTES * empty + sum(count / 2**rank for rank, count in registers.items() if rank)
    return round(SKETCH_BYTES**2 / (2 * math.log(2) * harmonic))


@dataclass(slots=True)
class RankWindow:
    """A run of one shard's sorted values around the rank wanted, each with how often it occurs."""

    total: int
    below: int
    values: list[tuple[int | float, int]] = field(default_factory=list[tuple[int | float, int]])


class WindowTooNarrow(Exception):
    """The value of the rank wanted may be one that a shard did not send."""


def share_of(measure: Measure) -> Fraction:
    """A percentile as it was written: 99.9 is 999/1000, which no double is."""
    return Fraction(repr(measure.percentile)) / 100


def nearest_rank(windows: Sequence[RankWindow], share: Fraction) -> int | float | None:
    total = sum(window.total for window in windows)
    if not total:
        return None
    rank = max(1, -(-total * share.numerator // share.denominator)) - sum(window.below for window in windows)
    merged = sorted(chain.from_iterable(window.values for window in windows))
    at = bisect_left(list(accumulate(map(itemgetter(1), merged))), rank)
    if rank < 1 or at == len(merged) or not all(_covers(window, merged[at][0]) for window in windows):
        raise WindowTooNarrow
    return merged[at][0]


def _covers(window: RankWindow, value: int | float) -> bool:
    """Whether every value that the shard held back is known to lie on its own side of this one."""
    above = window.total - window.below - sum(map(itemgetter(1), window.values))
    return (not window.below or window.values[0][0] <= value) and (not above or value <= window.values[-1][0])


class PartialGroups(msgspec.Struct):
    """One shard's groups, by columns."""

    keys: Sequence[Sequence[Any]]
    rows: Sequence[int]
    # For each measure: counts, extremes, totals, or lists of `Distinct` or `RankWindow`. None adds nothing.
    parts: list[Sequence[Any]]

    def key_tuples(self) -> Iterable[Keys]:
        return zip(*self.keys, strict=True) if self.keys else [()] * len(self.rows)
