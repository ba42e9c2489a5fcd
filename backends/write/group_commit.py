"""Commits in one transaction the batches that arrive for a shard while its last commit is under way.

A lone writer never waits for others. Each batch is answered only after the commit.
"""

import asyncio
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from ...core.budget import Meter
from ...core.errors import RunglassError, TooLarge
from ...core.placement import Shard
from ...core.records import Record
from ..connections.transaction import Transaction
from ..sharding.cluster import Cluster
from ..sharding.stored_shard import StoredShard
from .fold import Outcome
from .projector import project

# Python holds up the event loop for about a twentieth of a millisecond over each record.
_MOST_RECORDS = 2_000
_MOST_RECORDS_BESIDE_OTHERS = 100
# Writers that share one lock wait for the whole commit, and not only for Python.
_MOST_RECORDS_UNDER_SHARED_LOCK = 10
_MOST_SECONDS_GATHERING = 0.02


class PartlyStored(RunglassError):
    """One commit failed, and `outcomes` tells, by index, what became of the records of the others."""

    def __init__(self, cause: RunglassError, outcomes: dict[int, Outcome]) -> None:
        super().__init__(cause.message, **cause.details)
        self.code, self.status = cause.code, cause.status
        self.outcomes = outcomes


class _Request(NamedTuple):
    records: Sequence[Record]
    outcomes: asyncio.Future[list[Outcome]]

    def fail(self, error: Exception) -> None:
        if not self.outcomes.done():
            self.outcomes.set_exception(error)

    def cut(self, count: int) -> "_Request":
        """Keeps so many records, and any of the same workflow that follow, as a history is stored whole."""
        records = self.records
        while count < len(records) and records[count].workflow_id == records[count - 1].workflow_id:
            count += 1
        return self._replace(records=records[:count])


class _Queue:
    def __init__(self) -> None:
        self.requests = deque[_Request]()
        self.writers = 0  # how many were in the last commit, or queued when it ended
        self._awaited = 0
        self._all_back = asyncio.Event()

    @property
    def records(self) -> int:
        return sum(len(each.records) for each in self.requests)

    def add(self, request: _Request) -> None:
        self.requests.append(request)
        if len(self.requests) >= self._awaited:
            self._all_back.set()

    async def gather(self, count: int, seconds: float) -> None:
        """Waits until so many requests are queued, or the time is up."""
        if len(self.requests) < count:
            self._awaited = count
            self._all_back.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._all_back.wait()

    def take(self, most_records: int) -> list[_Request]:
        """Takes at least one request whose caller is still waiting, if there is one."""
        group: list[_Request] = []
        while self.requests and (not group or len(self.requests[0].records) <= most_records):
            if not (request := self.requests.popleft()).outcomes.done():
                group.append(request)
                most_records -= len(request.records)
        return group


class GroupCommits:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._queues: dict[Shard, _Queue] = {}
        self._writers: set[asyncio.Task[None]] = set()

    async def project(self, shard: Shard, records: Sequence[Record]) -> list[Outcome]:
        """If the caller leaves, its records may still be stored with the others of their group."""
        outcomes = await self._project_some(shard, records)
        try:
            while len(outcomes) < len(records):
                outcomes += await self._project_some(shard, records[len(outcomes) :])
        except RunglassError as error:
            raise PartlyStored(error, dict(enumerate(outcomes))) from error
        return outcomes

    def most_beside_others(self, namespace: str) -> int | None:
        """While several tenants are active, returns the most records that one commit should hold."""
        if not self._cluster.activity.has_several_tenants:
            return None
        busy = (shard for shard in self._cluster.shards(namespace) if shard in self._queues)
        if any(self._cluster.backends[shard.backend].has_competing_writers for shard in busy):
            return _MOST_RECORDS_UNDER_SHARED_LOCK
        return _MOST_RECORDS_BESIDE_OTHERS

    async def close(self) -> None:
        for writer in self._writers:
            writer.cancel()
        await asyncio.gather(*self._writers, return_exceptions=True)

    async def _project_some(self, shard: Shard, records: Sequence[Record]) -> list[Outcome]:
        """Returns the outcomes of one commit, which holds only the first records if it was paced."""
        loop = asyncio.get_running_loop()
        request = _Request(records, loop.create_future())
        if shard not in self._queues:
            writer = asyncio.create_task(self._drain(shard, self.most_beside_others(shard.namespace)))
            self._queues[shard] = _Queue()
            self._writers.add(writer)
            writer.add_done_callback(self._writers.discard)
        self._queues[shard].add(request)
        budget = self._cluster.backends[shard.backend].own_budget
        timer = loop.call_later(budget.max_time_ms / 1_000, lambda: request.fail(Meter(budget).overdue()))
        try:
            return await request.outcomes
        finally:
            timer.cancel()

    async def _drain(self, shard: Shard, paced_to: int | None) -> None:
        """The first commit is paced as for a shard that is not busy."""
        queue = self._queues[shard]
        try:
            while queue.requests:
                most, began = paced_to or _MOST_RECORDS, time.monotonic()
                if group := queue.take(most):
                    if paced_to:  # it may have been queued before the other tenants came
                        group[0] = group[0].cut(paced_to)
                    await self._commit_unless_abandoned(shard, group)
                took, writers, queue.writers = time.monotonic() - began, queue.writers, 0
                if queue.records > most:
                    # A backlog leaves half of the time to the others. Under a shared lock they take turns.
                    if paced_to == _MOST_RECORDS_BESIDE_OTHERS:
                        await asyncio.sleep(took)
                elif writers > 1:
                    # Those just answered are likely to send again. Without a wait for them, busy producers
                    # would split into two groups that take turns, and so need twice the commits.
                    await queue.gather(writers, min(took, _MOST_SECONDS_GATHERING))
                elif paced_to and sum(len(each.records) for each in group) >= _MOST_RECORDS_UNDER_SHARED_LOCK:
                    # The queue stays, so a shard that writes batches for half of the time counts as busy.
                    await queue.gather(1, took)
                paced_to = self.most_beside_others(shard.namespace)
        finally:
            del self._queues[shard]

    async def _commit_unless_abandoned(self, shard: Shard, group: Sequence[_Request]) -> None:
        committing = asyncio.create_task(self._commit(shard, group))
        try:
            await asyncio.wait([request.outcomes for request in group])
        finally:
            committing.cancel()  # it has ended, unless every caller has left

    async def _commit(self, shard: Shard, group: Sequence[_Request]) -> None:
        async def work(transaction: Transaction, stored: StoredShard) -> list[Outcome]:
            records = [record for request in group for record in request.records]
            return await project(transaction, stored, records, caps_keys=True)

        try:
            outcomes = iter(await self._cluster.write(shard, work, create=True))
        except Exception as error:
            one_is_to_blame = isinstance(error, TooLarge) or not isinstance(error, RunglassError)
            if len(group) > 1 and one_is_to_blame:
                for request in group:
                    await self._commit(shard, [request])
                return
            for request in group:
                request.fail(error)
            return
        queue = self._queues[shard]
        queue.writers = len(group) + len(queue.requests)  # a caller that is answered may queue again at once
        for request in group:
            own = list(islice(outcomes, len(request.records)))
            if not request.outcomes.done():
                request.outcomes.set_result(own)
