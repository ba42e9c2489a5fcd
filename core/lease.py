"""A lease makes sure that only one process at a time does a named job, such as following a source."""

import asyncio
import secrets
import time
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

from . import instants


class LeaseLost(Exception):
    pass


class _Leased(Protocol):
    leased_to: str | None
    leased_until: int


State = TypeVar("State", bound=_Leased)
_Stored = TypeVar("_Stored", covariant=True)


class _Row(Protocol[_Stored]):
    """Where the lease of one name is stored. A change is made under the namespace's lock."""

    async def change(self, edit: Callable[[_Stored], None]) -> _Stored: ...


class Lease(Generic[State]):
    def __init__(self, row: _Row[State], seconds: float) -> None:
        self._row = row
        self._seconds = seconds
        self._holder = secrets.token_hex(8)
        self._safe_until = 0.0

    @property
    def is_held(self) -> bool:
        return time.monotonic() < self._safe_until

    async def require(self) -> None:
        """Raises `LeaseLost` if another process took the lease while this one was stalled."""
        if not self.is_held:
            await self.save()

    async def try_to_take(self) -> State:
        def take(state: State) -> None:
            if state.leased_until <= instants.now():
                state.leased_to = self._holder

        return await self._extend(take)

    async def save(self, edit: Callable[[State], None] = lambda _: None) -> State:
        """Changes the state and renews the lease, unless another process has taken it."""
        state = await self._extend(lambda state: edit(state) if state.leased_to == self._holder else None)
        if state.leased_to != self._holder:
            raise LeaseLost
        return state

    async def keep(self) -> None:
        """Keeps renewing the lease, as a step or a wait may last longer than it does."""
        while True:
            await asyncio.sleep(self._seconds / 6)
            if self._safe_until - time.monotonic() < self._seconds * 2 / 3:
                await self.save()

    async def release(self) -> None:
        def give_up(state: State) -> None:
            if state.leased_to == self._holder:
                state.leased_to, state.leased_until = None, 0

        self._safe_until = 0
        await self._row.change(give_up)

    async def _extend(self, edit: Callable[[State], None]) -> State:
        safe_until = 0.0

        def extend(state: State) -> None:
            nonlocal safe_until
            edit(state)
            if state.leased_to == self._holder:
                safe_until = time.monotonic() + self._seconds
                state.leased_until = instants.now() + int(self._seconds * 1e6)

        state = await self._row.change(extend)
        self._safe_until = safe_until
        return state
