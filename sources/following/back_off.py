"""How long a source waits after a failure, and how often `--once` tries."""

import random

from ...core.back_off import doubled

TRIES_FOR_ONCE = 3
LONGEST_WAIT_SECONDS = 60
_FIRST_WAIT_SECONDS = 0.5


def wait_after(failures: int) -> float:
    """The jitter keeps sources from all trying at once."""
    return doubled(_FIRST_WAIT_SECONDS, failures, LONGEST_WAIT_SECONDS) * random.uniform(0.75, 1)
