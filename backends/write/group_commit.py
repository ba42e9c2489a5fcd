"""Commits in one transaction the batches that arrive for a shard while its last commit is under way.

No batch waits for company, so a lone writer is no slower. Each is answered only after the commit.
"""

import asyncio
import time
from collections import deque
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from ...core.errors import RunglassError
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


class _Request(NamedTuple):
    records: Sequence[Record]
    outcomes: asyncio.Future[list[Outcome]]


class GroupCommits:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._queues: dict[Shard, deque[_Request]] = {}
        self._writers: set[asyncio.Task[None]] = set()

    async def project(self, shard: Shard, records: Sequence[Record]) -> list[Outcome]:
        """If the caller leaves, its records may still be stored with the others of their group."""
        request = _Request(records, asyncio.get_running_loop().create_future())
        if shard not in self._queues:
            self._queues[shard] = deque()
            writer = asyncio.create_task(self._drain(shard))
            self._writers.add(writer)
            writer.add_done_callback(self._writers.discard)
        self._queues[shard].append(request)
        budget = self._cluster.internal_budget()
        try:
            async with asyncio.timeout(budget.seconds_left):
                return await request.outcomes
        except TimeoutError:
            raise budget.meter.overdue() from None

    async def close(self) -> None:
        for writer in self._writers:
            writer.cancel()
        await asyncio.gather(*self._writers, return_exceptions=True)

    async def _drain(self, shard: Shard) -> None:
        queue = self._queues[shard]
        try:
            while queue:
                is_shared, began = self._cluster.activity.has_several_tenants, time.monotonic()
                most = _MOST_RECORDS_BESIDE_OTHERS if is_shared else _MOST_RECORDS
                if group := _take(queue, most):
                    await self._commit_unless_abandoned(shard, group)
                # A tenant with a backlog leaves half of the time to the others, if there are any.
                if is_shared and sum(len(each.records) for each in queue) > most:
                    await asyncio.sleep(time.monotonic() - began)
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
            if len(group) > 1 and not isinstance(error, RunglassError):  # one batch may be to blame
                for request in group:
                    await self._commit(shard, [request])
                return
            for request in group:
                if not request.outcomes.done():
                    request.outcomes.set_exception(error)
            return
        for request in group:
            own = list(islice(outcomes, len(request.records)))
            if not request.outcomes.done():
                request.outcomes.set_result(own)


def _take(queue: deque[_Request], most_records: int) -> list[_Request]:
    """Takes at least one request whose caller is still waiting, if there is one."""
    group: list[_Request] = []
    while queue and (not group or len(queue[0].records) <= most_records):
        if not (request := queue.popleft()).outcomes.done():
            group.append(request)
            most_records -= len(request.records)
    return group
