"""Works out from the stores' records where a namespace lives, and how far its moves have come."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ....core.errors import InvalidQuery, RunglassError, Unavailable, quoted
from ....core.placement import Shard, divide, empty_shard
from ...connections.transaction import Row
from ...sharding.cluster import Cluster
from ...sharding.ownership import Misplaced
from ...sharding.stored_shard import SERVED, State, shards_named
from ..copying import ShardAtEpoch
from .plan import Move, require_known


@dataclass(frozen=True, slots=True)
class Records:
    """Holds what the stores record of a namespace. The settings' placement plays no part."""

    cluster: Cluster
    name: str
    rows: Mapping[str, Sequence[Row]]
    failures: Mapping[str, RunglassError]

    @staticmethod
    async def of(cluster: Cluster, name: str) -> "Records":
        found = await cluster.ask_backends(
            name, cluster.backends, lambda each, _: each.fetch(shards_named(name)), cluster.internal_budget()
        )
        return Records(cluster, name, *found)

    def in_state(self, *states: State) -> list[tuple[str, Row]]:
        return [(backend, row) for backend, rows in self.rows.items() for row in rows if row.state in states]

    def at_epoch(self, backend: str, row: Row) -> ShardAtEpoch:
        shard = empty_shard(self.name, backend)
        return ShardAtEpoch(self.cluster.backends[backend], shard, row.placement_epoch)

    def abandoned_epochs(self) -> set[int]:
        return {row.placement_epoch for _, row in self.in_state(State.ABANDONED)}

    def home(self) -> tuple[int, list[str]]:
        """Returns the epoch and the backends of the placement that is served."""
        homes = {(row.placement_epoch, row.layout) for _, row in self.in_state(*SERVED)}
        if not homes:
            silent = f" No answer came from {', '.join(self.failures)}." if self.failures else ""
            raise InvalidQuery(f"No backend that answers holds the namespace {quoted(self.name)}.{silent}")
        if len(homes) > 1:
            rivals = " and on ".join(sorted(", ".join(layout.split()) for _, layout in homes))
            raise Misplaced(
                f"The stores record {quoted(self.name)} as living both on {rivals}. If another move has "
                "just switched, try again. If not, take the backends with the wrong one out of the settings."
            )
        ((epoch, layout),) = homes
        return epoch, layout.split()

    def move_under_way(self) -> Move | None:
        old_epoch, origin = self.home()
        self._require_answers(origin[:1])
        for row in self.rows[origin[0]]:
            if row.state == State.ARRIVING and row.placement_epoch > old_epoch:
                return self._move(old_epoch, origin, row)
        return None

    def new_move(self, destination: list[str]) -> Move:
        old_epoch, origin = self.home()
        self._require_answers(origin + destination)
        held = {Shard(self.name, at, row.first_hash, row.last_hash) for at, row in self.in_state(*SERVED)}
        shards = divide(self.name, origin)
        if lacking := [shard.backend for shard in shards if shard not in held]:
            raise Misplaced(f"Backend {quoted(lacking[0])} lacks its shard of the namespace. Check its URL.")
        if twins := [shard.backend for shard in held if shard.backend in destination and shard not in shards]:
            raise Misplaced(
                f"Backend {quoted(twins[0])} is a copy or another name of a store being moved from."
            )
        epoch = 1 + max(row.placement_epoch for rows in self.rows.values() for row in rows)
        return Move(self.cluster, self.name, old_epoch, origin, epoch, destination)

    def final_moves(self) -> list[Move]:
        """Returns the moves that can no longer be abandoned, and whose originals are still there."""
        moves: dict[int, Move] = {}
        abandoned = self.abandoned_epochs()
        for backend, old in self.in_state(State.RETIRED):
            new = next(
                row
                for row in self.rows[backend]
                if row.placement_epoch > old.placement_epoch and row.placement_epoch not in abandoned
            )
            moves[old.placement_epoch] = self._move(old.placement_epoch, old.layout.split(), new)
        return list(moves.values())

    def is_switching(self, plan: Move) -> bool:
        return any(row.placement_epoch == plan.epoch for _, row in self.in_state(State.ARRIVING))

    def _move(self, old_epoch: int, origin: list[str], new: Row) -> Move:
        return Move(self.cluster, self.name, old_epoch, origin, new.placement_epoch, new.layout.split())

    def _require_answers(self, backends: Sequence[str]) -> None:
        require_known(self.cluster, backends)
        for backend in backends:
            if failure := self.failures.get(backend):
                raise Unavailable(f"Backend {quoted(backend)}: {failure.message}")
