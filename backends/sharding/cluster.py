"""Routes work to the shards of a namespace, and uses a store only for what it records that it owns."""

import asyncio
import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Generic, TypeVar

import sqlalchemy as sa

from ...core.access import EVERY_NAMESPACE
from ...core.errors import InvalidQuery, RunglassError, Unavailable, quoted
from ...core.freshness import Freshness
from ...core.placement import Shard, divide, empty_shard
from ..connections.activity import Activity
from ..connections.aggregate_limiter import AggregateLimiter
from ..connections.request_budget import RequestBudget
from ..connections.runner import DatabaseUnavailable
from ..connections.transaction import Transaction
from ..connections.versions import unusable
from ..tables import namespaces
from .backend import Backend, ShardWork
from .ownership import Misplaced, check_ownership, why_not_new
from .scatter import Reply, Scatter
from .stored_shard import State, StoredShard, claim

log = logging.getLogger(__name__)

Result = TypeVar("Result")

DEFAULT_BACKEND = "main"
# A new namespace or a registry change reaches the shards one after another, so a read may catch it half way.
_CHANGE_SECONDS = 0.2

_divided = lru_cache(maxsize=1_024)(divide)


class _Unclaimed(RunglassError):
    pass


@dataclass(frozen=True, slots=True)
class Answers(Generic[Result]):
    """Holds the results of the shards that answered. There is at least one."""

    results: list[Result]
    freshness: Freshness

    def complete(self) -> list[Result]:
        self.freshness.require_complete()
        return self.results


class Cluster:
    def __init__(
        self,
        backends: Sequence[Backend],
        placements: Mapping[str, Sequence[str]],
        shard_timeout_ms: int = 10_000,
        retention: Mapping[str, str | None] | None = None,
    ) -> None:
        self.backends = {backend.name: backend for backend in backends}
        self.placements = {name: listed for name, listed in placements.items() if name != EVERY_NAMESPACE}
        # These backends hold the namespaces that the settings do not name.
        implied = [name for name in self.backends if name == DEFAULT_BACKEND or len(backends) == 1]
        self.default_placement = placements.get(EVERY_NAMESPACE, implied)
        self.shard_timeout_ms = shard_timeout_ms
        self._scatter = Scatter(self.backends, shard_timeout_ms)
        # Each namespace of the settings has a retention period or None. "*" stands only for the others.
        self.retention = retention or {}
        self.activity = Activity()
        self.aggregate_limiter = AggregateLimiter([backend.runner for backend in backends], self.activity)

    def shards(self, namespace: str) -> list[Shard]:
        if backends := self.placements.get(namespace, self.default_placement):
            return list(_divided(namespace, tuple(backends)))
        raise InvalidQuery(
            f"The settings give the namespace {quoted(namespace)} no backend.", field="namespace"
        )

    def shards_on(self, backend: str, namespace: str) -> list[Shard]:
        return [shard for shard in self.shards(namespace) if shard.backend == backend]

    async def unlisted_namespaces(self, request_budget: RequestBudget) -> set[str]:
        """Returns those that have been written to, and that the settings do not name."""
        written = sa.select(namespaces.c.name).where(namespaces.c.state != State.ABANDONED.value)
        # Every default backend lists every namespace, so one answer is enough.
        found, failures = await self.ask_backends(
            "", self.default_placement, lambda transaction, _: transaction.fetch(written), request_budget
        )
        if failures and not found:
            raise next(iter(failures.values()))
        return {row.name for rows in found.values() for row in rows} - self.placements.keys()

    def internal_budget(self) -> RequestBudget:
        """Use this for a read that is no tenant's query."""
        return RequestBudget(next(iter(self.backends.values())).own_budget)

    async def verify(self) -> None:
        """A backend that is down is checked when it returns, provided that some other is up."""
        errors = await asyncio.gather(
            *(each.verify() for each in self.backends.values()), return_exceptions=True
        )
        for name, error in zip(self.backends, errors, strict=True):
            if isinstance(error, DatabaseUnavailable):
                if all(errors):
                    raise unusable(name, error.reason)
                log.warning("%s Starting without it.", unusable(name, error.reason).message)
            elif error is not None:
                raise error

    async def close(self) -> None:
        await asyncio.gather(*(backend.runner.close() for backend in self.backends.values()))

    async def read(
        self,
        shards: Sequence[Shard],
        work: ShardWork[Result],
        request_budget: RequestBudget,
        single_statement: bool = False,
    ) -> Answers[Result]:
        """Runs the work on each shard at once. Fails only if the query is at fault, or no shard answers."""
        self.activity.note(request_budget.tenant)
        replies = await self._scatter.ask(shards, work, request_budget, single_statement=single_statement)
        if len(replies) == 1 and (lone := replies[0]).results and lone.stored and lone.stored.id:
            return Answers(list(lone.results), Freshness((lone.state(),)))  # none can disagree with it
        if await self._out_of_step(replies, request_budget):
            await asyncio.sleep(_CHANGE_SECONDS)
            replies = await self._scatter.ask(shards, work, request_budget)
            for reply, failure in await self._out_of_step(replies, request_budget):
                reply.failure = failure
        answered = [reply for reply in replies if reply.failure is None]
        if not answered:
            failure = replies[0].failure or Unavailable("No shard answered.")
            if isinstance(failure, DatabaseUnavailable) and len(self.backends) > 1:
                _freshness(replies).require_complete()  # it names the shards
            raise failure
        if refusal := next((reply.refusal for reply in answered if reply.refusal), None):
            raise refusal
        return Answers([result for reply in answered for result in reply.results], _freshness(replies))

    async def write(self, shard: Shard, work: ShardWork[Result], *, create: bool = False) -> Result:
        """Without `create`, a namespace that has never been written to is left so, and reads as empty."""

        async def checked(transaction: Transaction, stored: StoredShard) -> Result:
            check_ownership(shard, stored)
            if stored.state is State.LEAVING:
                raise Unavailable("The namespace is being moved, and takes no writes until that is done.")
            if stored.state is not State.ACTIVE and not is_prepared:
                raise _Unclaimed(shard.namespace)
            return await work(transaction, stored)

        backend, is_prepared = self.backends[shard.backend], False
        try:
            return await backend.write(shard.namespace, checked)
        except _Unclaimed:
            if create:
                await self._create(shard.namespace)
            else:  # fails if the store is not the namespace's home
                await self.read([shard], get_stored, self.internal_budget())
            is_prepared = not create
            return await backend.write(shard.namespace, checked)

    async def stored_shards(self, name: str, request_budget: RequestBudget) -> dict[str, StoredShard]:
        """Returns what each backend that answers holds of the namespace, whatever the settings say."""
        return (await self.ask_backends(name, self.backends, get_stored, request_budget))[0]

    async def ask_backends(
        self, name: str, backends: Collection[str], work: ShardWork[Result], request_budget: RequestBudget
    ) -> tuple[dict[str, Result], dict[str, RunglassError]]:
        """Returns the results and the failures by backend, and does not check what each one owns."""
        everywhere = [empty_shard(name, backend) for backend in backends]
        replies = await self._scatter.ask(everywhere, work, request_budget, checked=False)
        return (
            {reply.shard.backend: reply.results[0] for reply in replies if not reply.failure},
            {reply.shard.backend: reply.failure for reply in replies if reply.failure},
        )

    async def _out_of_step(
        self, replies: Sequence[Reply[Result]], request_budget: RequestBudget
    ) -> list[tuple[Reply[Result], Unavailable]]:
        """Finds the shards that answered, but lack the namespace or disagree about its registry."""
        found: list[tuple[Reply[Result], Unavailable]] = []
        held = [(reply, reply.stored) for reply in replies if reply.stored and not reply.failure]
        unseen = {stored.name for _, stored in held if not stored.id}
        objections = {name: await self._why_not_new(name, request_budget) for name in unseen}
        for reply, stored in held:
            if not stored.id:
                if failure := objections[stored.name]:
                    found.append((reply, failure))
            elif len(held) > 1 and stored.registry_version != self._newest_registry(stored.name, held):
                behind = Unavailable("It has not yet been given a change to the attribute registry.")
                found.append((reply, behind))
        return found

    def _newest_registry(
        self, name: str, held: Sequence[tuple[Reply[Result], StoredShard]]
    ) -> tuple[int, int]:
        """The first shard decides, even if it was restored to fewer changes than the others have."""
        first = self.shards(name)[0]
        return max(
            (reply.shard == first, stored.registry_version)
            for reply, stored in held
            if stored.name == name and stored.id
        )[1]

    async def _why_not_new(self, name: str, request_budget: RequestBudget) -> Unavailable | None:
        if len(self.backends) == 1:
            return None
        held, silent = await self.ask_backends(name, self.backends, get_stored, request_budget)
        # The default backends have a placement pointer for every namespace, so the others need not all be up.
        required = {*self.placements.get(name, ()), *(self.default_placement or self.backends)}
        return why_not_new(name, held, required.intersection(silent))

    async def _create(self, name: str) -> None:
        """Claims every shard before it activates any, so that a crash half way leaves nothing ambiguous."""
        shards = self.shards(name)
        layout = [shard.backend for shard in shards]

        async def claim_as(state: State, shard: Shard) -> None:
            await self.backends[shard.backend].write(
                name, lambda each, _: claim(each, shard, layout, 1, state)
            )

        async def confirm(shard: Shard, _: Transaction, stored: StoredShard) -> None:
            if failure and not stored.id:
                raise failure
            check_ownership(shard, stored)

        # The claims come before any activation, so a shard that is missing after one is seen is really lost.
        failure = await self._why_not_new(name, self.internal_budget())
        if failure is None:
            for shard in shards:
                await claim_as(State.CLAIMED, shard)
        elif not isinstance(failure, Misplaced):
            raise failure
        for shard in shards:
            await self.backends[shard.backend].write(name, partial(confirm, shard))
        # Placement pointers keep the namespace from looking new if its own stores or its settings are lost.
        for backend in set(self.default_placement) - set(layout):
            await claim_as(State.MOVED, empty_shard(name, backend))
        for shard in shards:
            await self.backends[shard.backend].write(name, _activate)


def _freshness(replies: Sequence[Reply[Result]]) -> Freshness:
    return Freshness(tuple([reply.state() for reply in replies]))


async def get_stored(_: Transaction, stored: StoredShard) -> StoredShard:
    return stored


async def _activate(transaction: Transaction, stored: StoredShard) -> None:
    if stored.state is State.CLAIMED:
        await transaction.execute(stored.update(state=State.ACTIVE.value))
