"""The size of the data that the parts measure. `realistic.py` makes the runs."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from . import realistic

NAMESPACE = "orders"
_RUNS = {"large": 1_000_000, "small": 100_000}


@dataclass(frozen=True)
class Dataset:
    """The small set is the newest tenth of the large one."""

    scale: float = 1.0

    def scaled(self, full: int, least: int = 1) -> int:
        return max(least, round(full * self.scale))

    def count(self, size: str) -> int:
        return self.scaled(_RUNS[size])

    @cached_property
    def newest(self) -> list[realistic.Run]:
        """The small set, newest first: what answers are checked against."""
        return list(self.runs("small"))[::-1]

    def runs(self, size: str) -> Iterator[realistic.Run]:
        return islice(realistic.runs(self.count("large")), self.count("large") - self.count(size), None)
