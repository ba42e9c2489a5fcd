"""Follows an engine that has no change feed: the checkpoint, the overlap and the reconciliation.

Three passes choose the runs to copy: one over every run (the backfill, and later each reconciliation), one
over the recently changed runs, and one over the runs that are stored as open. Copying compares a run's
present state with the stored one, so it is safe to copy a run twice or in any order. `histories.py` does
that for engines that keep events, and `states.py` for those that show only their present state.
"""

import time
from abc import abstractmethod
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import suppress
from typing import Annotated, ClassVar, Generic, TypeVar

import msgspec

from ...backends.source_states import Phase
from ...core.paging import fingerprint
from ...core.slices import in_slices
from ...core.state import ExecutionState
from .follower import Follower, Progress, Seconds, SourceFailure, SourceSettings
from .snapshots import Identity

STEP_SECONDS = 2
_FIRST_WINDOW = 600_000_000  # after a stop, ten minutes of the engine's time are read in a step

Item = TypeVar("Item")


class PollingSettings(SourceSettings, frozen=True, kw_only=True):
    overlap_seconds: Seconds = 120
    # A SQL engine adds a term to an OR for each run, and SQLite takes fewer than 1,000.
    page_size: Annotated[int, msgspec.Meta(ge=1, le=500)] = 200


class Checkpoint(msgspec.Struct):
    origin: str = ""  # a digest of `PollingFollower.origin`
    read_through: int | None = None  # by the engine's clock; at first, when the backfill began
    is_backfilled: bool = False
    swept_to: str | None = None  # the cursor of an unfinished pass over every run
    sweeps: int = 0  # how many such passes have ended
    done: int = 0
    total: int | None = None
    mapping: str = ""  # `PollingFollower.mapping`
    filled_in_to: bytes | None = None  # a position among the stored runs, while they are being filled in


Settings = TypeVar("Settings", bound=PollingSettings)
Listed = TypeVar("Listed")  # what the engine's lists give for a run: its id, or its row


class PollingFollower(Follower[Settings, Checkpoint], Generic[Settings, Listed]):
    checkpoint_type = Checkpoint
    # The least time between two passes over the open runs.
    recheck_seconds: ClassVar[float] = 0
    # If set, the polls between those passes overlap only by this much, which spares the engine.
    short_overlap_seconds: ClassVar[float | None] = None

    _rechecked_at = -float("inf")
    _polled_through = 0  # by the engine's clock
    _window = _FIRST_WINDOW

    def origin(self) -> object:
        """Identifies what is read, with no secret in it. A checkpoint of another origin is discarded."""
        return self.settings.origin

    def mapping(self) -> str:
        """Names what is copied. When it changes, each stored run is passed to `fill_in`."""
        return ""

    async def fill_in(self, runs: Sequence[ExecutionState]) -> None:
        await self.recheck(runs)

    @abstractmethod
    async def now(self) -> int: ...

    @abstractmethod
    async def count_runs(self) -> int: ...

    @abstractmethod
    async def list_runs(self, after: str | None) -> tuple[list[Listed], str | None]:
        """Returns a page of runs in a stable order, and the next page's `after`, which is None at the end."""

    @abstractmethod
    def list_changed_runs(self, since: int, until: int | None) -> AsyncIterator[list[Listed]]:
        """Yields the runs that started or changed between two times."""

    @abstractmethod
    async def copy(self, runs: Sequence[Listed]) -> set[Identity]:
        """Brings the store up to date with at most a page of runs. Returns those that the engine has."""

    async def sweep(self, runs: Sequence[Listed]) -> set[Identity]:
        """As `copy`, for runs from the pass over every run, few of which will have changed."""
        return await self.copy(runs)

    @abstractmethod
    async def recheck(self, runs: Sequence[ExecutionState]) -> set[Identity]:
        """As `copy`, for stored runs. An open one that is left out has vanished."""

    async def poll(self) -> Progress:
        if self.checkpoint.origin != (origin := fingerprint(self.origin()).hex()):
            self.checkpoint = Checkpoint(origin)
        saved, now = self.checkpoint, await self.now()
        await self._fill_in_some()
        if saved.read_through is None:
            saved.read_through = now
            with suppress(SourceFailure):  # a table too large to count in time can still be copied
                saved.total = await self.count_runs()
        if not saved.is_backfilled:
            saved.is_backfilled = not await self.reconcile()
            return Progress(Phase.READING_RUNS, saved.done, saved.total and max(saved.total, saved.done))
        overlap = self.settings.overlap_seconds
        is_recheck_due = time.monotonic() >= self._rechecked_at + self.recheck_seconds
        since = min(saved.read_through, now) - int(overlap * 1e6)
        if (until := saved.read_through + self._window) < now - self.settings.poll_seconds * 1e6:
            began = time.monotonic()
            await self._copy_changed(since, until)
            is_quick = time.monotonic() < began + STEP_SECONDS
            self._window = 2 * self._window if is_quick else max(self._window // 2, _FIRST_WINDOW)
            saved.read_through = until
            return Progress(Phase.READING_RUNS)
        if is_recheck_due or self.short_overlap_seconds is None:
            await self._copy_changed(since, None)
            saved.read_through = now
        else:  # the checkpoint stays, so that the next full overlap covers this time too
            overlap = min(overlap, self.short_overlap_seconds)
            await self._copy_changed(min(self._polled_through, now) - int(overlap * 1e6), None)
        self._polled_through, self._window = now, _FIRST_WINDOW
        if is_recheck_due:
            await self._recheck_open_runs()
        return Progress() if saved.filled_in_to is None else Progress(Phase.READING_HISTORIES)

    async def reconcile(self) -> bool:
        saved, stop_at = self.checkpoint, time.monotonic() + STEP_SECONDS
        while True:
            runs, after = await self.list_runs(saved.swept_to)
            copied = sum([len(await self.sweep(page)) for page in self._pages(runs)])
            saved.swept_to = after
            saved.sweeps += after is None
            saved.done += 0 if saved.is_backfilled else copied
            if saved.swept_to is None or time.monotonic() >= stop_at:
                return saved.swept_to is not None

    async def _fill_in_some(self) -> None:
        saved, stop_at = self.checkpoint, time.monotonic() + STEP_SECONDS
        if saved.mapping != self.mapping():
            saved.mapping, saved.filled_in_to = self.mapping(), b""
        while saved.filled_in_to is not None:
            stored, position = await self.store.runs.page_after(saved.filled_in_to)
            for runs in self._pages(stored):
                await self.fill_in(runs)
            saved.filled_in_to = position
            if time.monotonic() >= stop_at:
                return

    def _pages(self, items: Sequence[Item]) -> Iterator[Sequence[Item]]:
        return in_slices(items, self.settings.page_size)

    async def _copy_changed(self, since: int, until: int | None) -> None:
        async for runs in self.list_changed_runs(since, until):
            for page in self._pages(runs):
                await self.copy(page)

    async def _recheck_open_runs(self) -> None:
        async for stored in self.store.open_runs():
            for runs in self._pages(stored):
                found = await self.recheck(runs)
                await self.store.close_vanished(run for run in runs if (run.workflow_id, run.id) not in found)
        self._rechecked_at = time.monotonic()
