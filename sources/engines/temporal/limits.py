"""The rate limits that a source is granted."""

import asyncio
import time
from collections.abc import Callable

from .settings import TemporalSettings


class Throttle:
    """Callers get their turns in the order that they came, so no namespace starves another."""

    def __init__(self, per_second: float, share: Callable[[], float]) -> None:
        self._per_second, self._share = per_second, share
        self._next_turn = 0.0

    async def wait(self) -> None:
        now = time.monotonic()
        turn = max(now, self._next_turn)
        self._next_turn = turn + 1 / (self._per_second * self._share())
        await asyncio.sleep(turn - now)


class Limits:
    def __init__(self, settings: TemporalSettings, share: Callable[[], float] = lambda: 1) -> None:
        self.lists = Throttle(settings.lists_per_second, share)
        self.reads = Throttle(settings.reads_per_second, share)
