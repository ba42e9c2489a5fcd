"""Drives a source's follower: takes the lease, saves each step, and retries after failures."""

import asyncio
import logging
import time
import traceback
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

import msgspec

from ...backends.connections.pacing import PAUSE_BETWEEN_BATCHES
from ...backends.maintenance.background import repeat
from ...backends.sharding.commits import CommitsLost, SeenCommits
from ...backends.source_states import Phase, SourceReport, SourceRow, SourceState, source_reports
from ...backends.store import Store
from ...core import instants
from ...core.access import Grant, Permission
from ...core.errors import DeadlineExceeded, RunglassError, Unavailable
from ...core.lease import Lease, LeaseLost
from ...core.paging import fingerprint
from .back_off import LONGEST_WAIT_SECONDS, TRIES_FOR_ONCE, wait_after
from .follower import Follower, Progress, SourceFailure
from .patterns import PatternRunner
from .polling import STEP_SECONDS
from .registry import Source
from .store import FollowerStore

log = logging.getLogger(__name__)

_RELEASE_SECONDS = 2


class Runner:
    def __init__(
        self, store: Store, source: Source, on_report: Callable[[SourceReport], None] = lambda _: None
    ) -> None:
        self._store = store
        self._source = source
        self._settings = source.settings
        self._scope = _grant_of(source).scope(source.settings.namespace)
        self._origin = fingerprint(source.settings.kind, source.settings.origin).hex()
        pinned_to = self._origin if source.settings.pin_address else ""
        self._row = SourceRow(store.cluster, self._scope, source.name, source.settings.kind, pinned_to)
        self._has_tried_lease = False
        self._lease = Lease(self._row, source.settings.lease_seconds)
        self._on_report = on_report
        self._failures = 0
        self._needed_as_of: int | None = None  # set when the runner is to stop once it has caught up

    @property
    def is_followed_elsewhere(self) -> bool:
        return self._has_tried_lease and not self._lease.is_held

    async def announce(self) -> None:
        """Makes the source show in freshness before anything has followed it."""
        await self._row.change()

    async def run(self, once: bool = False) -> None:
        """With `once`, returns when this process or another has caught up, or raises `SourceFailure`."""
        self._needed_as_of = instants.now() if once else None
        try:
            while True:
                try:
                    return await self._lead_or_wait()
                except Exception as error:
                    if isinstance(cause := _first_cause(error), CommitsLost):
                        log.warning("Source %s: %s Reading them again.", self._source.label, cause.message)
                    elif not isinstance(cause, LeaseLost):
                        await self._back_off(cause)
        finally:
            with suppress(RunglassError, TimeoutError):  # the lease then runs out by itself
                await asyncio.wait_for(self._lease.release(), _RELEASE_SECONDS)

    async def _lead_or_wait(self) -> None:
        while True:
            state = self._reported(await self._lease.try_to_take())
            self._has_tried_lease = True
            if self._lease.is_held:
                async with asyncio.TaskGroup() as tasks:
                    keeping = tasks.create_task(self._lease.keep())
                    await self._follow(state)
                    keeping.cancel()
                return
            if self._needed_as_of is not None:
                if state.phase is Phase.CAUGHT_UP and (state.current_as_of or 0) >= self._needed_as_of:
                    return
                if state.is_failing and (state.last_error_at or 0) >= self._needed_as_of:
                    raise SourceFailure(state.last_error or "")
            await asyncio.sleep(min(self._settings.poll_seconds, self._settings.lease_seconds / 3))

    async def _follow(self, state: SourceState) -> None:
        engine = self._source.engine
        store = FollowerStore(self._store, self._scope, self._lease.require)
        store.commits = SeenCommits(state.commits)
        try:
            await store.check_commits()
        except CommitsLost:  # a shard went further back than the first one, which holds the checkpoint
            state = await self._lease.save(_start_again)
            store.commits = SeenCommits({})
        follower = (self._source.group.follower if self._source.group else engine)(
            self._source.fresh_settings(),
            msgspec.json.decode(state.checkpoint, type=engine.checkpoint_type),
            store,
        )
        ui_url = follower.settings.ui_url or ""
        if state.ui_url != ui_url:
            state = await self._lease.save(partial(_note_ui_url, None))
        updating_urls = store.update_urls()
        async with follower.connected():
            while True:
                began, checkpoint = instants.now(), state.checkpoint
                progress = await follower.poll()
                state = await self._save(follower, partial(_note_poll, progress, began))
                if progress.warning:
                    log.warning("Source %s: %s", self._source.label, progress.warning)
                is_busy = progress.phase is not Phase.CAUGHT_UP
                if progress.phase is not Phase.READING_RUNS and self._is_sweep_due(state):
                    is_sweeping = await follower.reconcile()
                    await self._save(follower, partial(_note_sweep, is_sweeping))
                    is_busy |= is_sweeping
                if state.ui_url != ui_url:
                    if await _advance(updating_urls):
                        is_busy = True
                    else:
                        state = await self._save(follower, partial(_note_ui_url, ui_url))
                if progress.phase is not Phase.READING_RUNS or state.checkpoint != checkpoint:
                    self._failures = 0  # a step that is merely repeated after each failure is no recovery
                if self._needed_as_of is not None and not is_busy:
                    return
                await asyncio.sleep(PAUSE_BETWEEN_BATCHES if is_busy else self._settings.poll_seconds)

    def _is_sweep_due(self, state: SourceState) -> bool:
        oldest = self._needed_as_of or instants.now() - self._settings.reconcile_seconds * 1e6
        return (state.reconciled_at or 0) < oldest

    async def _save(self, follower: Follower[Any, Any], note: Callable[[SourceState], None]) -> SourceState:
        await follower.store.check_commits()

        def edit(state: SourceState) -> None:
            state.checkpoint = msgspec.json.encode(follower.checkpoint).decode()
            state.origin = self._origin
            state.commits = dict(follower.store.commits.by_first_hash)
            note(state)

        return self._reported(await self._lease.save(edit))

    def _reported(self, state: SourceState) -> SourceState:
        self._on_report(SourceReport.of(self._scope.namespace, self._source.label, state))
        return state

    async def _back_off(self, error: BaseException) -> None:
        message = self._explain(error)

        def note(state: SourceState) -> None:
            state.last_error, state.last_error_at, state.is_failing = message, instants.now(), True

        self._failures += 1
        wait = wait_after(self._failures)
        with suppress(RunglassError, LeaseLost):
            self._reported(await self._lease.save(note))
        if self._needed_as_of is not None and self._failures >= TRIES_FOR_ONCE:
            raise SourceFailure(message) from None
        # The lease is kept meanwhile, or every other gateway would try the failing engine too.
        with suppress(TimeoutError):
            async with asyncio.timeout(wait):
                with suppress(RunglassError, LeaseLost):
                    await self._lease.keep()
                await asyncio.sleep(wait)

    def _explain(self, error: BaseException) -> str:
        if isinstance(error, RunglassError):
            log.warning("Source %s: %s", self._source.label, error.message)
            if isinstance(error, SourceFailure):
                return error.message
            return f"The follower cannot use its store or settings ({error.code})."
        # An exception's text may quote a row or a URL.
        message = f"The follower failed with {type(error).__name__}."
        frames = "".join(traceback.format_tb(error.__traceback__))
        log.error("Source %s: %s\n%s", self._source.label, message, frames)
        return message


def _first_cause(error: BaseException) -> BaseException:
    members: Sequence[BaseException] = getattr(error, "exceptions", ())
    return _first_cause(members[0]) if members else error


async def _advance(pages: AsyncIterator[bool]) -> bool:
    """Works for about as long as a follower's step. Returns True if there may be more to do."""
    stop_at = time.monotonic() + STEP_SECONDS
    while await anext(pages, False):
        if time.monotonic() >= stop_at:
            return True
        await asyncio.sleep(PAUSE_BETWEEN_BATCHES)
    return False


def _note_ui_url(ui_url: str | None, state: SourceState) -> None:
    state.ui_url = ui_url


def _start_again(state: SourceState) -> None:
    state.checkpoint, state.commits, state.phase, state.current_as_of = "{}", {}, Phase.READING_RUNS, None
    state.ui_url = None


def _note_poll(progress: Progress, began: int, state: SourceState) -> None:
    state.phase, state.done, state.total = progress.phase, progress.done, progress.total
    state.is_failing = False
    if progress.phase is not Phase.READING_RUNS:
        state.current_as_of = progress.as_of or began
    if progress.warning:
        state.last_error, state.last_error_at = progress.warning, instants.now()


def _note_sweep(is_sweeping: bool, state: SourceState) -> None:
    if not is_sweeping:
        state.reconciled_at = instants.now()


def _grant_of(source: Source) -> Grant:
    return Grant(f"source:{source.name}", frozenset({source.settings.namespace}), frozenset(Permission))


def runner_for(
    store: Store, source: Source, on_report: Callable[[SourceReport], None] = lambda _: None
) -> Runner | PatternRunner:
    runner_of = partial(Runner, store, on_report=on_report)
    return PatternRunner(source, runner_of) if source.group_type else runner_of(source)


@asynccontextmanager
async def following(store: Store, sources: Sequence[Source]) -> AsyncGenerator[None]:
    """Follows a server's sources in the background."""
    work: list[Callable[[], Coroutine[Any, Any, object]]] = []
    for source in sources:
        runner = runner_for(store, source)
        if source.settings.in_server:
            work.append(runner.run)
        if isinstance(runner, Runner):  # a pattern's namespaces are not known yet
            with suppress(Unavailable, DeadlineExceeded):  # its task tries again
                await runner.announce()
            if not source.settings.in_server:
                work.append(partial(repeat, runner.announce, LONGEST_WAIT_SECONDS))
    tasks = [asyncio.create_task(each()) for each in work]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def reports_of(store: Store, sources: Sequence[Source]) -> list[SourceReport]:
    """Returns each source's progress, for metrics. A source whose store is down is left out."""
    reports: list[SourceReport] = []
    budget = store.cluster.internal_budget
    for source in sources:
        grant, names = _grant_of(source), list[str]()
        with suppress(RunglassError):
            names = (
                await store.namespaces(grant, budget()) if source.group_type else [source.settings.namespace]
            )
        for name in filter(source.fills, names):
            with suppress(RunglassError):
                for report in await source_reports(store.cluster, grant.scope(name), budget()):
                    label = f"{report.name}/{name}" if source.group_type else report.name
                    reports.append(msgspec.structs.replace(report, name=label))
    return reports
