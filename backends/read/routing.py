"""Sends a scan to the replica if it can answer, and anything else to the store."""

from collections.abc import Awaitable, Callable, Hashable, Iterable
from contextlib import suppress
from typing import TypeVar

from ..connections.snapshot import Mode, Snapshot
from ..connections.transaction import Transaction
from ..plan.plans import Target
from ..plan.scans import Scanned
from ..replica import CannotAnswer, Replica
from ..sharding.stored_shard import StoredShard

Result = TypeVar("Result")


class Router:
    """Serves one read, on each of its shards."""

    def __init__(self, replica: Replica | None, target_of: Callable[[Snapshot, StoredShard], Target]) -> None:
        self._replica = replica
        self._target_of = target_of
        # If the store needs the read again in a transaction, the replica is not tried a second time.
        self._left_to_store = set[Hashable]()

    def has_copies(self, namespaces: Iterable[str]) -> bool:
        """A copy that is up to date answers after one statement on its store, with no transaction."""
        return self._replica is not None and all(map(self._replica.has_copy_of, namespaces))

    async def run(
        self,
        transaction: Transaction,
        shard: StoredShard,
        read: Callable[[Snapshot], Awaitable[Result]],
        scanned: Callable[[], Scanned | None],
    ) -> Result:
        replica, place = self._replica, (transaction.dialect, shard.cache_key)
        if replica and replica.covers(transaction, shard) and place not in self._left_to_store:
            scan = scanned()
            if scan and await replica.is_quicker(transaction, self._target_of(transaction, shard), scan):
                with suppress(CannotAnswer):
                    return await replica.read(transaction, shard, scan.with_steps, read)
            if transaction.mode is Mode.SINGLE_STATEMENT:
                self._left_to_store.add(place)
        result = await read(transaction)
        transaction.request_budget.meter.answered_by.add("store")
        return result
