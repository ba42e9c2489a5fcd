"""Serves the subscribers that are waiting on a shard together, from one snapshot.

That leaves them all at the same mark, so that their next read is shared in full.
"""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ...core.attributes import Registry
from ...core.budget import Budget
from ...core.check import Checker
from ...core.errors import DeadlineExceeded, InvalidQuery, ResourceExhausted, Unavailable
from ...core.feed import Mark, expired
from ...core.freshness import MISSING_STEPS
from ...core.placement import Shard
from ...core.query import Filter, ListQuery
from ..connections.request_budget import RequestBudget
from ..connections.transaction import Transaction
from ..sharding.cluster import Cluster
from ..sharding.commits import contains
from ..sharding.stored_shard import StoredShard
from .batches import Batch, BatchReader


@dataclass(slots=True)
class Interest:
    """What one subscriber wants of one shard."""

    reader: BatchReader
    query: ListQuery[object]
    now: int
    _checked: tuple[Registry, Filter] | None = field(default=None, init=False)

    def checked_filter(self, shard: StoredShard) -> Filter:
        if self._checked is None or self._checked[0] is not shard.registry:
            checker = Checker(shard.registry, self.query.entity)
            where, _ = checker.selection(self.query.where, self.query.text, self.now)
            checker.refuse_unannounced_changes()
            if checker.needs_steps and not shard.has_all_steps:
                raise Unavailable(MISSING_STEPS)
            self._checked = shard.registry, where
        return self._checked[1]


class Lane(NamedTuple):
    """Subscribers in one lane share reads. Those that are catching up get their own, to delay no others."""

    shard: Shard
    tenant: str
    budget: Budget
    is_behind: bool


class _Request(NamedTuple):
    interest: Interest
    mark: Mark
    answer: asyncio.Future[Batch]

    def settle(self, outcome: Batch | Exception) -> None:
        if self.answer.done():  # the subscriber has gone
            return
        if isinstance(outcome, Batch):
            self.answer.set_result(outcome)
        else:
            self.answer.set_exception(outcome)


class SharedReads:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._waiting: dict[Lane, list[_Request]] = {}
        self._tasks: dict[Lane, asyncio.Task[None]] = {}

    def read(self, lane: Lane, interest: Interest, mark: Mark) -> asyncio.Future[Batch]:
        request = _Request(interest, mark, asyncio.get_running_loop().create_future())
        self._waiting.setdefault(lane, []).append(request)
        if lane not in self._tasks:
            self._tasks[lane] = asyncio.create_task(self._drain(lane))
        return request.answer

    async def _drain(self, lane: Lane) -> None:
        try:
            while requests := self._waiting.pop(lane, None):
                serving = asyncio.create_task(self._serve(lane, requests))
                try:
                    await asyncio.wait([request.answer for request in requests])
                finally:
                    serving.cancel()  # all of its subscribers may have left
        finally:
            del self._tasks[lane]

    async def _serve(self, lane: Lane, requests: Sequence[_Request]) -> None:
        outcomes: Sequence[tuple[_Request, Batch | Exception]]
        try:
            with RequestBudget(lane.budget, lane.tenant) as request_budget:
                answers = await self._cluster.read(
                    [lane.shard],
                    lambda transaction, shard: _answer(transaction, shard, requests),
                    request_budget,
                )
            (outcomes,) = answers.results
        except Exception as error:
            if isinstance(error, ResourceExhausted | DeadlineExceeded) and len(requests) > 1:
                # The budget is each subscriber's own, so one costly filter must not end the others.
                half = len(requests) // 2
                await asyncio.gather(self._serve(lane, requests[:half]), self._serve(lane, requests[half:]))
                return
            if isinstance(error, Unavailable) and "missingShards" not in error.details:
                backend = lane.shard.backend
                error = Unavailable(f"Shard {backend}: {error.message}", missingShards=[backend])
            outcomes = [(request, error) for request in requests]
        for request, outcome in outcomes:
            request.settle(outcome)


async def can_resume(transaction: Transaction, shard: StoredShard, mark: Mark) -> bool:
    """False after a move, or a restore to before the mark was read: positions then mean something else."""
    return mark.position <= shard.last_position and await contains(transaction, shard, mark.commit)


async def _answer(
    transaction: Transaction, shard: StoredShard, requests: Sequence[_Request]
) -> list[tuple[_Request, Batch | Exception]]:
    outcomes: list[tuple[_Request, Batch | Exception]] = []
    alike = defaultdict[tuple[BatchReader, Mark], dict[Filter, list[_Request]]](dict)
    for request in requests:
        try:
            where = request.interest.checked_filter(shard)
            alike[request.interest.reader, request.mark].setdefault(where, []).append(request)
        except (InvalidQuery, Unavailable) as error:
            outcomes.append((request, error))
    for (reader, mark), by_filter in alike.items():
        if await can_resume(transaction, shard, mark):
            batches = await reader(transaction, shard, mark, by_filter.keys())
        else:
            batches = dict.fromkeys(by_filter, expired())
        outcomes += [(request, batches[where]) for where, those in by_filter.items() for request in those]
    return outcomes
