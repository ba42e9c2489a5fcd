"""Schedules retries for the runs that could not be read from Temporal."""

import time
from itertools import islice
from typing import NamedTuple

from ...following import Identity
from ...following.back_off import wait_after

# After this many tries a run no longer keeps its source from being caught up, but it is still retried.
_TRIES_THAT_BLOCK_CATCH_UP = 4


class _Retry(NamedTuple):
    failures: int
    due_at: float


class Retries:
    def __init__(self) -> None:
        self._runs: dict[Identity, _Retry] = {}

    def __contains__(self, run: Identity) -> bool:
        return run in self._runs

    @property
    def block_catch_up(self) -> bool:
        return any(retry.failures < _TRIES_THAT_BLOCK_CATCH_UP for retry in self._runs.values())

    def postpone(self, run: Identity) -> None:
        failures = self._runs.pop(run, _Retry(0, 0)).failures + 1
        self._runs[run] = _Retry(failures, time.monotonic() + wait_after(failures))

    def forget(self, run: Identity) -> None:
        self._runs.pop(run, None)

    def due(self, most: int) -> list[Identity]:
        """Those that were tried longest ago come first."""
        now = time.monotonic()
        return list(islice((run for run, retry in self._runs.items() if retry.due_at <= now), most))
