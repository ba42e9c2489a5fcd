"""Routes work to the shards of a namespace, and uses a store only for what it records that it owns."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

import sqlalchemy as sa

from ..core.access import EVERY_NAMESPACE
from ..core.errors import DeadlineExceeded, InvalidQuery, RunglassError, Unavailable, quoted
from ..core.freshness import Freshness, ShardState
from ..core.placement import Shard, divide
from .backend import Backend, NamespaceWork
from .namespaces import SERVED, Namespace, State, claim
from .running.allowance import Allowance
from .running.runner import DatabaseUnavailable
from .running.transaction import Transaction
from .tables import namespaces
from .versions import unusable

log = logging.getLogger(__name__)

Result = TypeVar("Result")

DEFAULT_BACKEND = "main"
# A new namespace or a registry change reaches the shards one after another, so a read may catch it half way.
_CHANGE_SECONDS = 0.2


class Misplaced(Unavailable):
    """The settings and a store disagree about what the store holds."""


class _Unclaimed(RunglassError):
    pass


@dataclass(frozen=True, slots=True)
class Answers(Generic[Result]):
    """From the shards that answered, of which there is at least one."""

    results: list[Result]
    freshness: Freshness

    def complete(self) -> list[Result]:
        self.freshness.require_complete()
        return self.results


@dataclass(slots=True)
class _Reply(Generic[Result]):
    shard: Shard
    share: Namespace | None = None
    results: tuple[Result, ...] = ()
    refusal: InvalidQuery | None = None
    failure: RunglassError | None = None

    def state(self) -> ShardState:
        where = (self.shard.namespace, self.shard.backend, self.shard.first_hash, self.shard.last_hash)
        if self.failure or self.share is None:
            return ShardState(*where, problem=self.failure and self.failure.message)
        return ShardState(
            *where, self.share.placement_epoch, self.share.last_position, self.share.projected_at
        )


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
        # The home of the namespaces that the settings do not name.
        implied = [name for name in self.backends if name == DEFAULT_BACKEND or len(backends) == 1]
        self.default_placement = placements.get(EVERY_NAMESPACE, implied)
        self.shard_timeout_ms = shard_timeout_ms
        # A window or None for each namespace of the settings. "*" stands only for the others.
        self.retention = retention or {}
        self._scans_at_once = max(1, min(backend.runner.pool.size for backend in backends) // 8)
        self._scan_turns: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    @asynccontextmanager
    async def turn_to_scan(self, allowance: Allowance) -> AsyncGenerator[None]:
        """An aggregate can keep a core busy, so a tenant runs only one for every 8 connections."""
        turns = self._scan_turns.setdefault(allowance.tenant, asyncio.Semaphore(self._scans_at_once))
        try:
            async with asyncio.timeout(allowance.seconds_left):
                await turns.acquire()
        except TimeoutError:
            raise allowance.meter.overdue() from None
        try:
            yield
        finally:
            turns.release()

    def shards(self, namespace: str) -> list[Shard]:
        if backends := self.placements.get(namespace, self.default_placement):
            return divide(namespace, backends)
        raise InvalidQuery(
            f"The settings give the namespace {quoted(namespace)} no backend.", field="namespace"
        )

    async def unlisted_namespaces(self, allowance: Allowance) -> set[str]:
        """Those that have been written to, and that the settings do not name."""
        written = sa.select(namespaces.c.name).where(namespaces.c.state != State.ABANDONED.value)
        # Each of them knows them all, so one answer is enough.
        found, failures = await self.survey(
            "", self.default_placement, lambda transaction, _: transaction.fetch(written), allowance
        )
        if failures and not found:
            raise next(iter(failures.values()))
        return {row.name for rows in found.values() for row in rows} - self.placements.keys()

    def own_allowance(self) -> Allowance:
        """For a read that is no tenant's query."""
        return Allowance(next(iter(self.backends.values())).own_budget)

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
        self, shards: Sequence[Shard], work: NamespaceWork[Result], allowance: Allowance, glance: bool = False
    ) -> Answers[Result]:
        """Runs the work on each shard at once. Fails only if the query is at fault, or no shard answers."""
        replies = await self._scatter(shards, work, allowance, glance=glance)
        if await self._out_of_step(replies, allowance):
            await asyncio.sleep(_CHANGE_SECONDS)
            replies = await self._scatter(shards, work, allowance)
            for reply, failure in await self._out_of_step(replies, allowance):
                reply.failure = failure
        answered = [reply for reply in replies if reply.failure is None]
        if not answered:
            raise replies[0].failure or Unavailable("No shard answered.")
        if refusal := next((reply.refusal for reply in answered if reply.refusal), None):
            raise refusal
        freshness = Freshness(tuple(reply.state() for reply in replies))
        return Answers([result for reply in answered for result in reply.results], freshness)

    async def write(self, shard: Shard, work: NamespaceWork[Result], *, create: bool = False) -> Result:
        """Without `create`, a namespace that has never been written to is left so, and reads as empty."""

        async def checked(transaction: Transaction, share: Namespace) -> Result:
            _check_ownership(shard, share)
            if share.state is State.LEAVING:
                raise Unavailable("The namespace is being moved, and takes no writes until that is done.")
            if share.state is not State.ACTIVE and not is_prepared:
                raise _Unclaimed(shard.namespace)
            return await work(transaction, share)

        backend, is_prepared = self.backends[shard.backend], False
        try:
            return await backend.write(shard.namespace, checked)
        except _Unclaimed:
            if create:
                await self._create(shard.namespace)
            else:  # fails if the store is not the namespace's home
                await self.read([shard], share_of, self.own_allowance())
            is_prepared = not create
            return await backend.write(shard.namespace, checked)

    async def shares(self, name: str, allowance: Allowance) -> dict[str, Namespace]:
        """What each backend that answers holds of the namespace, whatever the settings say."""
        return (await self.survey(name, list(self.backends), share_of, allowance))[0]

    async def survey(
        self, name: str, backends: Sequence[str], work: NamespaceWork[Result], allowance: Allowance
    ) -> tuple[dict[str, Result], dict[str, RunglassError]]:
        """The results and the failures by backend, with no check of what each one owns."""
        everywhere = [Shard(name, backend, 0, 0) for backend in backends]
        replies = await self._scatter(everywhere, work, allowance, checked=False)
        return (
            {reply.shard.backend: reply.results[0] for reply in replies if not reply.failure},
            {reply.shard.backend: reply.failure for reply in replies if reply.failure},
        )

    async def _out_of_step(
        self, replies: Sequence[_Reply[Result]], allowance: Allowance
    ) -> list[tuple[_Reply[Result], Unavailable]]:
        """The shards that answered, but lack the namespace or a change to its registry."""
        found: list[tuple[_Reply[Result], Unavailable]] = []
        shares = [(reply, reply.share) for reply in replies if reply.share and not reply.failure]
        unseen = {share.name for _, share in shares if not share.id}
        objections = {name: await self._why_not_new(name, allowance) for name in unseen}
        for reply, share in shares:
            if not share.id:
                if failure := objections[share.name]:
                    found.append((reply, failure))
            elif any(
                other.name == share.name and other.registry_changes > share.registry_changes
                for _, other in shares
            ):
                found.append(
                    (reply, Unavailable("It has not yet been given a change to the attribute registry."))
                )
        return found

    async def _why_not_new(self, name: str, allowance: Allowance) -> Unavailable | None:
        """A store with no share of a namespace is its rightful home only if no store has served it."""
        if len(self.backends) == 1:
            return None
        shares = await self.shares(name, allowance)
        for backend, share in sorted(shares.items(), key=lambda item: -item[1].placement_epoch):
            if share.state not in (None, State.CLAIMED):
                verb = "is being moved to" if share.state is State.ARRIVING else "lives on"
                return Misplaced(
                    f"This store holds none of {quoted(name)}, but backend {quoted(backend)} records "
                    f"that it {verb} {', '.join(share.layout)}. Check the backends' URLs, and the "
                    "namespace's list of them."
                )
        # An empty store may have taken a shard's place, and only the other shards could tell.
        if silent := [shard.backend for shard in self.shards(name) if shard.backend not in shares]:
            return Unavailable(
                f"Whether {quoted(name)} is new cannot be told until backend {quoted(silent[0])} answers."
            )
        return None

    async def _create(self, name: str) -> None:
        """Claims every shard before it activates any, so that a crash half way leaves nothing ambiguous."""
        shards = self.shards(name)
        layout = [shard.backend for shard in shards]
        # The claims come before any activation, so a share that is missing after one is seen is really lost.
        failure = await self._why_not_new(name, self.own_allowance())
        if failure is None:
            for shard in shards:
                await self.backends[shard.backend].write(
                    name,
                    lambda transaction, _, shard=shard: claim(transaction, shard, layout, 1, State.CLAIMED),
                )
        elif not isinstance(failure, Misplaced):
            raise failure
        for shard in shards:

            async def confirm(_: Transaction, share: Namespace, shard: Shard = shard) -> None:
                if failure and not share.id:
                    raise failure
                _check_ownership(shard, share)

            await self.backends[shard.backend].write(name, confirm)
        for shard in shards:
            await self.backends[shard.backend].write(name, _activate)

    async def _scatter(
        self,
        shards: Sequence[Shard],
        work: NamespaceWork[Result],
        allowance: Allowance,
        checked: bool = True,
        glance: bool = False,
    ) -> list[_Reply[Result]]:
        replies = [_Reply[Result](shard) for shard in shards]
        if len(replies) == 1:
            await self._ask(replies[0], work, allowance, checked, glance)
            return replies
        asking = {
            asyncio.create_task(self._ask(reply, work, allowance, checked, glance)): reply
            for reply in replies
        }
        waiting, patience = set(asking), None
        try:
            while waiting:
                done, waiting = await asyncio.wait(
                    waiting, timeout=patience, return_when=asyncio.FIRST_COMPLETED
                )
                for task in done:
                    task.result()
                    if asking[task].failure is None:  # a shard is slow only beside one that is not
                        patience = self.shard_timeout_ms / 1_000
                if not done:
                    break
        finally:
            for task in asking:
                task.cancel()
            await asyncio.gather(*asking, return_exceptions=True)
        for task in waiting:
            allowance.given_up_on.add(asking[task].shard.backend)
            asking[task].failure = self._too_slow()
        return replies

    async def _ask(
        self,
        reply: _Reply[Result],
        work: NamespaceWork[Result],
        allowance: Allowance,
        checked: bool,
        glance: bool,
    ) -> None:
        async def owned(transaction: Transaction, share: Namespace) -> Result:
            if checked:
                _check_ownership(reply.shard, share)
            reply.share = share
            return await work(transaction, share)

        try:
            if reply.shard.backend in allowance.given_up_on:
                raise self._too_slow()
            reply.results = (
                await self.backends[reply.shard.backend].read(
                    reply.shard.namespace, owned, allowance, glance=glance
                ),
            )
        except (Unavailable, DeadlineExceeded) as error:
            reply.failure = error
        except InvalidQuery as error:  # it may be the shard that is at fault: empty, or behind
            reply.refusal = error

    def _too_slow(self) -> Unavailable:
        return Unavailable(f"It was still working {self.shard_timeout_ms:,} ms after the other shards.")


def _check_ownership(shard: Shard, share: Namespace) -> None:
    owns_the_range = (share.first_hash, share.last_hash) == (shard.first_hash, shard.last_hash)
    if not share.id or (owns_the_range and share.state in SERVED):
        return
    name, layout = quoted(shard.namespace), ", ".join(share.layout)
    if share.state is State.MOVED:
        raise Misplaced(f"{name} has moved to {layout}. Give it those backends in the settings, and restart.")
    if share.state not in SERVED:
        raise Misplaced(f"{name} is still being moved to {layout}. Let `runglass move` finish.")
    raise Misplaced(
        f"The settings give backend {quoted(shard.backend)} other hashes of {name} than it owns: the "
        f"namespace lives on {layout}, in that order. Give it that list in the settings and restart, or "
        "use `runglass move`."
    )


async def share_of(_: Transaction, share: Namespace) -> Namespace:
    return share


async def _activate(transaction: Transaction, share: Namespace) -> None:
    if share.state is State.CLAIMED:
        await transaction.execute(share.update(state=State.ACTIVE.value))
