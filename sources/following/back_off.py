"""How long a source waits after a failure, and how often `--once` tries."""

import random

TRIES_FOR_ONCE = 3
LONGEST_WAIT_SECONDS = 60
_FIRST_WAIT_SECONDS = 0.5


def wait_after(failures: int) -> float:
    """Doubles with each failure in a row. The jitter keeps sources from all trying at once."""
    doubled = _FIRST_WAIT_SECONDS * 2 ** min(failures - 1, 8)
    return min(doubled, LONGEST_WAIT_SECONDS) * random.uniform(0.75, 1)
