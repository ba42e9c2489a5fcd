"""A namespace's attribute registry, across its shards.

The first shard decides each change and journals it. The others replay that journal, so they converge
whatever fails on the way.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from functools import partial

from ..core.access import Permission, Scope
from ..core.attributes import KeyReport, RegistryChange, check_key, merge_reports
from ..core.check import check_page_size
from ..core.errors import DeadlineExceeded, InvalidQuery, Unavailable, did_you_mean, quoted
from ..core.freshness import Freshness
from ..core.placement import Shard
from ..core.values import AttributeType
from . import registry
from .backend import NamespaceWork
from .cluster import Cluster
from .namespaces import Namespace
from .reprojection import reproject_batch
from .running.allowance import Allowance
from .running.pacing import PAUSE_BETWEEN_BATCHES
from .running.transaction import Transaction

_REPROJECT_INLINE_SECONDS = 3.0


class Catalogue:
    def __init__(self, cluster: Cluster, scope: Scope, allowance: Allowance | None) -> None:
        scope.grant.require(Permission.READ)
        self._cluster = cluster
        self._scope = scope
        self._allowance = allowance
        self._shards = cluster.shards(scope.namespace)

    async def definitions(self) -> list[KeyReport]:
        """In order of key."""
        return await self._reports(
            lambda transaction, share: registry.key_reports(
                transaction, share, sorted(share.registry.definitions)
            )
        )

    async def reports(self, keys: Sequence[str]) -> list[KeyReport]:
        reports, freshness = await self.partial_reports(keys)
        freshness.require_complete()
        return reports

    async def partial_reports(self, keys: Sequence[str]) -> tuple[list[KeyReport], Freshness]:
        """From whichever shards answer, for counts that go with an answer that can say it is partial."""
        checked = list(map(check_key, keys))
        return await self._gather(
            lambda transaction, share: registry.key_reports(transaction, share, checked)
        )

    async def unregistered(self, first: int) -> list[KeyReport]:
        """The keys that each shard holds most widely, with their counts over all shards."""
        check_page_size(first)
        leading = await self._reports(
            lambda transaction, share: registry.unregistered_keys(transaction, share, first)
        )
        reports = (
            leading if len(self._shards) == 1 else await self.reports([report.key for report in leading])
        )
        return sorted(reports, key=lambda report: (-report.value_count, report.key))[:first]

    async def journal(self, key: str | None, first: int) -> list[RegistryChange]:
        """The newest changes come first."""
        check_page_size(first)
        key = None if key is None else check_key(key)
        answers = await self._cluster.read(
            self._shards[:1],
            lambda transaction, share: registry.journal(transaction, share, key, first),
            self._allowance or self._cluster.own_allowance(),
        )
        return answers.results[0]

    async def register(
        self, key: str, type: AttributeType, *, replace: bool = True, declared_as: str | None = None
    ) -> bool:
        """Whether anything changed. Values already held are stale until they are reprojected."""

        async def work(transaction: Transaction, share: Namespace) -> bool:
            held = share.registry.definitions.get(key)
            if held is not None and (held.type is type or not replace):
                return False
            await registry.record(transaction, share, key, type, self._scope.grant.subject, declared_as)
            return True

        return await self._change(key, work, create=True)

    async def unregister(self, key: str) -> bool:
        """Whether it was registered. Its values are kept."""

        async def work(transaction: Transaction, share: Namespace) -> bool:
            if key in share.registry.definitions:
                await registry.record(transaction, share, key, None, self._scope.grant.subject)
            return key in share.registry.definitions

        return await self._change(key, work, create=False)

    async def reprojection(self, key: str) -> AsyncIterator[float]:
        """Reprojects a batch at a time, and yields the share of the work that is done after each."""

        async def require_registered(_: Transaction, share: Namespace) -> bool:
            if key not in (known := share.registry.definitions):
                raise InvalidQuery(
                    f"The attribute {quoted(key)} is not registered.{did_you_mean(key, known)}", field="key"
                )
            return True

        await self._change(key, require_registered, create=False)
        for finished, shard in enumerate(self._shards):
            while (done := await reproject_more(self._cluster, shard, key)) < 1:
                yield (finished + done) / len(self._shards)
                await asyncio.sleep(PAUSE_BETWEEN_BATCHES)
        yield 1.0

    async def reproject(self, key: str) -> KeyReport:
        """Works for as long as a caller can be kept waiting. A server's upkeep does the rest."""
        give_up_at = time.monotonic() + _REPROJECT_INLINE_SECONDS
        async for _ in self.reprojection(key):
            if time.monotonic() >= give_up_at:
                break
        return (await self.reports([key]))[0]

    async def _change(self, key: str, work: NamespaceWork[bool], create: bool) -> bool:
        self._scope.grant.require(Permission.ADMIN)
        check_key(key)
        changed = await self._cluster.write(self._shards[0], work, create=create)
        try:
            await spread_changes(self._cluster, self._shards)
        except (Unavailable, DeadlineExceeded) as error:
            raise Unavailable(
                f"The registry is saved, and will reach every shard when it can. {error.message}"
            ) from None
        return changed

    async def _reports(self, work: NamespaceWork[list[KeyReport]]) -> list[KeyReport]:
        reports, freshness = await self._gather(work)
        freshness.require_complete()
        return reports

    async def _gather(self, work: NamespaceWork[list[KeyReport]]) -> tuple[list[KeyReport], Freshness]:
        answers = await self._cluster.read(
            self._shards, work, self._allowance or self._cluster.own_allowance()
        )
        return merge_reports(report for reports in answers.results for report in reports), answers.freshness


async def reproject_more(cluster: Cluster, shard: Shard, key: str) -> float:
    return await cluster.write(shard, partial(reproject_batch, key=key))


async def spread_changes(cluster: Cluster, shards: Sequence[Shard]) -> None:
    """Brings each shard that it can reach up to the first one's journal, and fails if any is left."""
    outcomes = await asyncio.gather(
        *(_catch_up(cluster, shards[0], shard) for shard in shards[1:]), return_exceptions=True
    )
    if failure := next(filter(None, outcomes), None):
        raise failure


async def _catch_up(cluster: Cluster, first: Shard, shard: Shard) -> None:
    async def changes_held(_: Transaction, share: Namespace) -> int:
        return share.registry_changes

    allowance = cluster.own_allowance()
    try:
        async with asyncio.timeout(cluster.shard_timeout_ms / 1_000):
            (held,) = (await cluster.read([shard], changes_held, allowance)).results
    except TimeoutError:
        raise Unavailable(f"Shard {shard.backend} does not answer.") from None
    (owed,) = (
        await cluster.read(
            [first], lambda transaction, share: registry.changes_after(transaction, share, held), allowance
        )
    ).results
    for change in owed:
        await cluster.write(
            shard,
            lambda transaction, share, change=change: registry.replay(transaction, share, change),
            create=True,
        )
