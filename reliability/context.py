"""The arguments that every part takes, and the figures that it returns."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from random import Random

from msgspec.structs import replace

from testkit.figures import Figure, Measured, Spread


@dataclass(frozen=True)
class Context:
    kinds: tuple[str, ...]  # the databases; only the soak has more than one
    folder: Path
    rng: Random
    scale: float
    jobs: tuple[str, ...]  # the kinds of work that `kills` tries
    seconds: float  # after which `kills` and `queries` begin nothing new

    @property
    def kind(self) -> str:
        (kind,) = self.kinds
        return kind

    def scaled(self, full: int) -> int:
        return math.ceil(full * self.scale)


def measured(figures: Mapping[str, float], versions: Mapping[str, str]) -> Measured:
    return Measured(
        [Figure(work, "", Spread(value, value, value)) for work, value in figures.items()], dict(versions)
    )


def added(earlier: Measured | None, later: Measured) -> Measured:
    """Sums the counts of two runs. If either failed, so does the sum."""
    if earlier is None or not later.figures:
        return later
    if not earlier.figures:
        return earlier
    counts = Counter[str]()
    for run in (earlier, later):
        counts.update({each.work: int(each.ours.median) for each in run.figures})
    figures = measured(counts, {}).figures
    return replace(later, figures=figures, scale=round(earlier.scale + later.scale, 6))
