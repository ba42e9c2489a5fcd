"""What one request may ask of the databases."""

import asyncio
import time
from collections.abc import Callable
from typing import Any, Self

from ..core.errors import DeadlineExceeded


class Allowance:
    """Leaving its `with` block stops whatever database work the request still has going."""

    def __init__(
        self, timeout_ms: int, turn: asyncio.Lock | None = None, on_settled: Callable[[], None] = lambda: None
    ) -> None:
        self.timeout_ms = timeout_ms
        self._deadline = time.monotonic() + timeout_ms / 1_000
        # One connection at a time, however many fields the request has.
        self.turn = turn or asyncio.Lock()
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

    def overrun(self) -> DeadlineExceeded:
        return DeadlineExceeded(
            f"The database did not finish within {self.timeout_ms:,} ms, and was stopped. "
            "Ask for less, such as a shorter span of time, or try again."
        )

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._working.discard(task)
        self._settle_when_idle()

    def _settle_when_idle(self) -> None:
        if self.closed.done() and not self._working:
            on_settled, self._on_settled = self._on_settled, lambda: None
            on_settled()
