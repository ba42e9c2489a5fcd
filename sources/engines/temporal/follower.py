"""Finds what changed in a namespace that has no feed of changes.

A round lists the open runs, then those that closed lately, and then describes any stored open run
that neither list gave. Histories, and the details that no list shows, are read between rounds.
"""

import math
import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, asynccontextmanager
from itertools import islice

import msgspec
from temporalio.api.workflow.v1 import WorkflowExecutionInfo

from ....core import instants
from ....core.slices import in_slices
from ...following import Follower, Identity, Phase, Progress
from ...following.store import FollowerStore
from .attributes import NEVER_STORED, Attributes
from .limits import Limits
from .mapping import identity_of
from .queues import Backlog, Queue
from .runs import AT_ONCE, Runs
from .service import Service
from .settings import TemporalSettings

_DEFINITIONS_SECONDS = 30
_MOST_SECONDS_BETWEEN_ROUNDS = 10
_MOST_TO_DESCRIBE = 20_000
_MOST_READS_AT_ONCE = 64
_RUNS_TO_READ_AHEAD = 2_000
_HISTORIES_IN_A_SWEEP_STEP = 128
# Raise this when a run's row or history comes to give more, so that stored closed runs are filled in.
_MAPPING_VERSION = 2


class Checkpoint(msgspec.Struct):
    """Close times are Temporal's own. A list runs from the newest, so a position in it is an upper bound."""

    namespace_id: str = ""
    closed_through: int | None = None
    # While a list of closed runs is unfinished: its newest close time, and the oldest so far.
    newest: int | None = None
    reached: int | None = None
    listed: int = 0
    round_began_at: int | None = None  # of the last round that finished
    sweep_reached: int | None = None
    # What is copied from a row. When it changes, a sweep fills in the closed runs.
    mapping_version: int = 0
    system_attributes: tuple[str, ...] | None = None
    is_filling_in: bool = False


class TemporalFollower(Follower[TemporalSettings, Checkpoint]):
    settings_type = TemporalSettings
    checkpoint_type = Checkpoint

    def __init__(
        self,
        settings: TemporalSettings,
        checkpoint: Checkpoint,
        store: FollowerStore,
        limits: Limits | None = None,
    ) -> None:
        super().__init__(settings, checkpoint, store)
        self._limits = limits or Limits(settings)

    @asynccontextmanager
    async def connected(self) -> AsyncGenerator[None]:
        self._service = await Service.connect(self.settings, self._limits)
        self._attributes = Attributes(self.settings.system_attributes)
        # Enough calls are under way to reach the rate limit while each takes a quarter of a second.
        at_once = min(math.ceil(self.settings.reads_per_second / 4), _MOST_READS_AT_ONCE)
        self._runs = Runs(self._service, self._attributes, self.store, at_once)
        self._defined_at = -float("inf")
        self._rows_seen: dict[Identity, int] = {}
        self._to_describe: dict[Identity, None] = {}
        self._is_backlog_stale = False
        async with (
            aclosing(self._runs.ahead),
            aclosing(self._sweep_forever()) as self._sweep,
            aclosing(self._follow()) as self._steps,
        ):
            yield

    async def poll(self) -> Progress:
        progress = await anext(self._steps)
        warning, self._runs.warning = self._runs.warning, None
        return msgspec.structs.replace(progress, warning=warning)

    async def reconcile(self) -> bool:
        return await anext(self._sweep)

    async def _follow(self) -> AsyncGenerator[Progress]:
        await self._check_checkpoint()
        await self.store.undefine_unused(NEVER_STORED)  # they would hide the fields of those names
        backlog: Queue | None = None
        rotation = Queue(self.store.open_runs())
        has_rotated, histories_read, total = False, 0, None
        while True:
            began = instants.now()
            async for progress in self._round():
                yield progress
            was_first, self.checkpoint.round_began_at = self.checkpoint.round_began_at is None, began
            if was_first:
                yield Progress(Phase.READING_HISTORIES, as_of=began)
            # Histories get as much time as the lists took, so that slow lists do not starve them.
            listing = 0 if was_first else min((instants.now() - began) / 1e6, _MOST_SECONDS_BETWEEN_ROUNDS)
            next_round = time.monotonic() + max(self.settings.poll_seconds, listing)
            if backlog is None or (backlog.is_done and self._is_backlog_stale):
                backlog = Backlog(self.store.runs.lacking_history(), self._runs, _RUNS_TO_READ_AHEAD)
                self._is_backlog_stale = False
                histories_read, total = 0, await self.store.runs.count_lacking_history()
                self._to_describe.clear()
            if rotation.is_done and time.monotonic() >= rotation.began + self.settings.describe_seconds:
                rotation = Queue(self.store.open_runs())
            while True:
                # Each queue gives as many, so that a backlog delays neither new runs nor stuck ones.
                new, old = list(islice(self._to_describe, AT_ONCE)), await backlog.take()
                due = list(dict.fromkeys((*new, *old, *await rotation.take())))
                await self._runs.describe(due, with_history=True)
                for identity in due:
                    self._to_describe.pop(identity, None)
                histories_read += len(old)
                if not due or time.monotonic() >= next_round:
                    break
            await self._runs.retry()
            if self.checkpoint.is_filling_in:
                await self.reconcile()
            has_rotated |= rotation.is_done
            is_behind = (
                self._is_backlog_stale or self.checkpoint.is_filling_in or self._runs.retries.block_catch_up
            )
            if not backlog.is_done:
                yield Progress(Phase.READING_HISTORIES, histories_read, total, began)
            elif self._to_describe or is_behind or not has_rotated:
                yield Progress(Phase.READING_HISTORIES, as_of=began)
            else:
                yield Progress(as_of=began)

    async def _round(self) -> AsyncGenerator[Progress]:
        """Yields between pages only while it is behind, when there is a position worth saving."""
        saved, seen = self.checkpoint, dict[Identity, int]()
        await self._define()
        is_first = saved.round_began_at is None
        total = await self._service.count() if is_first else None
        async for rows, has_more in self._service.pages("CloseTime IS NULL"):
            await self._take(rows, seen)
            if is_first and has_more:
                yield Progress(Phase.READING_RUNS, len(seen) + saved.listed, total)
        open_runs = {run_id for _, run_id in seen}
        while True:
            is_resumed = saved.reached is not None
            overlap = int(self.settings.overlap_seconds * 1e6)
            since = None if saved.closed_through is None else saved.closed_through - overlap
            async for rows, has_more in self._service.pages(_closed_between(since, saved.reached)):
                await self._take(rows, seen)
                if times := [row.close_time.ToMicroseconds() for row in rows]:
                    saved.newest, saved.reached = max(saved.newest or 0, *times), min(times)
                    saved.listed += len(times)
                    if has_more and (is_first or saved.listed > _MOST_TO_DESCRIBE):
                        yield Progress(Phase.READING_RUNS, len(open_runs) + saved.listed, total)
            saved.closed_through = max(saved.closed_through or 0, saved.newest or 0) or None
            saved.newest, saved.reached, saved.listed = None, None, 0
            if not is_resumed:  # else more have closed since that list began
                break
        self._rows_seen = seen
        async for page in self.store.open_runs():
            unlisted = [(run.workflow_id, run.id) for run in page if run.id not in open_runs]
            await self._runs.describe(unlisted, with_history=True)

    async def _sweep_forever(self) -> AsyncGenerator[bool]:
        """Lists every closed run again, to find those that reached the list late and to fill in the rest."""
        saved = self.checkpoint
        while True:
            async for rows, has_more in self._service.pages(_closed_between(None, saved.sweep_reached)):
                changed = await self._runs.take_rows(rows)
                for number, some in enumerate(in_slices(changed, _HISTORIES_IN_A_SWEEP_STEP)):
                    if number:
                        yield True
                    await self._runs.describe(some, with_history=True)
                times = (row.close_time.ToMicroseconds() for row in rows)
                saved.sweep_reached = min(times, default=saved.sweep_reached) if has_more else None
                saved.is_filling_in &= has_more
                yield has_more

    async def _take(self, rows: Sequence[WorkflowExecutionInfo], seen: dict[Identity, int]) -> None:
        """Stores the rows that have changed since the last round."""
        changed: list[WorkflowExecutionInfo] = []
        for row in rows:
            digest = hash((row.status, row.search_attributes.SerializeToString(deterministic=True)))
            if self._rows_seen.get(identity_of(row)) != digest:
                changed.append(row)
            if not row.HasField("close_time") or self.checkpoint.listed < _MOST_TO_DESCRIBE:
                seen[identity_of(row)] = digest
        identities = await self._runs.take_rows(changed)
        if len(self._to_describe) < _MOST_TO_DESCRIBE:
            self._to_describe.update(dict.fromkeys(identities))
        elif identities:  # the backlog will find them in the store
            self._is_backlog_stale = True

    async def _define(self) -> None:
        if time.monotonic() >= self._defined_at + _DEFINITIONS_SECONDS:
            self._attributes.learn(await self._service.definitions())
            await self.store.define(self._attributes.types, self._attributes.declarations)
            self._defined_at = time.monotonic()

    async def _check_checkpoint(self) -> None:
        """A checkpoint may be from another namespace, server or mapping, or older than the retention."""
        namespace = await self._service.namespace()
        saved, copied = self.checkpoint, (_MAPPING_VERSION, self.settings.system_attributes)
        if saved.namespace_id != namespace.namespace_info.id:
            saved = self.checkpoint = Checkpoint(namespace.namespace_info.id)
        elif (saved.mapping_version, saved.system_attributes) != copied:
            saved.is_filling_in, saved.sweep_reached = True, None
        saved.mapping_version, saved.system_attributes = copied
        kept_since = instants.now() - namespace.config.workflow_execution_retention_ttl.ToMicroseconds()
        last = self.checkpoint.round_began_at
        if last is not None and last < kept_since:
            self._runs.warning = (
                f"Runs that closed between {instants.format_instant(last)} and "
                f"{instants.format_instant(kept_since)} may be missing: Temporal no longer keeps them."
            )


def _closed_between(earliest: int | None, latest: int | None) -> str:
    # A close time may have nanoseconds, which our microseconds have dropped.
    bounds = ((">=", earliest), ("<=", latest and latest + 1))
    parts = [f"CloseTime {sign} '{instants.format_instant(at)}'" for sign, at in bounds if at is not None]
    # Temporal's SQL stores compare an open run as if it closed in the year 9999.
    return " AND ".join([*parts, "CloseTime IS NOT NULL"])
