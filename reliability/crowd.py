"""Clients that each keep a steady pace, in threads of their own."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager

# Does one thing, and names what came of it.
Act = Callable[[], str]


class Crowd:
    def __init__(self) -> None:
        self.outcomes: list[str] = []
        self._clients: list[Future[None]] = []
        self._done = threading.Event()

    @contextmanager
    def repeating(self, *paced: tuple[Act, float]) -> Iterator[None]:
        """Each act so many times a second."""
        self._done.clear()
        with ThreadPoolExecutor(len(paced)) as threads:
            self._clients = [threads.submit(self._repeat, *each) for each in paced]
            try:
                yield
            finally:
                self._done.set()
        self.watch(0)

    def watch(self, seconds: float) -> None:
        """Raises a client's failure as soon as there is one."""
        for client in wait(self._clients, seconds, FIRST_EXCEPTION).done:
            client.result()

    def await_more(
        self, outcome: str, times: int, seconds: float, meanwhile: Callable[[], None] = lambda: None
    ) -> None:
        wanted, give_up_at = self.outcomes.count(outcome) + times, time.monotonic() + seconds
        while self.outcomes.count(outcome) < wanted:
            if time.monotonic() > give_up_at:
                raise TimeoutError(f"No more of {outcome!r} came. So far: {self.tally()}")
            self.watch(0.02)
            meanwhile()

    def tally(self) -> dict[str, int]:
        return dict(sorted(Counter(filter(None, self.outcomes)).items()))

    def _repeat(self, act: Act, rate: float) -> None:
        due = time.monotonic()
        while not self._done.wait(due - time.monotonic()):
            self.outcomes.append(act())
            due = max(due + 1 / rate, time.monotonic() - 1)  # makes up for a delay, but not with a flood
