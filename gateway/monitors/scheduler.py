"""Runs each evaluation and delivery that is due under a lease, so that gateways can share the work."""

import asyncio
import logging
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager, suppress
from functools import partial
from weakref import WeakValueDictionary

from ...backends.maintenance.background import repeat
from ...backends.saved.first_shard import FirstShard
from ...backends.saved.jobs import Job, JobKind, LeaseRow, LeaseState, jobs_due
from ...backends.saved.notices import Waiting
from ...backends.sharding.backend import Backend
from ...backends.store import Store
from ...core import instants
from ...core.access import Grant, Scope
from ...core.back_off import doubled
from ...core.errors import RunglassError
from ...core.instants import DAY, SECOND
from ...core.lease import Lease, LeaseLost
from ..quotas.admission import Quotas
from ..settings import MonitorSettings
from .channels import Channels
from .evaluation import evaluate
from .messages import loss_message, message_of
from .outages import Outages

log = logging.getLogger(__name__)

_POLL_SECONDS = 1.0
_LEASE_SECONDS = 10  # after a crash, another gateway takes over within this time
_RELEASE_SECONDS = 2
_EVALUATIONS_IN_A_NAMESPACE = 2
_LONGEST_RETRY_SECONDS = 60


@asynccontextmanager
async def running_monitors(
    store: Store, quotas: Quotas, channels: Channels, settings: MonitorSettings, address: str
) -> AsyncGenerator[None]:
    async def run() -> None:
        async with asyncio.TaskGroup() as tasks:
            scheduler = _Scheduler(tasks, store, quotas, channels, settings, address)
            tasks.create_task(repeat(scheduler.outages.announce))
            for backend in store.cluster.backends.values() if settings.enabled else ():
                tasks.create_task(repeat(partial(scheduler.poll, backend), _POLL_SECONDS))

    running = asyncio.create_task(run())
    try:
        yield
    finally:
        running.cancel()
        with suppress(asyncio.CancelledError):
            await running


class _Scheduler:
    def __init__(
        self,
        tasks: asyncio.TaskGroup,
        store: Store,
        quotas: Quotas,
        channels: Channels,
        settings: MonitorSettings,
        address: str,
    ) -> None:
        self._tasks = tasks
        self._store = store
        self._quotas = quotas
        self._channels = channels
        self._settings = settings
        self._address = address
        self.outages = Outages(channels)
        self._started: set[Job] = set()
        self._turns: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    async def poll(self, backend: Backend) -> None:
        before_next_poll = instants.now() + int(_POLL_SECONDS * SECOND)
        with self.outages.watching(backend.name):
            due = await jobs_due(backend, before_next_poll)
        for job, at in due.items():
            self._start(job, at)

    def _start(self, job: Job, at: int = 0) -> None:
        if job not in self._started:
            self._started.add(job)
            self._tasks.create_task(self._run(job, at))

    async def _run(self, job: Job, at: int) -> None:
        """A job that fails is still due, so the next poll tries it again."""
        try:
            while (early := at - instants.now()) > 0:  # noqa: ASYNC110 (a timer may go off a little early)
                await asyncio.sleep(early / SECOND)
            scope = Grant.for_operator("monitors").scope(job.namespace)
            await (self._evaluate if job.kind is JobKind.EVALUATE else self._deliver)(job, scope)
        except* LeaseLost:
            pass
        except* RunglassError as errors:
            log.info("A %s in %s will be tried again: %s", job.kind, job.namespace, errors.exceptions[0])
        except* Exception:
            log.exception("A %s in %s failed, and will be tried again", job.kind, job.namespace)
        finally:
            self._started.discard(job)

    @asynccontextmanager
    async def _leased(self, job: Job, scope: Scope) -> AsyncGenerator[Lease[LeaseState]]:
        """Raises `LeaseLost` if another process has the job."""
        lease = Lease(
            LeaseRow(FirstShard(self._store.cluster, scope), f"{job.kind} {job.name}"), _LEASE_SECONDS
        )
        await lease.try_to_take()
        if not lease.is_held:
            raise LeaseLost
        try:
            async with asyncio.TaskGroup() as tasks:
                keeping = tasks.create_task(lease.keep())
                yield lease
                keeping.cancel()
        finally:
            with suppress(RunglassError, TimeoutError):  # the lease then runs out by itself
                await asyncio.wait_for(lease.release(), _RELEASE_SECONDS)

    async def _evaluate(self, job: Job, scope: Scope) -> None:
        monitors = self._store.saved.monitors(scope)
        turn = self._turns.setdefault(job.namespace, asyncio.Semaphore(_EVALUATIONS_IN_A_NAMESPACE))
        async with turn, self._leased(job, scope):
            if monitor := await monitors.if_due(job.name):
                home = self._store.cluster.shards(job.namespace)[0].backend
                self.outages.note_evaluation(home, job.namespace, monitor, self._store.saved.channels(scope))
                definition, max_lag = monitor.definition, self._settings.max_lag_seconds
                reading = await evaluate(self._store, self._quotas, scope, definition, max_lag)
                for channel, _ in await monitors.record(monitor, reading):
                    self._start(Job(job.namespace, JobKind.DELIVER, channel))

    async def _deliver(self, job: Job, scope: Scope) -> None:
        queue = self._store.saved.monitors(scope).queue(job.name)
        # The operator may have taken the channel away since the monitor was saved.
        is_allowed = job.name in self._store.saved.channels(scope)
        why = "did not take it" if is_allowed else "is not in the settings for that namespace"
        async with self._leased(job, scope) as lease:
            while waiting := await queue.next_due():
                await lease.require()
                message = message_of(waiting.notice, job.namespace, self._address)
                if is_allowed and await self._channels.send(job.name, message):
                    await queue.remove(waiting)
                elif _is_overdue(waiting) and (not is_allowed or await self._announce_loss(job, waiting)):
                    log.error(
                        "A day-old notice of %s is dropped: channel %s %s.", job.namespace, job.name, why
                    )
                    await queue.remove(waiting)
                else:
                    log.warning(
                        "A notice of %s will be sent again: channel %s %s.", job.namespace, job.name, why
                    )
                    seconds = doubled(1, waiting.attempts + 1, _LONGEST_RETRY_SECONDS)
                    await queue.postpone(waiting, instants.now() + round(seconds * SECOND))

    async def _announce_loss(self, job: Job, waiting: Waiting) -> bool:
        """A channel that takes this is up, so the notice is at fault,
        and must not hold back the later ones."""
        return await self._channels.send(job.name, loss_message(waiting.notice, job.namespace, self._address))


def _is_overdue(waiting: Waiting) -> bool:
    return instants.now() - waiting.notice.at > DAY
