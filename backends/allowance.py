"""What one request may ask of the databases."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any, Self

from ..core.budget import Budget, Meter


class Allowance:
    """Leaving its `with` block stops whatever database work the request still has going.

    `on_settled` is called once that work has really ended. Every shard draws on the one budget.
    """

    def __init__(
        self, budget: Budget, tenant: str = "", on_settled: Callable[[], None] = lambda: None
    ) -> None:
        self.meter = Meter(budget)
        self.tenant = tenant
        self._deadline = time.monotonic() + budget.max_time_ms / 1_000
        # One connection to each backend at a time, however many fields the request has.
        self.turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        # Backends that were too slow once are not waited for again.
        self.given_up_on: set[str] = set()
        self.closed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._on_settled = on_settled
        self._working: set[asyncio.Task[Any]] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._deadline = 0
        self.closed.set_result(None)
        self._settle_when_idle()

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def track(self, task: asyncio.Task[Any]) -> None:
        self._working.add(task)
        task.add_done_callback(self._finished)

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._working.discard(task)
        self._settle_when_idle()

    def _settle_when_idle(self) -> None:
        if self.closed.done() and not self._working:
            on_settled, self._on_settled = self._on_settled, lambda: None
            on_settled()
