"""Asks several shards at once, and does not let a slow one hold up the rest for long."""

from __future__ import annotations  # or each read evaluates those of its inner functions

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from ...core.errors import DeadlineExceeded, InvalidQuery, RunglassError, Unavailable
from ...core.freshness import ShardState
from ...core.placement import Shard
from ..connections.request_budget import RequestBudget
from ..connections.transaction import Transaction
from .backend import Backend, ShardWork
from .ownership import check_ownership
from .stored_shard import StoredShard

Result = TypeVar("Result")


@dataclass(slots=True)
class Reply(Generic[Result]):
    shard: Shard
    stored: StoredShard | None = None
    results: tuple[Result, ...] = ()
    refusal: InvalidQuery | None = None
    failure: RunglassError | None = None

    def state(self) -> ShardState:
        where = (self.shard.namespace, self.shard.backend, self.shard.first_hash, self.shard.last_hash)
        if self.failure or self.stored is None:
            return ShardState(*where, problem=self.failure and self.failure.message)
        held = self.stored
        progress = (held.placement_epoch, held.last_position, held.projected_at, held.commit)
        return ShardState(*where, *progress, held.problem, held.reads_steps)


@dataclass(frozen=True, slots=True)
class Scatter:
    backends: Mapping[str, Backend]
    shard_timeout_ms: int

    async def ask(
        self,
        shards: Sequence[Shard],
        work: ShardWork[Result],
        request_budget: RequestBudget,
        checked: bool = True,
        single_statement: bool = False,
    ) -> list[Reply[Result]]:
        async def ask_one(reply: Reply[Result]) -> None:
            async def owned(transaction: Transaction, stored: StoredShard) -> Result:
                if checked:
                    check_ownership(reply.shard, stored)
                reply.stored = stored
                return await work(transaction, stored)

            backend, name = self.backends[reply.shard.backend], reply.shard.namespace
            try:
                if backend.name in request_budget.given_up_on:
                    raise self._too_slow()
                reply.results = (await backend.read(name, owned, request_budget, None, single_statement),)
            except (Unavailable, DeadlineExceeded) as error:
                reply.failure = error
            except InvalidQuery as error:  # the shard may be at fault, because it is empty or behind
                reply.refusal = error

        replies: list[Reply[Result]] = [Reply(shard) for shard in shards]
        if len(replies) == 1:
            await ask_one(replies[0])
            return replies
        asking = {asyncio.create_task(ask_one(reply)): reply for reply in replies}
        waiting, timeout = set(asking), None
        try:
            while waiting:
                done, waiting = await asyncio.wait(
                    waiting, timeout=timeout, return_when=asyncio.FIRST_COMPLETED
                )
                for task in done:
                    task.result()
                    if asking[task].failure is None:  # the timeout starts once one shard has answered
                        timeout = self.shard_timeout_ms / 1_000
                if not done:
                    break
        finally:
            for task in asking:
                task.cancel()
            await asyncio.gather(*asking, return_exceptions=True)
        for task in waiting:
            request_budget.given_up_on.add(asking[task].shard.backend)
            asking[task].failure = self._too_slow()
        return replies

    def _too_slow(self) -> Unavailable:
        return Unavailable(f"It was still working {self.shard_timeout_ms:,} ms after the other shards.")
