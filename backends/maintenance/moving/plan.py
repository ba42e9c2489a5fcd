"""One move: it claims the new shards, copies and checks the rows, and then switches."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from ....core.errors import InvalidQuery, RunglassError, Unavailable, did_you_mean, quoted
from ....core.placement import Shard, divide, empty_shard
from ...connections.transaction import Transaction
from ...sharding.cluster import Cluster
from ...sharding.ownership import Misplaced
from ...sharding.stored_shard import SERVED, State, StoredShard, claim, shards_named
from ...tables import namespaces
from ..copying import Overtaken, Report, ShardAtEpoch, copy, differences

_HOW_TO_GO_ON = "Run the same `runglass move` again to finish it, or abandon it with --abort."


@dataclass(frozen=True, slots=True)
class Move:
    cluster: Cluster
    name: str
    old_epoch: int
    origin: list[str]
    epoch: int
    destination: list[str]

    def new_shards(self) -> list[ShardAtEpoch]:
        """Returns the shards at the new epoch. Those on the origins come first, in order."""
        require_known(self.cluster, self.origin + self.destination)
        shards = {backend: empty_shard(self.name, backend) for backend in self.origin}
        shards |= {shard.backend: shard for shard in divide(self.name, self.destination)}
        return [ShardAtEpoch(self.cluster.backends[name], each, self.epoch) for name, each in shards.items()]

    async def carry_out(self, report: Report) -> None:
        new_shards = {target.shard.backend: target for target in self.new_shards()}
        origins = [
            ShardAtEpoch(self.cluster.backends[shard.backend], shard, self.old_epoch, State.LEAVING)
            for shard in divide(self.name, self.origin)
        ]
        targets = [replace(new_shards[backend], state=State.ARRIVING) for backend in self.destination]
        try:
            for target in new_shards.values():
                await target.write(partial(self._claim, target.shard))
            await copy(origins, targets, report)
            found = await differences(origins, targets, report)
        except Unavailable as error:
            raise Unavailable(f"{error.message} The move is unfinished. {_HOW_TO_GO_ON}") from None
        if found:
            raise RunglassError(
                f"The copy differs from the original in {', '.join(found)}. Nothing was switched. "
                "Abandon the move with --abort, which lets writes in again."
            )
        report("Switching", 0)
        await self.switch()

    async def switch(self) -> None:
        """No new shard takes a write while an old one could still serve reads that miss that write."""
        new_shards = self.new_shards()
        for target in new_shards[: len(self.origin)]:
            await target.write(self._retire)
        for target in new_shards:
            await target.write(partial(self._open, target.shard))

    def conflict(self, destination: Sequence[str]) -> InvalidQuery:
        return InvalidQuery(
            f"{quoted(self.name)} is already being moved to {', '.join(destination)}. {_HOW_TO_GO_ON}"
        )

    async def _claim(self, shard: Shard, transaction: Transaction, stored: StoredShard) -> None:
        rows = await transaction.fetch(shards_named(self.name))
        if stored.id:
            if stored.state is not State.ARRIVING:
                raise Overtaken(self.name)
            if list(stored.layout) != self.destination:
                raise self.conflict(stored.layout)
            if (stored.first_hash, stored.last_hash) != (shard.first_hash, shard.last_hash):
                raise InvalidQuery(
                    f"Backend {quoted(shard.backend)} is the same database as another backend of the move. "
                    "Abandon the move with --abort."
                )
            return
        if shard.backend == self.origin[0]:
            if rival := next((row for row in rows if row.state == State.ARRIVING), None):
                raise self.conflict(rival.layout.split())
            if not any(row.placement_epoch == self.old_epoch and row.state in SERVED for row in rows):
                raise Overtaken(self.name)
        await claim(transaction, shard, self.destination, self.epoch, State.ARRIVING)
        await change_state(transaction, self.name, SERVED, State.LEAVING, self.old_epoch)

    async def _retire(self, transaction: Transaction, stored: StoredShard) -> None:
        if stored.state is State.ABANDONED:
            raise Overtaken(self.name)
        await change_state(transaction, self.name, [State.LEAVING], State.RETIRED, self.old_epoch)

    async def _open(self, shard: Shard, transaction: Transaction, _: StoredShard) -> None:
        rows = await transaction.fetch(shards_named(self.name))
        if not any(row.placement_epoch >= self.epoch for row in rows):
            raise Misplaced(f"It has lost its copy of {quoted(self.name)}. Check its URL.")
        state = State.ACTIVE if shard.backend in self.destination else State.MOVED
        await change_state(transaction, self.name, [State.ARRIVING], state, self.epoch)


async def change_state(
    transaction: Transaction, name: str, old: Sequence[State], new: State, epoch: int
) -> None:
    """Changes the state of the shard at an epoch, if it is in one of the old states."""
    shard = (namespaces.c.name == name) & (namespaces.c.placement_epoch == epoch)
    in_old_state = namespaces.c.state.in_([state.value for state in old])
    await transaction.execute(namespaces.update().where(shard, in_old_state).values(state=new.value))


def require_known(cluster: Cluster, backends: Sequence[str]) -> None:
    for backend in backends:
        if backend not in cluster.backends:
            hint = did_you_mean(backend, cluster.backends)
            raise InvalidQuery(f"The settings have no backend {quoted(backend)}.{hint}")
