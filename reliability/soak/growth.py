"""Decides whether what the soak sampled has stayed flat."""

import statistics
from collections.abc import Mapping, Sequence

from runglass.core.slices import in_slices
from testkit.figures import WrongAnswer

from .disk_use import REPLICA, STORES

MEMORY = "Memory"
# Anything that grew steadily from nothing would double. The replica's files keep purged rows for up to ten
# minutes, so their size depends on where a quarter falls in that cycle.
_MOST_GROWTH = {MEMORY: 1.03, STORES: 1.1, REPLICA: 1.5}


def by_quarter(samples: Sequence[Mapping[str, float]]) -> dict[str, list[float]]:
    quarters = list(in_slices(samples, len(samples) // 4))
    return {
        name: [statistics.median(each[name] for each in some) for some in quarters] for name in samples[0]
    }


def require_flat(sizes: Mapping[str, Sequence[float]]) -> None:
    """The caches and the stores fill during the first quarter, so the last is compared with the second."""
    if grown := [name for name, (_, second, _, last) in sizes.items() if last > _MOST_GROWTH[name] * second]:
        raise WrongAnswer(f"{' and '.join(grown)} grew. The quarters, in MiB: {sizes}")
