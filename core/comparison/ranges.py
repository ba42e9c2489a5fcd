"""Cuts numbers and times into ranges, at values that people would choose."""

import math
from decimal import Decimal
from typing import NamedTuple

from ..instants import DAY, SECOND
from ..query import Compare, Filter, Instant, Operator, Subject, all_of
from ..values import AttributeType
from .evidence import CountsByKey

RANGED_TYPES = (AttributeType.INT, AttributeType.DOUBLE, AttributeType.DATETIME)

_EVEN_RANGES = 24
_DECADES = 6
_ROUND_NUMBERS = ("1", "1.5", "2", "3", "5", "7")
_TIME_STEPS = [
    *(seconds * SECOND for seconds in (1, 5, 15, 60, 300, 900, 1_800, 3_600, 10_800, 21_600, 43_200)),
    *(days * DAY for days in (1, 2, 7, 28, 91, 364, 3_640, 182_000)),
]


class Cut(NamedTuple):
    least: float
    most: float
    edges: tuple[float, ...]

    @property
    def parts_every_integer(self) -> bool:
        return self.most - self.least <= len(self.edges)

    def crowded_range(
        self, counts: CountsByKey, type: AttributeType
    ) -> tuple[float | None, float | None] | None:
        """Returns the bounds of a range that has over half of the values, and room for several."""
        sizes: dict[int, int] = {key: sum(each) for key, each in counts.items() if key is not None}
        index = next((index for index, size in sizes.items() if 2 * size > sum(sizes.values())), None)
        if (
            index is None
            or self.least == self.most
            or (type is AttributeType.INT and self.parts_every_integer)
        ):
            return None
        return (None, *self.edges)[index], (*self.edges, None)[index]


def within(subject: Subject, type: AttributeType, low: float | None, high: float | None) -> Filter:
    bounds = ((test, edge) for test, edge in ((Operator.GTE, low), (Operator.LT, high)) if edge is not None)
    is_time = type is AttributeType.DATETIME
    return all_of(*(Compare(subject, test, (Instant(int(at)) if is_time else at,)) for test, at in bounds))


def edges_between(least: float, most: float, type: AttributeType) -> tuple[float, ...]:
    """Each is above `least`, and no more than `most`.

    Even steps suit a narrow spread. Numbers also get steps that grow tenfold, which suit a long tail.
    """
    low, high = Decimal(repr(least)), Decimal(repr(most))
    if low == high:
        return ()
    if type is AttributeType.DATETIME:
        steps, edges = map(Decimal, _TIME_STEPS), set[Decimal]()
    else:
        top = max(abs(low), abs(high)).adjusted()
        powers = range(top - _DECADES, top + 1)
        edges = {
            Decimal(f"{sign}{each}e{power}") for sign in "+-" for each in _ROUND_NUMBERS for power in powers
        }
        edges.add(Decimal(0))
        finest = (high - low).adjusted() - 2
        steps = (Decimal(each).scaleb(power) for power in range(finest, finest + 3) for each in (1, 2, 5))
    step = next(step for step in steps if (high - low) / step <= _EVEN_RANGES)
    edges |= {step * number for number in range(math.floor(low / step), math.floor(high / step) + 1)}
    cast = float if type is AttributeType.DOUBLE else math.ceil
    return tuple(sorted(edge for edge in set(map(cast, edges)) if least < edge <= most))
