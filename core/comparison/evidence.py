"""Weighs how unlikely it is that chance gave a value so many of the selected executions."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

# The chance that a comparison claims anything at all about data with no cause.
FALSE_CLAIM_RATE = 0.01
# Among a million runs, a difference too small to matter is still beyond chance.
_LEAST_ODDS_RATIO = 1.3


class Counts(NamedTuple):
    selected: int
    baseline: int


# The selected and baseline counts of each stored value, or of each range's index. None is the missing value.
CountsByKey = Mapping[Any, tuple[int, int]]


def fewest_selected(totals: Counts, subjects: int) -> int:
    """A value with fewer selected executions could not pass even if it had no others."""
    share = totals.selected / sum(totals)
    return max(2, math.ceil(math.log(FALSE_CLAIM_RATE / subjects) / math.log(share)))


def threshold(subjects: int) -> float:
    """The least evidence that counts, when that many subjects each had their chance."""
    return -math.log(FALSE_CLAIM_RATE / subjects)


def evidence(counts: tuple[int, int], totals: Counts, tests: int) -> float:
    """Returns -ln p of Fisher's one-sided exact test, with Bonferroni's correction for `tests` of them."""
    selected, baseline = counts
    # The totals were counted a moment earlier, so a live store may have outgrown them.
    other_selected, other_baseline = max(totals.selected - selected, 0), max(totals.baseline - baseline, 0)
    if selected < 2 or selected * other_baseline <= _LEAST_ODDS_RATIO * baseline * other_selected:
        return 0
    exactly = (
        _log_choices(selected, other_selected)
        + _log_choices(baseline, other_baseline)
        - _log_choices(selected + baseline, other_selected + other_baseline)
    )
    # Each term of the tail is at most this share of the one before, so a geometric series bounds it.
    decay = baseline * other_selected / ((selected + 1) * (other_baseline + 1))
    return -exactly + math.log1p(-decay) - math.log(tests)


def _log_choices(chosen: int, left: int) -> float:
    return math.lgamma(chosen + left + 1) - math.lgamma(chosen + 1) - math.lgamma(left + 1)
